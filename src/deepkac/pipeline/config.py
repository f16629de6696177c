"""The config that a run records."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from deepkac.core.errors import InputError
from deepkac.pipeline.task import plain


def resolved(cfg: DictConfig, hydra: Any) -> DictConfig:
    """`cfg` without interpolations, and with the name of each group's choice."""
    values = plain(cfg)
    choices = {
        group: choice
        for group, choice in hydra.runtime.choices.items()
        if choice and not group.startswith("hydra")
    }
    sources = {source.provider: source.path for source in hydra.runtime.config_sources}
    for group, choice in choices.items():
        files = [
            Path(sources[key], group, f"{choice}.yaml") for key in ("main", "command-line") if key in sources
        ]
        if len({file.resolve() for file in files if file.exists()}) == 2:
            raise InputError(f"{files[1]} has the name of a built-in file, which hides it. Rename it.")
    return OmegaConf.create({"choices": dict(reversed(choices.items()))} | values)
