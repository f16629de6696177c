"""A process's place among the ranks of a job."""

import os
from typing import NamedTuple

from omegaconf import DictConfig


class Place(NamedTuple):
    rank: int
    world: int
    local_rank: int


def launched_place(trainer: DictConfig) -> Place | None:
    """This process's place, if torchrun or srun started all the ranks."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        names = "RANK", "WORLD_SIZE", "LOCAL_RANK"
    elif trainer.devices != 1 and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        names = "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"
    else:
        return None
    return Place(*(int(os.environ[name]) for name in names))
