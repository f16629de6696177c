"""The MLflow store: where it is, requests to it, and its user interface."""

import atexit
import functools
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

from deepkac.core.errors import DeepkacError, InputError
from deepkac.pipeline.terminal import aligned
from deepkac.pipeline.views import links

_SQLITE = "sqlite:///"
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # MLflow's own settings wait four minutes for a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # nine processes and a gigabyte that the UI does not need
}
_numbers = itertools.count()


class StoreError(DeepkacError):
    """MLflow could not carry out a request."""


class Store:
    """The store that the config names, or else MLFLOW_TRACKING_URI, or else mlflow.db in this directory."""

    def __init__(self, uri: str | None = None) -> None:
        uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
        self.file = Path(uri.removeprefix(_SQLITE)).resolve() if uri.startswith(_SQLITE) else None
        self.uri = f"{_SQLITE}{self.file}" if self.file else uri
        self.is_server = uri.startswith(("http://", "https://"))

    def __str__(self) -> str:
        return without_passwords(self.uri)

    def connect_in_background(self) -> None:
        self._send("connect")

    def ask(self, request: str, *arguments: Any) -> Any:
        """Call a method of `courier.Connection`."""
        number, replies = self._send(request, *arguments), _courier().stdout
        assert replies is not None
        for reply in map(json.loads, replies):
            if reply["number"] == number:
                if "error" in reply:
                    raise StoreError(_briefly(reply["error"]))
                return reply["value"]
        raise StoreError("MLflow's process ended. See whether `import mlflow` works.")

    def _send(self, request: str, *arguments: Any) -> int:
        if _courier().poll() is not None:
            _courier.cache_clear()
        number, store = next(_numbers), (self.uri, self.file and str(self.file))
        print(json.dumps([number, store, request, arguments]), file=_courier().stdin, flush=True)
        return number

    def download(self, run_id: str, name: str, folder: str) -> Path:
        self._require_file()
        try:
            return Path(self.ask("download", run_id, name, folder))
        except StoreError as error:
            raise InputError(
                f"Cannot read {name} of run {run_id} from {self}: {error} "
                "Check the id, and set MLFLOW_TRACKING_URI if the run is in another store."
            ) from error

    def serve(self, port: int) -> NoReturn:
        """Become MLflow's user interface, on loopback."""
        if self.is_server:
            raise InputError(f"{self} is a server already. Open that address in a browser.")
        self._require_file()
        address = f"http://127.0.0.1:{port}"
        print(f"MLflow is starting on {address}", flush=True)
        for experiment_id, name in self.ask("experiments").items():
            print(f"\nExperiment {name}\n{aligned(links(address, experiment_id))}\n", flush=True)
        options = ["--backend-store-uri", self.uri, "--host", "127.0.0.1", "--port", str(port)]
        words = [sys.executable, "-P", "-m", "mlflow", "ui", *options, "--workers", "1"]
        os.execve(sys.executable, words, _ENVIRONMENT | os.environ)

    def _require_file(self) -> None:
        if self.file and not self.file.exists():
            raise InputError(f"There is no MLflow store at {self.file}. Go to where the runs were started.")


@functools.cache
def _courier() -> subprocess.Popen[str]:
    """It ends when this process does. In its own session it outlives Ctrl-C, to record that."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "deepkac.pipeline.courier"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=_ENVIRONMENT | os.environ,
        text=True,
        start_new_session=True,
    )
    atexit.register(process.communicate)
    return process


def without_passwords(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _briefly(message: str) -> str:
    if re.search("Max retries exceeded|Connection aborted|timed out", message):
        return "the server does not answer."
    return without_passwords(message).partition("\n")[0][:200].rstrip(".") + "."
