"""What must change in a single run's config before Hydra makes its folder and writes the config there."""

from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

from deepkac.pipeline.config import set_password_aside
from deepkac.pipeline.run.placement import launched_place


class RunCallback(Callback):
    def on_run_start(self, config: Any, **_: Any) -> None:
        set_password_aside(config)
        if not (place := launched_place(config.trainer)):
            return
        hydra = config.hydra
        if "${now:" in OmegaConf.to_yaml(hydra.run):  # each rank would name a folder of its own
            if place.slurm_step:
                hydra.run.dir = f"outputs/slurm-{place.slurm_step}"
            elif place.rank:
                hydra.run.dir = "."
        if place.rank:
            hydra.output_subdir = None
