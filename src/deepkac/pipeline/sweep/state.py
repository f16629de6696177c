"""A sweep as a whole: its parent run, its jobs, stopping it, and its end.

Jobs may run in other processes or on other machines, so they learn of the sweep from its folder.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from deepkac.core.errors import InputError
from deepkac.core.storage.files import atomic_path
from deepkac.core.training.signals import Interrupted
from deepkac.pipeline.folder import (
    FAILED,
    FINISHED,
    KILLED,
    PLAN,
    RUNNING,
    Plan,
    RunFolder,
    RunRecord,
    read_stored,
    sole_user,
)
from deepkac.pipeline.terminal import aligned, command, say
lazy from deepkac.pipeline.sweep.report import write_report
lazy from deepkac.pipeline.tracking.tracker import Tracker
lazy from deepkac.pipeline.tracking.views import colour_tag

REPORT, _STOP = "report", ".stop"
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Typed:
    """The command that the user typed, and the folder of the sweep that it continues, if any."""

    words: list[str]
    resumes: Path | None = None


current_command: ContextVar[tuple[Typed, ExitStack]] = ContextVar("command")


@contextmanager
def sweeps_of(typed: Typed) -> Iterator[None]:
    """Around Hydra, which tells its callbacks when a sweep starts but not when one is cut short."""
    with ExitStack() as endings:
        endings.callback(current_command.reset, current_command.set((typed, endings)))
        yield


class Sweep:
    def __init__(self, folder: RunFolder, plan: Plan) -> None:
        self.folder, self.plan, self.path = folder, plan, folder.path

    @classmethod
    def open(cls, path: Path) -> Sweep:
        plan = read_stored(path / PLAN, Plan)
        return cls(RunFolder.open(path), plan)

    @property
    def is_ours(self) -> bool:
        """Whether this process runs the sweep, and is not one of its workers."""
        return current_command.get(None) is not None

    def job_record(self, overrides: list[str]) -> RunRecord:
        typed = dict(word.partition("=")[::2] for word in overrides)
        labels = {key.lstrip("+"): typed[key] for key in self.plan.swept if key in typed}
        setting = 0  # the same number, and so the same colour, for jobs that differ only in their seed
        for key, values in self.plan.swept.items():
            if key != "seed" and typed.get(key) in values:
                setting = setting * len(values) + values.index(typed[key])
        tags = {"sweep": self.plan.id} | colour_tag(
            setting + int(self.plan.id, 16)
        )  # each sweep starts elsewhere
        if parent := self.folder.record.mlflow_run_id:
            tags["mlflow.parentRunId"] = parent
        name = " ".join(f"{key}={value}" for key, value in labels.items()) or " ".join(overrides) or "job"
        return RunRecord(name=name, sweep=self.plan.id, labels=labels, tags=tags)

    def stop(self, signum: int) -> None:
        with atomic_path(self.path / _STOP) as scratch:
            scratch.write_text(str(int(signum)))

    def clear_stop(self) -> None:
        (self.path / _STOP).unlink(missing_ok=True)

    def stopped_by(self) -> int:
        """The signal that stopped the sweep, or 0."""
        marker = self.path / _STOP
        return int(marker.read_text()) if marker.exists() else 0

    @contextmanager
    def stopping_this_job(self) -> Iterator[None]:
        """Pass a signal that stops the sweep on to this process."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(POLL_SECONDS):
                if signum := self.stopped_by():
                    return os.kill(os.getpid(), signum)
            return None

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()

    def jobs(self) -> list[RunFolder]:
        return self.folder.jobs()

    def end(self, *, crashed: bool = False) -> None:
        signum, jobs, record = self.stopped_by(), self.jobs(), self.folder.record
        for job in jobs:
            _close_if_abandoned(job)
        finished = sum(job.record.status == FINISHED for job in jobs)
        missing = (self.plan.jobs or len(jobs)) - finished
        record.status = KILLED if signum else FAILED if missing or crashed else FINISHED
        self.report(jobs)
        if record.status == FINISHED:
            return
        cause = f"Stopped by {signal.Signals(signum).name}. " if signum else ""
        say(f"{cause}Jobs not finished: {missing}. To continue: {command('resume', self.path)}")
        if signum:
            raise Interrupted(signum)
        if not crashed:
            sys.exit(1)

    def report(self, jobs: list[RunFolder] | None = None) -> None:
        """Write the report, print its table, and attach it to the parent run."""
        record, tracker = self.folder.record, Tracker(self.folder)
        if tracker.settings.enabled:
            tracker.store.connect_in_background()
        record.summary = write_report(self.jobs() if jobs is None else jobs, self.path / REPORT)
        record.files = [REPORT]
        tracker.finish()
        print(f"\n{record.summary}\n\n{aligned(tracker.whereabouts())}")


def _close_if_abandoned(job: RunFolder) -> None:
    """A job whose process was killed outright could not say so itself."""
    if job.record.status == RUNNING:
        try:
            with sole_user(job.path):
                job.record.status, job.record.error = KILLED, "Its process was killed."
                Tracker(job).finish()
        except InputError:
            pass  # it is still running
