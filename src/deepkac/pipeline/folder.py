"""A run's folder. It is the record of the run: MLflow holds a copy."""

import csv
import json
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
lazy import filelock

from deepkac.core.errors import InputError, choose
from deepkac.core.storage.envelope import Format
from deepkac.core.storage.files import atomic_path, writing
from deepkac.pipeline import stored_config
from deepkac.pipeline.task import History

FORMAT = Format("deepkac record", "Restore it, or start the run again.")  # of the JSON files
CONFIG, RECORD, RESULT, HISTORY = "config.yaml", "run.json", "result.json", "history.csv"
CHECKPOINTS, PLAN = "checkpoints", "sweep.json"
RUNNING, FINISHED, FAILED, KILLED = "RUNNING", "FINISHED", "FAILED", "KILLED"  # as MLflow spells them


@dataclass(kw_only=True)
class RunRecord:
    """run.json: what a run or a sweep is, and how far it got."""

    name: str
    cwd: str = field(default_factory=os.getcwd)
    works_in_folder: bool = False  # hydra.job.chdir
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


@dataclass(kw_only=True)
class Plan:
    """sweep.json."""

    words: list[str]
    swept: dict[str, list[str]]  # the keys that differ between jobs, and their values
    jobs: int | None  # None if a sweeper decides as it goes
    cores: int | None  # for each job, if several run at once on this machine
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


class RunFolder:
    def __init__(self, path: Path, record: RunRecord, cfg: DictConfig, history: History) -> None:
        self.path, self.record, self.cfg, self.history = path.resolve(), record, cfg, history
        self.used: dict[str, Any] = {}  # by dotted key, where `cfg` left it to the run

    @classmethod
    def create(cls, path: Path, record: RunRecord, cfg: DictConfig) -> RunFolder:
        """Begin a run. The files of an earlier run in the same folder move to `earlier/`."""
        names = [CONFIG, RECORD, RESULT, HISTORY, CHECKPOINTS]
        if (path / RECORD).exists():
            earlier = path / "earlier" / str(time.time_ns())
            for name in {*names, *read_stored(path / RECORD, RunRecord).files}:
                if Path(name).name == name and (path / name).exists():
                    os.renames(path / name, earlier / name)
        elif taken := [name for name in names if (path / name).exists()]:
            raise InputError(f"{path} holds a {taken[0]} that no run wrote. Choose another folder.")
        folder = cls(path, record, cfg, [])
        folder.save()
        folder.save_config()
        return folder

    @classmethod
    def open(cls, path: Path) -> RunFolder:
        record, (cfg, used) = read_stored(path / RECORD, RunRecord), _given_and_used(path / CONFIG)
        folder = cls(path, record, cfg, read_history(path))
        folder.used = used
        return folder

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
        stored_config.write(self.path / CONFIG, self.cfg, self.used)

    def track_with(self, words: list[str]) -> None:
        """Change `tracking` by words such as tracking.uri=..., for a run or for a sweep and its jobs."""
        changes = OmegaConf.from_dotlist(words).tracking
        for key in changes:
            choose("key of tracking", key, dict(self.cfg.tracking))
        for folder in (self, *self.jobs()):
            folder.cfg.tracking.update(changes)
            folder.save_config()
        if plan := self.plan():
            replaced = tuple(f"tracking.{key}=" for key in changes)
            kept = [word for word in plan.words if not word.startswith(replaced)]
            write_json(self.path / PLAN, asdict(plan) | {"words": kept + words})

    def working_directory(self) -> Path:
        """Where the run began, or where that folder and its store have been moved or copied to."""
        began = Path(self.record.cwd)
        is_gone = not os.path.isdir(began)
        for root in () if self.path.is_relative_to(began) else self.path.parents:
            is_copy = os.path.exists(began / self.path.relative_to(root) / RECORD)
            if (is_gone or is_copy) and (root == Path.cwd() or (root / "mlflow.db").exists()):
                return root
        return Path.cwd() if is_gone else began

    def workplace(self) -> AbstractContextManager[None]:
        """Around a task's own work."""
        return chdir(self.path) if self.record.works_in_folder else nullcontext()

    def plan(self) -> Plan | None:
        """If this is the folder of a sweep, its plan."""
        return None if "task" in self.cfg else _plan_in(self.path)

    def jobs(self) -> list[RunFolder]:
        """If this is the folder of a sweep, its jobs."""
        if not (plan := self.plan()):
            return []
        paths = [
            path.parent
            for path in self.path.rglob(RECORD)
            if "earlier" not in path.relative_to(self.path).parts
        ]
        folders = [RunFolder.open(path) for path in sorted(paths, key=lambda path: (len(str(path)), path))]
        return [folder for folder in folders if folder.record.sweep == plan.id]

    def parent_run_id(self) -> str | None:
        """If this is a job in a sweep's folder, the id that the sweep now has in MLflow."""
        for path in self.path.parents if self.record.sweep else ():
            if (plan := _plan_in(path)) and plan.id == self.record.sweep:
                return read_stored(path / RECORD, RunRecord).mlflow_run_id
        return None


def _plan_in(folder: Path) -> Plan | None:
    is_sweep = all(os.path.exists(folder / name) for name in (PLAN, RECORD))
    return read_stored(folder / PLAN, Plan) if is_sweep else None


@contextmanager
def sole_user(path: Path) -> Iterator[None]:
    """Keep other processes from running in this folder. The lock dies with its process."""
    with writing(path):
        try:
            lock = filelock.FileLock(path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(f"Another process is running in {path}. Stop it, or wait for it.") from None
    with lock:
        yield


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    """Strict JSON, with the format's version: a number that is not finite becomes null."""
    finite = json.loads(json.dumps(values), parse_constant=lambda _: None)
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT.version, **finite}, indent=2) + "\n")


def read_stored[Stored](path: Path, kind: type[Stored]) -> Stored:
    """The dataclass that `write_json` stored."""
    with _reading(path):
        values = json.loads(path.read_bytes())
        return kind(**FORMAT.upgraded(path, values.pop("format"), values))


def read_config(path: Path) -> DictConfig:
    """The config to run: what the solver filled in is left to it again."""
    return _given_and_used(path)[0]


def _given_and_used(path: Path) -> tuple[DictConfig, dict[str, Any]]:
    with _reading(path):
        return stored_config.read(path)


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
    except FileNotFoundError, NotADirectoryError:
        raise InputError(f"{path.parent} has no {path.name}. Give the folder that the run printed.") from None
    except (OSError, ValueError, TypeError, KeyError, yaml.YAMLError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or start the run again.") from error
