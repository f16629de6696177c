"""A run's folder. It is the record of the run: MLflow holds a copy."""

import csv
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import filelock
import yaml
from omegaconf import DictConfig, OmegaConf

from deepkac.core.errors import InputError
from deepkac.core.files import atomic_path
from deepkac.pipeline.task import History

FORMAT = 1
CONFIG, RECORD, RESULT, HISTORY = "config.yaml", "run.json", "result.json", "history.csv"
CHECKPOINTS = "checkpoints"
RUNNING, FINISHED, FAILED, KILLED = "RUNNING", "FINISHED", "FAILED", "KILLED"  # as MLflow spells them

Stored = TypeVar("Stored")


@dataclass(kw_only=True)
class Record:
    """run.json: what a run or a sweep is, and how far it got."""

    name: str
    cwd: str = field(default_factory=os.getcwd)
    status: str = RUNNING
    error: str | None = None
    ended: float | None = None  # Unix time
    sweep: str | None = None  # the id of the sweep that this run is a job of
    labels: dict[str, str] = field(default_factory=dict)  # what sets it apart in that sweep
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, float] = field(default_factory=dict)
    objective: str | None = None
    summary: str = ""
    files: list[str] = field(default_factory=list)  # what the task wrote
    mlflow_run_id: str | None = None
    rows_sent: int = 0  # how much of the history MLflow has
    all_sent: bool = False


class RunFolder:
    def __init__(self, path: Path, record: Record, cfg: DictConfig, history: History) -> None:
        self.path, self.record, self.cfg, self.history = path.resolve(), record, cfg, history

    @classmethod
    def create(cls, path: Path, record: Record, cfg: DictConfig) -> "RunFolder":
        """Begin a run. The files of an earlier run in the same folder move to `earlier/`."""
        names = [CONFIG, RECORD, RESULT, HISTORY, CHECKPOINTS]
        if (path / RECORD).exists():
            earlier = path / "earlier" / str(time.time_ns())
            for name in {*names, *read_stored(path / RECORD, Record).files}:
                if Path(name).name == name and (path / name).exists():
                    os.renames(path / name, earlier / name)
        elif taken := [name for name in names if (path / name).exists()]:
            raise InputError(f"{path} holds a {taken[0]} that no run wrote. Choose another folder.")
        folder = cls(path, record, cfg, [])
        folder.save()
        folder.save_config()
        return folder

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        return cls(path, read_stored(path / RECORD, Record), read_config(path / CONFIG), read_history(path))

    def save(self) -> None:
        write_json(self.path / RECORD, asdict(self.record))
        if self.history:
            with (
                atomic_path(self.path / HISTORY) as scratch,
                scratch.open("w", newline="", encoding="utf-8") as file,
            ):
                writer = csv.DictWriter(file, {name: None for row in self.history for name in row})
                writer.writeheader()
                writer.writerows(self.history)

    def save_config(self) -> None:
        with atomic_path(self.path / CONFIG) as scratch:
            OmegaConf.save(self.cfg, scratch)


@contextmanager
def sole_user(path: Path) -> Iterator[None]:
    """Keep other processes from running in this folder. The lock dies with its process."""
    try:
        lock = filelock.FileLock(path / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another process is running in {path}. Stop it, or wait for it to end.") from None
    with lock:
        yield


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    """Strict JSON, with the format's version: a number that is not finite becomes null."""
    finite = json.loads(json.dumps(values), parse_constant=lambda _: None)
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT, **finite}, indent=2) + "\n")


def read_stored(path: Path, kind: type[Stored]) -> Stored:
    """The dataclass that `write_json` stored."""
    with _reading(path):
        values = json.loads(path.read_bytes())
        if (found := values.pop("format")) != FORMAT:
            raise InputError(f"{path} has format {found}, and this deepkac reads {FORMAT}. Upgrade deepkac.")
        return kind(**values)


def read_config(path: Path) -> DictConfig:
    with _reading(path):
        cfg = OmegaConf.load(path)
        if not isinstance(cfg, DictConfig) or "tracking" not in cfg:
            raise ValueError("it is not the configuration of a run")
        return cfg


def read_history(folder: Path) -> History:
    path = folder / HISTORY
    if not path.exists():
        return []
    with _reading(path), path.open(newline="", encoding="utf-8-sig") as file:
        rows = [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(file)]
        if not all(row.keys() >= {"step", "time", "seconds"} for row in rows):
            raise ValueError("every row needs a step, a time and seconds")
        return rows


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path.parent} has no {path.name}. Give the folder that the run printed.") from None
    except (OSError, ValueError, TypeError, KeyError, yaml.YAMLError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or start the run again.") from error
