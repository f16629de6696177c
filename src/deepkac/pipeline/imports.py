"""The slow imports."""

import gc
import sys


def import_torch() -> None:
    """Import torch and Lightning with the garbage collector off, and hide their objects from it.

    It would find nothing among them, yet walk them all again and again, and once more at exit.
    """
    if "pytorch_lightning" not in sys.modules:
        gc.disable()
        try:
            import pytorch_lightning  # noqa: F401
        finally:
            gc.freeze()
            gc.enable()
