"""The config groups `callbacks` and `logger`."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from deepkac.pipeline.config import build


def callbacks_of(cfg: DictConfig) -> list[Any]:
    return [build(node) for node in _entries(cfg.callbacks)]


def loggers_of(cfg: DictConfig, folder: Path) -> list[Any]:
    """One whose `save_dir` is null writes into `folder`."""
    return [
        build(node, **({"save_dir": str(folder)} if dict(node).get("save_dir", "") is None else {}))
        for node in _entries(cfg.logger)
    ]


def _entries(group: Any) -> list[Any]:
    """A group holds one `_target_`, or several under names. A null one is switched off."""
    return [group] if group and "_target_" in group else [node for node in (group or {}).values() if node]
