"""conf/trainer: the devices of a job, and its share of the machine."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

lazy import filelock
lazy import torch

from deepkac.core.checks import positive_number, whole_number
from deepkac.core.errors import InputError, choose
from deepkac.pipeline.folder import CHECKPOINTS
lazy from deepkac.core.training.checkpoints import Checkpoints

MOST_PROCESSES = 256


class Devices:
    def __init__(
        self,
        *,
        accelerator: str,
        devices: int | str,
        threads: int | None = None,
        checkpoint_seconds: float | None = None,
    ) -> None:
        self.on_gpu = choose("trainer.accelerator", accelerator, {"cpu": False, "gpu": True})
        if devices == "auto":
            self.processes = max(1, _gpu_count()) if self.on_gpu else 1
        else:
            self.processes = whole_number("trainer.devices", devices, most=MOST_PROCESSES)
        self.threads = None if threads is None else whole_number("trainer.threads", threads, most=4096)
        self._checkpoint_options = {}
        if checkpoint_seconds is not None:
            seconds = positive_number("trainer.checkpoint_seconds", checkpoint_seconds)
            self._checkpoint_options = {"seconds": seconds}

    def check_machine(self) -> None:
        if self.on_gpu and (found := _gpu_count()) < self.processes:
            remedy = (
                f"Set trainer.devices={found}." if found else "Use trainer=cpu, or a CUDA build of torch."
            )
            raise InputError(f"The trainer needs {self.processes} GPU, and torch sees {found}. {remedy}")

    def device(self, local_rank: int, slot: int = 0) -> torch.device:
        """The device of one process of the job that holds `slot` among those running together."""
        if not self.on_gpu:
            return torch.device("cpu")
        return torch.device("cuda", (slot * self.processes + local_rank) % _gpu_count())

    def checkpoints(self, folder: Path) -> Checkpoints:
        return Checkpoints(folder / CHECKPOINTS, **self._checkpoint_options)


def _gpu_count() -> int:
    return torch.cuda.device_count()


@contextmanager
def free_slot(folder: Path) -> Iterator[int]:
    """The lowest number that no other running job of the sweep holds."""
    for slot in itertools.count():
        try:
            lock = filelock.FileLock(folder / ".slots" / str(slot)).acquire(timeout=0)
        except filelock.Timeout:
            continue
        with lock:
            yield slot
        return
