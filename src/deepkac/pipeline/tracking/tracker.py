"""Copies a run's folder to MLflow. A store that fails costs a warning, never the run."""

import hashlib
import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deepkac.core.training.signals import StopRequest
from deepkac.pipeline.folder import CONFIG, FINISHED, HISTORY, RUNNING, RunFolder
from deepkac.pipeline.passwords import without_passwords
from deepkac.pipeline.provenance import provenance
from deepkac.pipeline.task import History
from deepkac.pipeline.terminal import command, say, shown
from deepkac.pipeline.tracking import run_page
from deepkac.pipeline.tracking.store import KEY_TAG, PATIENCE_WITH_FILES, Store, StoreError

LARGEST_ARTIFACT = 100 * 2**20  # bytes; a larger file stays in the run's folder only
_SENT = "mlflow.deepkac.sent"  # a digest of the outcome, set once the store has all of it
_PARENT, _DESCRIPTION = "mlflow.parentRunId", "mlflow.note.content"


class Tracker:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.record, self.settings = folder, folder.record, folder.cfg.tracking
        self.store = Store(self.settings.uri)
        self._experiment_id = self._run_id = ""  # set once the run has been opened
        self._failed = False

    def start(self) -> None:
        self.record.status, self.record.ended, self.record.all_sent = RUNNING, None, False
        self._save()
        if not self.settings.enabled:
            return
        with StopRequest().deferring(), self._attempt():  # or the new run's id would be lost
            self._open()
            self.folder.save()
            self._describe(self._tags() | {_DESCRIPTION: ""})
            self._send_config()

    def flush(self) -> None:
        """Save the history, and send its new rows. After a failure, wait for the end to try again."""
        self.folder.save()  # first, or a run that is killed would later send other rows for the same steps
        if self._run_id and not self._failed:
            with self._attempt():
                self._send_history()

    def finish(self) -> None:
        """Send whatever the store lacks, which may be all of the run or nothing."""
        self.record.ended, self.record.all_sent = self.record.ended or time.time(), False
        self._save()
        if not self.settings.enabled:
            return
        with self._attempt():
            stored, files = self._open(), self._files()
            tags = self._tags() | {_DESCRIPTION: run_page.description(self.folder, self._experiment_id)}
            outcome = [self.record.status, self.record.ended, tags, sorted(files)]
            digest = hashlib.sha256(json.dumps(outcome, sort_keys=True).encode()).hexdigest()
            if stored["tags"].get(_SENT) != digest or files.keys() - self._ask("list_files"):
                self._describe(tags)  # first, so that a failed upload does not leave the run RUNNING
                self._send_history()
                self._send_results()
                self._send_files(files)
                self._ask("set_tags", {_SENT: digest})
            self.record.all_sent = not (self.record.sweep and _PARENT not in tags)
        self.folder.save()

    def send_status(self) -> None:
        """How the run ended, when its folder cannot be written."""
        if self._run_id:
            with self._attempt():
                self._describe(
                    {_DESCRIPTION: run_page.description(self.folder, self._experiment_id), _SENT: ""}
                )

    def whereabouts(self) -> list[tuple[str, ...]]:
        """The last rows of a summary: the folder, and how to see the run."""
        rows: list[tuple[str, ...]] = [("folder", shown(self.folder.path))]
        run_id = self.record.mlflow_run_id
        if not self.settings.enabled:
            return rows
        jobs = [
            job for job in self.folder.jobs() if job.record.status != RUNNING and job.cfg.tracking.enabled
        ]
        if not all(folder.record.all_sent for folder in [self.folder, *jobs]):
            return [*rows, ("MLflow", f"incomplete; to send it later: {command('resume', self.folder.path)}")]
        if self.store.is_server:
            page = f"/#/experiments/{self._experiment_id}/runs/{run_id}?workflowType=machine_learning"
            return [*rows, ("MLflow UI", str(self.store).rstrip("/") + (page if self._run_id else ""))]
        elsewhere = [] if self.store.uri == Store().uri else [str(self.store)]
        return [*rows, ("MLflow run", str(run_id)), ("MLflow UI", command("ui", *elsewhere))]

    def _save(self) -> None:
        """The record keeps a run's key and origin, which must be the same in a store that gets it later."""
        record = self.record
        if self.settings.enabled and KEY_TAG not in record.tags:
            origin = {} if record.mlflow_run_id else provenance(Path.cwd())
            record.tags |= origin | {KEY_TAG: record.mlflow_run_id or uuid.uuid4().hex}
        self.folder.save()

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if not self._failed:
                say(
                    f"Warning: MLflow at {self.store} failed: {error} "
                    f"The run's results are kept in {shown(self.folder.path)}, and can be sent later."
                )
            self._failed = True

    def _ask(self, request: str, *arguments: Any, **options: int) -> Any:
        return self.store.ask(request, self._run_id, *arguments, **options)

    def _open(self) -> dict[str, Any]:
        record, experiment = self.record, str(self.settings.experiment)
        stored: dict[str, Any] = self.store.ask(
            "open_run", record.mlflow_run_id, record.tags[KEY_TAG], experiment, run_page.name(self.folder)
        )
        self._experiment_id, self._run_id = stored["experiment_id"], stored["run_id"]
        record.mlflow_run_id, record.rows_sent = self._run_id, min(record.rows_sent, stored["rows"])
        return stored

    def _tags(self) -> dict[str, str]:
        tags = {name: without_passwords(text) for name, text in self.record.tags.items()}
        tags |= {"mlflow.source.name": "deepkac", "folder": str(self.folder.path)}
        if parent := self.folder.parent_run_id():  # a sweep that is sent again has a new one
            tags[_PARENT] = parent
        return tags

    def _describe(self, tags: dict[str, str]) -> None:
        folder, record = self.folder, self.record
        self._ask("describe_run", run_page.name(folder), record.status, record.ended, tags)
        if plan := folder.plan():
            parameters = run_page.sweep_parameters(plan, folder.jobs() if record.status == FINISHED else [])
        else:
            parameters = run_page.parameters(folder)
        self._ask("log_parameters", parameters)

    def _send_history(self) -> None:
        self._send_rows(self.folder.history[self.record.rows_sent :])
        self.record.rows_sent = len(self.folder.history)

    def _send_results(self) -> None:
        results, history = self.record.details | self.record.metrics, self.folder.history
        last_step = history[-1]["step"] + 1 if history else 0
        self._send_rows([results | {"step": last_step, "time": self.record.ended or 0.0}])
        self.store.ask("extend_views", self._experiment_id, list(map(run_page.key, results)))

    def _send_rows(self, rows: History) -> None:
        metrics = [
            (key, value, int(1000 * row["time"]), int(row["step"]))
            for row in rows
            for name, value in row.items()
            if name not in ("step", "time") and value is not None
            for key in _metric_keys(name)
        ]
        if metrics:
            self._ask("log_metrics", metrics)

    def _files(self) -> dict[str, Path]:
        """By their names in MLflow. The smallest come first, as they are the least likely to be refused."""
        root = self.folder.path
        paths = [root / name for name in [CONFIG, HISTORY, *self.record.files]]
        sizes = {
            file: file.stat().st_size for path in paths for file in [path, *path.rglob("*")] if file.is_file()
        }
        return {
            file.relative_to(root).as_posix(): file
            for file in sorted(sizes, key=sizes.__getitem__)
            if sizes[file] <= LARGEST_ARTIFACT
        }

    def _send_files(self, files: dict[str, Path]) -> None:
        self._send_config(patience=PATIENCE_WITH_FILES)
        for name, file in files.items():
            if name != CONFIG:
                self._ask(
                    "log_file", str(file), name.rpartition("/")[0] or None, patience=PATIENCE_WITH_FILES
                )

    def _send_config(self, **options: int) -> None:
        self._ask("log_text", without_passwords((self.folder.path / CONFIG).read_text()), CONFIG, **options)


def _metric_keys(name: str) -> list[str]:
    """A run's page sorts its charts by name, capitals first. So errors also go under a name that leads."""
    key = run_page.key(name)
    return [key, f"Errors/{key.removeprefix('error/')}"[:250]] if key.startswith("error/") else [key]
