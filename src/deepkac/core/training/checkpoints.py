"""Checkpoints of a computation that may train more than once, on one process or several."""

import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.core.ranks import rank, wait_for_ranks, world_size
from deepkac.core.storage import torch_files
from deepkac.core.storage.envelope import Format
from deepkac.core.storage.fingerprint import Fingerprint, first_difference, part_name

_NAME = re.compile(r"call[0-9]+-rank(0|[1-9][0-9]*)-step(?P<step>0|[1-9][0-9]*)\.pt")
_FIELDS_OF_VERSION_1 = {
    "ranks": int,
    "step": int,
    "fingerprint": list,
    "seconds": float,
    "module": dict,
    "optimizers": list,
}


class Checkpoints:
    """A folder in which one computation saves its training every so many `seconds`, and on a signal.

    To resume, repeat the same call with a new `Checkpoints` on the same folder. Calls of `train` are
    numbered in order, and each takes up the state that it last saved.

    Args:
        folder: It is made if need be.
        seconds: The time between two checkpoints.
    """

    def __init__(self, folder: str | os.PathLike[str], *, seconds: float = 10.0) -> None:
        self.folder, self.seconds = Path(folder), seconds
        self._call = -1
        self._fingerprint = Fingerprint({})

    def next_call(self, fingerprint_at: Callable[[list[Tensor]], Fingerprint]) -> dict[str, Any] | None:
        """Move on to the next call of `train`, and return the last state that all its ranks saved."""
        self._call += 1
        saved = Counter(map(_step_of, self._files("*")))
        complete = [step for step, ranks in saved.items() if ranks >= world_size()]
        if not complete:
            self._fingerprint = fingerprint_at([])
            return None
        path = self._path(max(complete))
        state = _read(path)
        if state["ranks"] != world_size():
            raise InputError(
                f"The checkpoint {path} is of {state['ranks']} processes, and this run has {world_size()}. "
                f"Resume as it began, or delete {self.folder} to train from the start."
            )
        self._fingerprint = fingerprint_at(state["probes"])
        if difference := first_difference(state["fingerprint"], self._fingerprint.parts):
            raise self.mismatch(difference)
        return state

    def mismatch(self, part: str) -> InputError:
        return InputError(
            f"The checkpoint in {self.folder} is of another problem, or other settings: its "
            f"{part_name(part)} differs. Undo the change to resume, or delete that folder to train from "
            "the start."
        )

    def save(self, step: int, state: dict[str, Any]) -> None:
        """Each rank saves its own state, because buffers such as batch statistics differ between ranks."""
        path, fingerprint = self._path(step), self._fingerprint
        header = {"ranks": world_size(), "step": step, "fingerprint": fingerprint.parts}
        torch_files.save(path, FORMAT, header | {"probes": fingerprint.probes} | state)
        wait_for_ranks()  # the older files are the only complete set until every rank has written
        for older in self._files(rank()):
            if older != path and _NAME.fullmatch(older.name):
                older.unlink()

    def _path(self, step: int) -> Path:
        return self.folder / f"call{self._call}-rank{rank()}-step{step}.pt"

    def _files(self, of_rank: int | str) -> list[Path]:
        return list(self.folder.glob(f"call{self._call}-rank{of_rank}-step*.pt"))


def _step_of(path: Path) -> int:
    if not (name := _NAME.fullmatch(path.name)):
        raise InputError(f"{path} is not named as deepkac names a checkpoint. Move it out of the folder.")
    return int(name["step"])


def _read(path: Path) -> dict[str, Any]:
    stored = torch_files.read(path, FORMAT)
    if stored.get("format") != 1:
        return torch_files.opened(path, FORMAT, stored)
    try:  # version 1 has no checksum but the zip's own
        with zipfile.ZipFile(path) as archive:
            is_whole = archive.testzip() is None
    except Exception as error:
        raise FORMAT.damaged(path) from error
    if not (
        is_whole and all(isinstance(stored.get(key), kind) for key, kind in _FIELDS_OF_VERSION_1.items())
    ):
        raise FORMAT.damaged(path)
    return FORMAT.upgraded(path, 1, stored)


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Its fingerprint is only the numbers of the start, and a fit has an empty stand-in for an optimizer."""
    start = [float(number) for number in stored["fingerprint"]]
    optimizers = [state for state in stored["optimizers"] if state]
    return stored | {
        "start": start,
        "fingerprint": {"seed": f"{start[1]:.0f}"},
        "probes": [],
        "optimizers": optimizers,
    }


FORMAT = Format(
    "deepkac checkpoint", "Restore it from a copy, or delete it to train from the start.", [_from_version_1]
)
