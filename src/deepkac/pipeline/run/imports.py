"""The slow imports."""

import atexit
import gc
import os
import sys
from importlib import import_module

from omegaconf import DictConfig

from deepkac.pipeline.tracking.store import Store


def load_libraries(tracking: DictConfig) -> None:
    """Import torch and Lightning, while MLflow starts in its own process."""
    if tracking.enabled:
        Store(tracking.uri).connect_in_background()
    if "pytorch_lightning" not in sys.modules:
        # The collector would find nothing among their objects, yet walk them again and again.
        gc.disable()
        try:
            import_module("pytorch_lightning")
        finally:
            gc.freeze()
            gc.enable()
            atexit.register(_fall_silent)


def _fall_silent() -> None:
    """Frozen objects are never freed, which saves two seconds at exit. Triton would list its own as leaks."""
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
