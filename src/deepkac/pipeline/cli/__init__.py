"""The command line, and its hooks into Hydra."""

from .commands import main as main
