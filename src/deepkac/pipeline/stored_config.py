"""config.yaml: a run's configuration, with the values that it used where they were left open."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from deepkac.core.storage.envelope import Format
from deepkac.core.storage.files import atomic_path

_VERSION = "config_version"  # `format` is a setting of task=simulate
_FILLED_IN = "filled_in"  # what was given and what was used, where the run settled a value


def _from_version_1(values: dict[str, Any]) -> dict[str, Any]:
    """It names built-in tasks by their modules, and has no callbacks or logger."""
    if "task" not in values:  # that of a sweep
        return values
    if (target := values["task"]["_target_"]).startswith("deepkac.pipeline."):
        values["task"]["_target_"] = f"deepkac.pipeline.{target.rpartition('.')[2]}"
    return {"callbacks": {}, "logger": {}} | values


FORMAT = Format("deepkac configuration", "Restore it, or start the run again.", [_from_version_1])


def write(path: Path, given: DictConfig, used: Mapping[str, Any]) -> None:
    """`used` holds the settings that the run settled, by dotted key."""
    cfg, filled_in = copy.deepcopy(given), {}
    for key, value in used.items():
        if (before := OmegaConf.select(cfg, key)) != value:
            filled_in[key] = {"given": before, "used": value}
            OmegaConf.update(cfg, key, value, force_add=True)
    cfg.update({_VERSION: FORMAT.version} | ({_FILLED_IN: filled_in} if filled_in else {}))
    with atomic_path(path) as scratch:
        OmegaConf.save(cfg, scratch)


def read(path: Path) -> tuple[DictConfig, dict[str, Any]]:
    """What was given, and what was used."""
    values: Any = OmegaConf.to_container(OmegaConf.load(path))
    if not isinstance(values, dict) or "tracking" not in values:
        raise ValueError("it is not the configuration of a run")
    filled_in, used = values.pop(_FILLED_IN, {}), {}
    cfg = OmegaConf.create(FORMAT.upgraded(path, values.pop(_VERSION, 1), values))
    for key, both in filled_in.items():
        if OmegaConf.select(cfg, key) == both["used"]:  # or else the user has edited it
            used[key] = both["used"]
            OmegaConf.update(cfg, key, both["given"])
    return cfg, used
