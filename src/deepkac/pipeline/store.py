"""The MLflow store: where it is, opening it safely, and its user interface."""

import functools
import itertools
import logging
import os
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import filelock

from deepkac.core.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SQLITE = "sqlite:///"
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # MLflow's own settings wait four minutes for a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # nine processes and a gigabyte that the UI does not need
}


class Store:
    """The store that the config names, or else MLFLOW_TRACKING_URI, or else mlflow.db in this directory."""

    def __init__(self, uri: str | None = None) -> None:
        uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
        self.file = Path(uri.removeprefix(_SQLITE)).resolve() if uri.startswith(_SQLITE) else None
        self.uri = f"{_SQLITE}{self.file}" if self.file else uri
        self.is_server = uri.startswith(("http://", "https://"))
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)

    def __str__(self) -> str:
        return without_passwords(self.uri)

    @functools.cached_property
    def client(self) -> "MlflowClient":
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        with self._alone():
            return MlflowClient(self.uri)

    def experiment_id(self, name: str) -> str:
        """Find or create the experiment. A deleted one keeps its name, so NAME-2 then takes its place."""
        client = self.client
        with self._alone():
            for candidate in itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2))):
                experiment = client.get_experiment_by_name(candidate)
                if experiment is None or experiment.lifecycle_stage == "active":
                    break
            return experiment.experiment_id if experiment else self._create_experiment(candidate)

    def _create_experiment(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        artifacts = (self.file.parent / "mlartifacts").as_uri() if self.file else None
        # Without this tag the UI takes the experiment for one of language models, and hides its runs.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        try:
            return self.client.create_experiment(name, artifacts, tags)
        except MlflowException:
            if rival := self.client.get_experiment_by_name(name):  # another client of the server was first
                return rival.experiment_id
            raise

    def _alone(self) -> AbstractContextManager[object]:
        """MLflow creates its tables without a lock, and processes that do so together fail."""
        return filelock.FileLock(f"{self.file}.lock") if self.file else nullcontext()

    def download(self, run_id: str, name: str, folder: Path) -> Path:
        self._require_file()
        try:
            return Path(self.client.download_artifacts(run_id, name, str(folder)))
        except Exception as error:
            raise InputError(
                f"Cannot read {name} of run {run_id} from {self}: {first_line(error)} "
                "Check the id, and set MLFLOW_TRACKING_URI if the run is in another store."
            ) from error

    def serve(self, port: int) -> NoReturn:
        """Become MLflow's user interface, on loopback."""
        if self.is_server:
            raise InputError(f"{self} is a server already. Open that address in a browser.")
        self._require_file()
        print(f"MLflow is starting on http://127.0.0.1:{port}", flush=True)
        options = ["--backend-store-uri", self.uri, "--host", "127.0.0.1", "--port", str(port)]
        os.execv(sys.executable, [sys.executable, "-m", "mlflow", "ui", *options, "--workers", "1"])

    def _require_file(self) -> None:
        if self.file and not self.file.exists():
            raise InputError(f"There is no MLflow store at {self.file}. Go to where the runs were started.")


def without_passwords(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def first_line(error: Exception) -> str:
    return without_passwords(str(error)).partition("\n")[0][:160].rstrip(".") + "."
