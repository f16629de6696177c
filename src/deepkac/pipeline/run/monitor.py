"""The progress bar and the curves of a run."""

import sys
import time
from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
from torch import Tensor
from tqdm import tqdm

from deepkac.core.training.clock import Clock
from deepkac.pipeline.task import Task
from deepkac.pipeline.tracking.tracker import Tracker

ROWS_PER_TRAINING = 50
FLUSH_SECONDS = 5.0
SHARE_OF_TIME = 0.02  # of a run, for error curves and tracking together


class Monitor(pl.Callback):
    """Adds rows to the run's history. Steps count on through all the trainings of a run."""

    def __init__(self, task: Task, tracker: Tracker, clock: Clock, *, began: float, progress: bool) -> None:
        self.task, self.tracker, self.history = task, tracker, tracker.folder.history
        self.clock, self.origin = clock, clock.now()
        self.start_up, self.flushed_at = time.monotonic() - began, time.monotonic()
        self.spent: float | None = None
        self.earlier_steps = self.steps = self.next_row = 0
        self.progress = progress
        self.bar: tqdm | None = None

    def on_fit_start(self, trainer: pl.Trainer, module: Any) -> None:
        self.earlier_steps += self.steps
        self.steps, self.next_row = module.steps, 0

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, batch: int, _: int) -> None:
        done = module.end_of_batch(batch)
        if self.bar is None:
            self.bar = tqdm(
                desc="training",
                total=self.steps,
                initial=done,
                unit="step",
                leave=False,
                dynamic_ncols=True,
                disable=not self.progress,
                mininterval=0.2 if sys.stderr.isatty() else 10,
            )
        self.bar.update(done - self.bar.n)
        if done >= self.next_row or done == self.steps:
            self.next_row = done + self.steps // ROWS_PER_TRAINING
            with self.clock.paused():
                self._add_row(module, done, outputs or {})

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def _add_row(self, module: Any, done: int, outputs: Mapping[str, Tensor]) -> None:
        step = self.earlier_steps + done
        if self.history and step <= self.history[-1]["step"]:
            return  # a resumed run is repeating the steps since its checkpoint
        start = time.monotonic()
        row = {"step": step, "time": time.time(), "seconds": self.clock.now() - self.origin}
        trained = {f"train/{name}": float(value) for name, value in outputs.items()}
        row |= trained
        # The start-up's share is spread over the steps, so that it does not all go on the first few.
        allowance = SHARE_OF_TIME * (row["seconds"] + self.start_up * done / self.steps)
        if (self.spent or 0.0) <= allowance or done == self.steps:
            observed = self.task.observe(module)
            row |= observed
            if self.bar is not None:
                self.bar.set_postfix(dict(list((observed or trained).items())[:3]), refresh=False)
        self.history.append(row)
        if start - self.flushed_at > FLUSH_SECONDS:
            self.tracker.flush()
            self.flushed_at = start
        # The first look computes the references, which the final errors need in any case.
        self.spent = 0.0 if self.spent is None else self.spent + time.monotonic() - start
