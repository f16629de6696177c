"""The MLflow store: where it is, requests to it, and its user interface."""

import atexit
import functools
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from deepkac.core.errors import DeepkacError, InputError
from deepkac.pipeline.passwords import with_password, without_passwords
from deepkac.pipeline.terminal import aligned
from deepkac.pipeline.tracking.store_faults import SILENT, TIMEOUT_VARIABLE
from deepkac.pipeline.tracking.views import ADVICE, links
lazy from deepkac.pipeline.tracking import ui_server

# Seconds for which a busy or silent store is waited for. Files go only to one that has just answered.
PATIENCE, PATIENCE_WITH_FILES = 20, 120
REST_SECONDS = 120  # after such a wait in vain, so that the next jobs of a sweep do not each wait too
_START_SECONDS = 120  # for importing MLflow and making a store, on a crowded machine
KEY_TAG = "mlflow.deepkac.key"  # a run's identity in any store. The interface hides tags that begin "mlflow."
_SQLITE = "sqlite:///"
_NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}
_numbers = itertools.count()
_resting: dict[str, tuple[float, str]] = {}  # by store: until when it is left alone, and why


class StoreError(DeepkacError):
    """MLflow could not carry out a request."""


class Store:
    """The store that the config names, or else MLFLOW_TRACKING_URI, or else mlflow.db in this directory."""

    def __init__(self, uri: str | None = None) -> None:
        uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
        path, mark, options = uri.removeprefix(_SQLITE).partition("?")
        self.file = Path(unquote(path)).resolve() if uri.startswith(_SQLITE) else None
        self.uri = sqlite_uri(self.file) + mark + options if self.file else uri
        self.is_server = uri.startswith(("http://", "https://"))

    def __str__(self) -> str:
        return without_passwords(self.uri)

    def connect_in_background(self) -> None:
        self._send("connect", (), PATIENCE)

    def ask(self, request: str, *arguments: Any, patience: int = PATIENCE) -> Any:
        """Call a method of `client_process.Connection`."""
        until, reason = _resting.get(self.uri, (0.0, ""))
        if time.monotonic() < until:
            raise StoreError(reason)
        typed = os.environ.get(TIMEOUT_VARIABLE, "")
        patience = int(typed) if typed.isdecimal() else patience
        reply = self._reply(self._send(request, arguments, patience), _START_SECONDS + 4 * patience)
        if "value" in reply:
            return reply["value"]
        reason = without_passwords(reply["message"])[:300]
        if reply["is_slow"]:
            _resting[self.uri] = time.monotonic() + REST_SECONDS, reason
        raise StoreError(reason)

    def _send(self, request: str, arguments: tuple[Any, ...], patience: int) -> int:
        if _client().poll() is not None:
            _client.cache_clear()
        # A password goes through a pipe or the environment, never on a command line.
        number, store = next(_numbers), (with_password(self.uri), self.file and str(self.file))
        print(json.dumps([number, store, request, arguments, patience]), file=_client().stdin, flush=True)
        return number

    def _reply(self, number: int, seconds: float) -> dict[str, Any]:
        """The limit is for what MLflow's own timeout does not reach, such as a database server that hangs."""
        client, began = _client(), time.monotonic()
        assert client.stdout is not None
        with _killed_after(client, seconds):
            for reply in map(json.loads, client.stdout):
                if reply["number"] == number:
                    return dict(reply)
        client.wait()
        if time.monotonic() - began >= seconds:
            return vars(SILENT)
        raise StoreError("MLflow's process ended. See whether `import mlflow` works.")

    def download(self, run_id: str, name: str, folder: str) -> Path:
        self._require_file()
        try:
            return Path(self.ask("download", run_id, name, os.path.abspath(folder)))
        except StoreError as error:
            raise InputError(
                f"Cannot read {name} of run {run_id} from {self}: {error} "
                "Check the id, and set MLFLOW_TRACKING_URI if the run is in another store."
            ) from error

    def serve(self, port: int) -> None:
        """Run MLflow's user interface on loopback, until a signal stops it."""
        if self.is_server:
            raise InputError(f"{self} is a server already. Open that address in a browser.")
        self._require_file()
        ui_server.require_free(port)
        try:
            experiments = self.ask("update_views", patience=PATIENCE_WITH_FILES)
        except StoreError as error:
            raise InputError(f"Cannot open MLflow at {self}: {error}") from error
        _dismiss(_client())
        environment = _NO_TELEMETRY | {"MLFLOW_BACKEND_STORE_URI": with_password(self.uri)}
        with ui_server.serving(port, environment) as address:
            print(f"\nMLflow is at {address}")
            for experiment_id, name, views in experiments:
                print(f"\nExperiment {name}\n{aligned(links(address, experiment_id, views))}")
            print(f"\n{ADVICE}", flush=True)

    def _require_file(self) -> None:
        if self.file and not self.file.exists():
            raise InputError(f"There is no MLflow store at {self.file}. Go to where the runs were started.")


def sqlite_uri(file: Path) -> str:
    return _SQLITE + str(file).replace("%", "%25").replace("?", "%3F")


@functools.cache
def _client() -> subprocess.Popen[str]:
    """It ends when this process does. In its own session it outlives Ctrl-C, to record that."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "deepkac.pipeline.tracking.client_process"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=_NO_TELEMETRY | os.environ,
        text=True,
        start_new_session=True,
    )
    atexit.register(_dismiss, process)
    return process


def _dismiss(client: subprocess.Popen[str]) -> None:
    if client.poll() is None:
        try:
            client.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            client.kill()


@contextmanager
def _killed_after(process: subprocess.Popen[str], seconds: float) -> Iterator[None]:
    timer = threading.Timer(seconds, process.kill)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
