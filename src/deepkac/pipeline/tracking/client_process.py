"""The process that talks to MLflow. `Store` starts it and sends it requests, one line of JSON each.

MLflow takes as long to import and open as torch does. In a process of its own it does so meanwhile.
"""

import functools
import gc
import itertools
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment, LoggedModelOutput, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from deepkac.pipeline.tracking import sqlite_store, views
from deepkac.pipeline.tracking.store import KEY_TAG
from deepkac.pipeline.tracking.store_faults import TIMEOUT_VARIABLE, diagnose

_MODEL = "deepkac-placeholder"
_RUNS_IN_VIEW = 100  # as many as the interface lists at first


@functools.lru_cache(maxsize=1)
class Connection:
    """The requests. Each can be repeated without harm. `file` is the database's, if the store is SQLite."""

    def __init__(self, uri: str, file: str | None) -> None:
        self._uri, self._file = uri, Path(file) if file else None
        self._client = MlflowClient(uri)

    def connect(self) -> None:
        """Only makes the connection, ahead of the first real request."""

    def open_run(self, run_id: str | None, key: str, experiment: str, name: str) -> dict[str, Any]:
        """What the store has of a run, which is made if it is missing or deleted.

        Its `key` finds a run whose id never reached the folder, or has been replaced by another store's.
        """
        run = self._active_run(run_id)
        if run is None:
            experiment_id = self._experiment_id(experiment)
            found = self._client.search_runs([experiment_id], f"tags.`{KEY_TAG}` = '{key}'", max_results=1)
            run = found[0] if found else self._active_run(key)
            run = run or self._client.create_run(experiment_id, tags={KEY_TAG: key}, run_name=name)
        self._mark_as_training(run)
        rows = self._client.get_metric_history(run.info.run_id, "seconds") if run.data.metrics else []
        return {
            "experiment_id": run.info.experiment_id,
            "run_id": run.info.run_id,
            "tags": run.data.tags,
            "rows": len(rows),
        }

    def describe_run(
        self, run_id: str, name: str, status: str, ended: float | None, tags: dict[str, str]
    ) -> None:
        self._client.update_run(run_id, status, name)
        if ended:
            self._client.set_terminated(run_id, status, int(1000 * ended))
        self.set_tags(run_id, tags)

    def set_tags(self, run_id: str, tags: dict[str, str]) -> None:
        self._client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()])

    def log_parameters(self, run_id: str, parameters: dict[str, str]) -> None:
        """MLflow refuses a second value for a parameter."""
        logged = self._client.get_run(run_id).data.params
        new = [Param(key, value) for key, value in parameters.items() if key not in logged]
        self._client.log_batch(run_id, params=new)

    def log_metrics(self, run_id: str, metrics: list[tuple[str, float, int, int]]) -> None:
        self._client.log_batch(run_id, metrics=[Metric(*metric) for metric in metrics])

    def log_text(self, run_id: str, text: str, name: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, name).write_text(text)
            self.log_file(run_id, str(Path(scratch, name)), None)

    def log_file(self, run_id: str, file: str, place: str | None) -> None:
        self._artifacts(run_id).log_artifact(file, place)

    def list_files(self, run_id: str) -> list[str]:
        artifacts = self._artifacts(run_id)

        def walk(folder: str | None) -> Iterator[str]:
            for entry in artifacts.list_artifacts(folder):
                yield from walk(entry.path) if entry.is_dir else [entry.path]

        return list(walk(None))

    def download(self, run_id: str, name: str, folder: str) -> str:
        return str(self._artifacts(run_id).download_artifacts(name, folder))

    def extend_views(self, experiment_id: str, metrics: list[str]) -> None:
        """Make sure that the experiment's views have columns for these metrics."""
        experiment = self._client.get_experiment(experiment_id)
        if not views.show(experiment.tags, metrics):
            with suppress(MlflowException):  # an account may log runs, yet not change the experiment
                self._update_views(experiment)

    def update_views(self) -> list[tuple[str, str, list[str]]]:
        """Of each experiment that deepkac has used: its id, its name and the names of its views."""
        pages = [self._client.search_experiments()]
        while pages[-1].token:
            pages.append(self._client.search_experiments(page_token=pages[-1].token))
        return [
            (experiment.experiment_id, experiment.name, self._update_views(experiment))
            for experiment in itertools.chain(*pages)
            if any(key.startswith(views.VIEW_TAG) for key in experiment.tags)
        ]

    def _update_views(self, experiment: Experiment) -> list[str]:
        runs = self._client.search_runs([experiment.experiment_id], max_results=_RUNS_IN_VIEW)
        for run in runs:
            self._mark_as_training(run)
        made = views.views_of([name for run in runs for name in run.data.metrics])
        for key, value in views.changed_tags(experiment.tags, made).items():
            self._client.set_experiment_tag(experiment.experiment_id, key, value)
        return list(made)

    def _mark_as_training(self, run: Run) -> None:
        """The interface takes a run that puts out no model for a test of a language model, and its breadcrumb
        then leads to those. So the runs of an experiment all name one empty model.
        """
        if run.outputs and run.outputs.model_outputs:
            return
        experiment_id = run.info.experiment_id
        with suppress(MlflowException):  # an older server has no such models
            found = self._client.search_logged_models([experiment_id], f"name = '{_MODEL}'", max_results=1)
            model = found[0] if found else self._client.create_logged_model(experiment_id, _MODEL)
            if not found:
                self._client.finalize_logged_model(model.model_id, "READY")
            self._client.log_outputs(run.info.run_id, [LoggedModelOutput(model.model_id, 0)])

    def _artifacts(self, run_id: str) -> ArtifactRepository:
        """The client's own methods remember a run's place, which moves with the store."""
        return get_artifact_repository(self._client.get_run(run_id).info.artifact_uri, self._uri)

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
        with sqlite_store.lock(self._file) if self._file else nullcontext():
            for candidate in itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2))):
                experiment = self._client.get_experiment_by_name(candidate)
                if experiment is None or experiment.lifecycle_stage == "active":
                    break
            return experiment.experiment_id if experiment else self._create_experiment(candidate)

    def _create_experiment(self, name: str) -> str:
        artifacts = sqlite_store.artifact_root(self._file) if self._file else None
        try:
            return self._client.create_experiment(name, artifacts, views.changed_tags({}, views.views_of([])))
        except MlflowException:
            if rival := self._client.get_experiment_by_name(name):  # another client of the server was first
                return rival.experiment_id
            raise


