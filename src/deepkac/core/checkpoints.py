"""Checkpoints of a computation that may train more than once, on one process or several."""

import os
import pickle
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from deepkac.core.errors import InputError
from deepkac.core.files import atomic_path
from deepkac.core.ranks import rank, wait_for_ranks, world_size

FORMAT = 1


class Checkpoints:
    """A folder in which one computation saves its training every so many `seconds`, and on a signal.

    To resume, repeat the same call with a new `Checkpoints` on the same folder. Calls of `train` are
    numbered in order, and each takes up the state that it last saved.
    """

    def __init__(self, folder: str | os.PathLike[str], *, seconds: float = 10.0) -> None:
        self.folder, self.seconds = Path(folder), seconds
        self._call = -1
        self._fingerprint: list[float] = []

    def next_call(self, fingerprint: list[float]) -> dict[str, Any] | None:
        """Move on to the next call of `train`, and return the last state that all its ranks saved."""
        self._call, self._fingerprint = self._call + 1, fingerprint
        saved = Counter(int(path.stem.rpartition("step")[2]) for path in self._files("*"))
        complete = [step for step, ranks in saved.items() if ranks >= world_size()]
        if not complete:
            return None
        path = self._path(max(complete))
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(
                f"The checkpoint {path} is damaged. Delete it to train from the start."
            ) from error
        if (state.get("format"), state.get("ranks")) != (FORMAT, world_size()):
            raise InputError(
                f"The checkpoint {path} has format {state.get('format')} and {state.get('ranks')} processes; "
                f"this run has format {FORMAT} and {world_size()}. Resume as it began, or delete its folder."
            )
        if not _agree(state["fingerprint"], fingerprint):
            raise InputError(
                f"The checkpoint {path} is of another problem, or other settings. Undo the change to resume, "
                f"or delete {self.folder} to train from the start."
            )
        return state

    def save(self, step: int, state: dict[str, Any]) -> None:
        """Each rank saves its own state, because buffers such as batch statistics differ between ranks."""
        path = self._path(step)
        with atomic_path(path) as scratch:
            header = {"format": FORMAT, "ranks": world_size(), "step": step, "fingerprint": self._fingerprint}
            torch.save(header | state, scratch)
        wait_for_ranks()  # the older files are the only complete set until every rank has written
        for older in set(self._files(rank())) - {path}:
            older.unlink()

    def _path(self, step: int) -> Path:
        return self.folder / f"call{self._call}-rank{rank()}-step{step}.pt"

    def _files(self, of_rank: int | str) -> list[Path]:
        return list(self.folder.glob(f"call{self._call}-rank{of_rank}-step*.pt"))


def _agree(saved: list[float], new: list[float]) -> bool:
    """Up to rounding, because a requeued job may land on another kind of processor."""
    return len(saved) == len(new) and np.allclose(saved, new, rtol=1e-5, atol=1e-6, equal_nan=True)
