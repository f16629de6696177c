"""A process's place among the ranks of a job."""

import os
from typing import NamedTuple

from omegaconf import DictConfig


class Place(NamedTuple):
    rank: int
    world: int
    local_rank: int
    on_one_machine: bool = True
    slurm_step: str | None = None  # a name that the ranks of one srun share, and no others


def launched_place(trainer: DictConfig) -> Place | None:
    """This process's place, if torchrun or srun started all the ranks."""

    def number(name: str) -> int:
        return int(os.environ.get(name, 0))

    if "TORCHELASTIC_RUN_ID" in os.environ:
        world = number("WORLD_SIZE")
        return Place(number("RANK"), world, number("LOCAL_RANK"), number("LOCAL_WORLD_SIZE") == world)
    if trainer.devices != 1 and (world := number("SLURM_STEP_NUM_TASKS")) > 1:
        step = f"{number('SLURM_JOB_ID')}.{number('SLURM_STEP_ID')}.{number('SLURM_RESTART_COUNT')}"
        return Place(
            number("SLURM_PROCID"), world, number("SLURM_LOCALID"), number("SLURM_STEP_NUM_NODES") <= 1, step
        )
    return None