def _carry_out(uri: str, file: str | None, request: str, arguments: list[Any]) -> Any:
    if file:
        sqlite_store.prepare(Path(file))
    return getattr(Connection(uri, file), request)(*arguments)


def _patiently(request: Callable[[], Any], patience: int) -> dict[str, Any]:
    """A slow store is asked again until patience ends. Any other fault gets two more tries, at once."""
    os.environ[TIMEOUT_VARIABLE] = str(patience)
    deadline, tries = time.monotonic() + patience, 0
    while True:
        try:
            return {"value": request()}
        except Exception as error:  # MLflow, requests and SQLAlchemy each raise their own
            fault, tries = diagnose(error), tries + 1
        if time.monotonic() >= deadline or (tries > 2 and not fault.is_slow):
            return vars(fault)
        if fault.is_slow:
            time.sleep(min(0.1 * 2**tries, 4))


def _serve() -> None:
    gc.freeze()
    for signum in (signal.SIGTERM, signal.SIGUSR2):  # Slurm signals all of a job's processes
        signal.signal(signum, signal.SIG_IGN)
    # MLflow's own retries treat a server that is down like one that is busy.
    os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
    # A pooled connection would go on writing to a file that has been deleted or replaced.
    os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever MLflow prints is no reply
    for line in sys.stdin:
        number, (uri, file), request, arguments, patience = json.loads(line)
        reply = _patiently(functools.partial(_carry_out, uri, file, request, arguments), patience)
        print(json.dumps({"number": number, **reply}), file=replies)


if __name__ == "__main__":
    _serve()
    os._exit(0)
