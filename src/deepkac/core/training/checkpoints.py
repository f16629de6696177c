"""Checkpoints of a computation that may train more than once, on one process or several."""

import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from deepkac.core.storage import envelope
from deepkac.core.errors import InputError
from deepkac.core.storage.fingerprint import Fingerprint, first_difference, part_name
from deepkac.core.ranks import rank, wait_for_ranks, world_size

FORMAT, VERSION = "deepkac checkpoint", 2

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
        envelope.save(path, FORMAT, VERSION, header | {"probes": fingerprint.probes} | state)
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
    damaged = InputError(
        f"{path} is damaged, or is not a deepkac checkpoint. Restore it from a copy, or delete it to train "
        "from the start."
    )
    stored = envelope.load(path, damaged)
    if isinstance(stored.get("format"), int):
        return _from_version_1(path, stored, damaged)
    return envelope.opened(path, stored, FORMAT, VERSION, damaged)


def _from_version_1(path: Path, stored: dict[str, Any], damaged: InputError) -> dict[str, Any]:
    """It has no checksum but the zip's own, and as its fingerprint only the numbers of the start."""
    try:
        with zipfile.ZipFile(path) as archive:
            is_whole = archive.testzip() is None
        start = [float(number) for number in stored["fingerprint"]]
        seed = f"{start[1]:.0f}"
    except Exception as error:
        raise damaged from error
    has_fields = all(isinstance(stored.get(key), kind) for key, kind in _FIELDS_OF_VERSION_1.items())
    if not (is_whole and has_fields and stored["format"] == 1):
        raise damaged
    optimizers = [state for state in stored["optimizers"] if state]  # a fit had an empty stand-in
    return stored | {"start": start, "fingerprint": {"seed": seed}, "probes": [], "optimizers": optimizers}
