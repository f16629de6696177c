"""The time that a computation takes, without the time spent watching it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch


class Clock:
    """A stopwatch that stands still while observers work. Only differences of `now()` have a meaning."""

    def __init__(self) -> None:
        self.device: str | torch.device | None = None  # a `Runtime` sets its own
        self._offset = 0.0
        self._paused_at: float | None = None

    def now(self) -> float:
        """Seconds, counting the work still queued on the device: do not call this inside a step."""
        if self._paused_at is not None:
            return self._paused_at
        with suppress(RuntimeError, ValueError, TypeError):  # a wrong device is reported where it is used
            if (device := torch.device(self.device or "cpu")).type != "cpu":
                torch.accelerator.synchronize(device)
        return time.perf_counter() + self._offset

    def add(self, seconds: float) -> None:
        """Count time that an earlier process spent on the same computation."""
        self._offset += seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        outer, self._paused_at = self._paused_at, self.now()
        start = time.perf_counter()
        try:
            yield
        finally:
            self._paused_at = outer
            if outer is None:
                self._offset -= time.perf_counter() - start
