"""Ctrl-C and SIGTERM."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
ECHO_SECONDS = 2.0  # a terminal, a launcher and a sweep may each pass on the same key press


class Interrupted(BaseException):
    """A signal stopped the computation. Like KeyboardInterrupt, `except Exception` lets it through."""

    def __init__(self, signum: int) -> None:
        super().__init__(signum)
        self.signum = signum

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.signum).name}."


class StopRequest:
    """A signal handler that notes the first signal, and raises `Interrupted` if the user insists."""

    def __init__(self, on_first: Callable[[int], None] = lambda signum: None) -> None:
        self.signum = 0
        self._on_first = on_first
        self._received_at = 0.0

    def __call__(self, signum: int, frame: object) -> None:
        if not self.signum:
            self.signum, self._received_at = signum, time.monotonic()
            self._on_first(signum)
        elif time.monotonic() - self._received_at > ECHO_SECONDS:
            raise Interrupted(signum)

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for signum in STOP_SIGNALS:
                signal.signal(signum, self)

    @contextmanager
    def listening(self) -> Iterator[None]:
        previous = {signum: signal.getsignal(signum) for signum in STOP_SIGNALS}
        self.listen()
        try:
            yield
        finally:
            for signum, handler in previous.items():
                if handler is not None and signal.getsignal(signum) is not handler:
                    signal.signal(signum, handler)

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """Let the block end, then deliver the signal to the handler that was there before."""
        with self.listening():
            yield
        if self.signum:
            signal.raise_signal(self.signum)
            raise Interrupted(self.signum)  # a handler that returns must not be given a half-done result
