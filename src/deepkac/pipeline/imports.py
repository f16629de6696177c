"""The slow imports."""

import gc
import sys

from omegaconf import DictConfig

from deepkac.pipeline.store import Store


def load_libraries(tracking: DictConfig) -> None:
    """Import torch and Lightning, while MLflow starts in its own process."""
    if tracking.enabled:
        Store(tracking.uri).connect_in_background()
    if "pytorch_lightning" not in sys.modules:
        # The collector would find nothing among their objects, yet walk them again and again.
        gc.disable()
        try:
            import pytorch_lightning  # noqa: F401
        finally:
            gc.freeze()
            gc.enable()
