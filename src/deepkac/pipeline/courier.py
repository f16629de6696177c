"""The process that talks to MLflow. `Store` starts it and sends it requests, one line of JSON each.

MLflow takes as long to import and open as torch does. In a process of its own it does so meanwhile.
"""

import functools
import gc
import itertools
import json
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import filelock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run
from mlflow.exceptions import MlflowException

from deepkac.pipeline.views import EXPERIMENT_TAGS


@functools.lru_cache(maxsize=1)
class Connection:
    """The requests. `file` is the database's, if the store is SQLite."""

    def __init__(self, uri: str, file: str | None) -> None:
        self._file = file
        with self._alone():
            self._client = MlflowClient(uri)

    def connect(self) -> None:
        """Only makes the connection, ahead of the first real request."""

    def open_run(
        self, run_id: str | None, experiment: str, name: str, tags: dict[str, str], params: dict[str, str]
    ) -> tuple[str, str]:
        """Continue the run, unless it is deleted or not in this store. Returns experiment and run ids."""
        if run := self._active_run(run_id):
            self._client.update_run(run.info.run_id, status="RUNNING")
        else:
            run = self._client.create_run(self._experiment_id(experiment), tags=tags, run_name=name)
        new = [Param(key, value) for key, value in params.items() if key not in run.data.params]
        self._client.log_batch(run.info.run_id, params=new)
        return run.info.experiment_id, run.info.run_id

    def log_metrics(self, run_id: str, metrics: list[tuple[str, float, int, int]]) -> None:
        self._client.log_batch(run_id, metrics=[Metric(*metric) for metric in metrics])

    def log_text(self, run_id: str, text: str, name: str) -> None:
        self._client.log_text(run_id, text, name)

    def close_run(
        self, run_id: str, status: str, ended: float, description: str, files: dict[str, str | None]
    ) -> None:
        for file, place in files.items():
            self._client.log_artifact(run_id, file, place)
        self._client.set_tag(run_id, "mlflow.note.content", description)
        self._client.set_terminated(run_id, status, int(1000 * ended))

    def download(self, run_id: str, name: str, folder: str) -> str:
        return self._client.download_artifacts(run_id, name, folder)

    def experiments(self) -> dict[str, str]:
        """The names of the experiments that deepkac made, by id."""
        found = self._client.search_experiments()
        return {one.experiment_id: one.name for one in found if EXPERIMENT_TAGS.keys() <= one.tags.keys()}

    def _active_run(self, run_id: str | None) -> Run | None:
        try:
            run = self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def _experiment_id(self, name: str) -> str:
        """Find or create the experiment. A deleted one keeps its name, so NAME-2 then takes its place."""
        with self._alone():
            for candidate in itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2))):
                experiment = self._client.get_experiment_by_name(candidate)
                if experiment is None or experiment.lifecycle_stage == "active":
                    break
            return experiment.experiment_id if experiment else self._create_experiment(candidate)

    def _create_experiment(self, name: str) -> str:
        artifacts = Path(self._file).with_name("mlartifacts").as_uri() if self._file else None
        try:
            return self._client.create_experiment(name, artifacts, EXPERIMENT_TAGS)
        except MlflowException:
            if rival := self._client.get_experiment_by_name(name):  # another client of the server was first
                return rival.experiment_id
            raise

    def _alone(self) -> AbstractContextManager[object]:
        """MLflow creates its tables without a lock, and processes that do so together fail."""
        return filelock.FileLock(f"{self._file}.lock") if self._file else nullcontext()


def _serve() -> None:
    gc.freeze()
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever MLflow prints is no reply
    for line in sys.stdin:
        number, store, request, arguments = json.loads(line)
        reply: dict[str, Any] = {"number": number}
        try:
            reply["value"] = getattr(Connection(*store), request)(*arguments)
        except Exception as error:  # MLflow, requests and SQLAlchemy each raise their own
            reply["error"] = str(error)
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    _serve()
    os._exit(0)
