"""The life of one run: build the task, compute, report, and record how it ended."""

import os
import shutil
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, NoReturn

import torch

from deepkac.core.errors import WriteError, choose
from deepkac.core.storage.files import writing
from deepkac.core.training.clock import Clock
from deepkac.core.training.signals import Interrupted, StopRequest
from deepkac.core.training.stepped import Runtime
from deepkac.pipeline.config import build
from deepkac.pipeline.devices import Devices
from deepkac.pipeline.folder import (
    CHECKPOINTS,
    FAILED,
    FINISHED,
    KILLED,
    RESULT,
    RUNNING,
    RunFolder,
    write_json,
)
from deepkac.pipeline.provenance import PACKAGE
from deepkac.pipeline.run.monitor import Monitor
from deepkac.pipeline.run.observers import callbacks_of, loggers_of
from deepkac.pipeline.run.placement import launched_place
from deepkac.pipeline.run.ranks import leading
from deepkac.pipeline.run.threads import using_threads
from deepkac.pipeline.task import Task
from deepkac.pipeline.tasks.checks import check_values
from deepkac.pipeline.terminal import command, explain, say
from deepkac.pipeline.tracking.tracker import Tracker


def prepare(cfg: Any, *, on_this_machine: bool = True) -> Task:
    """Build a job's task, which checks all of its config."""
    check_values(cfg)
    devices: Devices = build(cfg.trainer)
    if on_this_machine:
        devices.check_machine()
    task: Task = build(cfg.task, cfg=cfg)
    Runtime(callbacks=callbacks_of(cfg), loggers=loggers_of(cfg, Path()))
    if cfg.objective is not None and (names := task.metric_names()) is not None:
        choose("objective", cfg.objective, dict.fromkeys(names))
    return task


class Execution:
    """`cores` and `slot` are the job's share of a machine on which other jobs run."""

    def __init__(self, folder: RunFolder, *, cores: int | None = None, slot: int = 0, quiet: bool = False):
        self.folder, self.record, self.cfg = folder, folder.record, folder.cfg
        self.cores, self.slot, self.quiet = cores, slot, quiet
        self.tracker = Tracker(folder)
        self.has_started = False
        self.warnings: list[str] = []

    def run(self) -> None:
        """Run or resume. A failure is left in the record; a signal is recorded, then raised."""
        if self.record.status == FINISHED:
            self.tracker.finish()
            return
        self.record.status, self.record.error = RUNNING, None
        self.record.files = []
        (self.folder.path / RESULT).unlink(missing_ok=True)  # which says why an earlier try failed
        with StopRequest(_stop_now).listening():
            try:
                with warnings.catch_warnings():
                    warnings.showwarning = self._warn  # type: ignore[assignment]
                    self._work()
                self.record.status = FINISHED
            except Exception as error:
                self._fail(error)
            except BaseException as error:
                self.record.status, self.record.error = KILLED, str(error)
                raise
            finally:
                self._end()

    def _work(self) -> None:
        began, cfg = time.monotonic(), self.cfg
        task = prepare(cfg)
        devices: Devices = build(cfg.trainer)
        # Recorded, because the number of threads changes the last bits of a sum.
        sharing = 1 if launched_place(cfg.trainer) else devices.processes
        cfg.trainer.threads = devices.threads or max(1, (self.cores or torch.get_num_threads()) // sharing)
        self.folder.save_config()

        with using_threads(cfg.trainer.threads):
            with leading(self.folder.path, cfg.trainer, self.slot) as connect:
                self.has_started = True
                self.tracker.start()
                device, clock = connect(), Clock()
                monitor = Monitor(
                    task, self.tracker, clock, began=began, progress=cfg.progress and not self.quiet
                )
                checkpoints = devices.checkpoints(self.folder.path)
                runtime = Runtime(
                    device=device,
                    callbacks=[monitor, *callbacks_of(cfg)],
                    loggers=loggers_of(cfg, self.folder.path),
                    checkpoints=checkpoints,
                    clock=clock,
                )
                with self.folder.workplace():
                    result = task.compute(runtime)
            with self.folder.workplace(), writing(self.folder.path):
                self._report(task, result)

    def _report(self, task: Task, result: Any) -> None:
        record, path = self.record, self.folder.path
        with tempfile.TemporaryDirectory(dir=path, prefix=".report-") as scratch:
            outcome = task.report(result, Path(scratch), self.folder.history)
            write_json(Path(scratch, RESULT), outcome.result)
            record.files = sorted(os.listdir(scratch))
            for name in record.files:
                _move(Path(scratch, name), path / name)
        self.folder.used = dict(outcome.used)
        self.folder.save_config()
        record.metrics = {name: float(value) for name, value in outcome.metrics.items()}
        record.details = {name: float(value) for name, value in outcome.details.items()}
        record.summary = "\n\n".join([outcome.summary, *self.warnings])
        record.objective = self.cfg.objective or outcome.objective

    def _warn(self, message: Warning | str, category: type, filename: str, *_: Any, **__: Any) -> None:
        """deepkac's own, such as that of a warm start, are also kept in the summary."""
        say(f"Warning: {message}")
        if Path(filename).is_relative_to(PACKAGE):
            self.warnings.append(f"Warning: {message}")

    def _fail(self, error: Exception) -> None:
        self.record.status, self.record.error = FAILED, explain(error)
        if isinstance(error, WriteError):
            self.record.error += f" To continue: {command('resume', self.folder.path)}"

    def _end(self) -> None:
        record, path = self.record, self.folder.path
        with StopRequest().deferring():
            try:
                if record.status == FAILED:
                    write_json(path / RESULT, {"error": record.error})
                    record.files = [RESULT]
                self.folder.save()
                if self.has_started or record.sweep:  # a mistyped command is not worth an MLflow run
                    self.tracker.finish()
            except WriteError as error:
                if not record.error:
                    self._fail(error)
                self.tracker.send_status()
            if record.status == FINISHED:
                shutil.rmtree(path / CHECKPOINTS, ignore_errors=True)


def _move(source: Path, target: Path) -> None:
    if source.is_dir():
        target.mkdir(exist_ok=True)
        for child in source.iterdir():
            _move(child, target / child.name)
    else:
        source.replace(target)


def _stop_now(signum: int) -> NoReturn:
    """Outside `train` there is nothing to save: a resume repeats the pilot, and the error bar."""
    raise Interrupted(signum)
