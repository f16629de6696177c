"""Copies a run's folder to MLflow. A store that fails costs a warning, never the run."""

import re
import textwrap
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deepkac.core.signals import StopRequest
from deepkac.pipeline.config import plain
from deepkac.pipeline.folder import CONFIG, HISTORY, RUNNING, RunFolder
from deepkac.pipeline.provenance import provenance
from deepkac.pipeline.store import Store, StoreError, without_passwords
from deepkac.pipeline.task import History
from deepkac.pipeline.terminal import command, say, shown

LARGEST_ARTIFACT = 100 * 2**20  # bytes; a larger file stays in the run's folder only
_NOT_PARAMETERS = ("tracking", "progress", "choices")


class Tracker:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.record, self.settings = folder, folder.record, folder.cfg.tracking
        self.store = Store(self.settings.uri)
        self._experiment_id: str | None = None
        self._run_id = ""  # set once the run has been opened
        self._failed = False

    def start(self) -> None:
        self.record.status, self.record.ended, self.record.all_sent = RUNNING, None, False
        if self.settings.enabled:
            with StopRequest().deferring(), self._attempt():  # or the new run's id would be lost
                self._open()
        self.folder.save()

    def flush(self) -> None:
        """Save the history, and send its new rows. After a failure, wait for the end to try again."""
        if self._run_id and not self._failed:
            with self._attempt():
                self._send_history()
        self.folder.save()

    def finish(self) -> None:
        self.record.ended, self.record.all_sent = self.record.ended or time.time(), False
        self.folder.save()
        if not self.settings.enabled:
            return
        with self._attempt():
            if not self._run_id:
                self._open()
            self._send_history()
            self._send_outcome()
            self.record.all_sent = True
        self.folder.save()

    def whereabouts(self) -> list[tuple[str, ...]]:
        """The last rows of a summary: the folder, and how to see the run."""
        rows: list[tuple[str, ...]] = [("folder", shown(self.folder.path))]
        run_id = self.record.mlflow_run_id
        if not self.settings.enabled:
            return rows
        if not self.record.all_sent:
            return [*rows, ("MLflow", f"incomplete; to send it later: {command('resume', self.folder.path)}")]
        if self.store.is_server:
            page = (
                f"/#/experiments/{self._experiment_id}/runs/{run_id}?workflowType=machine_learning"
                if self._run_id
                else ""
            )
            return [*rows, ("MLflow UI", str(self.store).rstrip("/") + page)]
        elsewhere = [] if self.store.uri == Store().uri else [str(self.store)]
        return [*rows, ("MLflow run", str(run_id)), ("MLflow UI", command("ui", *elsewhere))]

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if not self._failed:
                say(
                    f"Warning: MLflow at {self.store} failed: {error} "
                    f"The run goes on, and its results are kept in {shown(self.folder.path)}."
                )
            self._failed = True

    def _open(self) -> None:
        record, path = self.record, self.folder.path
        tags = provenance(Path.cwd()) | record.tags | {"mlflow.source.name": "deepkac", "folder": str(path)}
        parameters = _parameters(plain(self.folder.cfg))
        experiment = str(self.settings.experiment)
        self._experiment_id, self._run_id = self.store.ask(
            "open_run", record.mlflow_run_id, experiment, record.name[:250], tags, parameters
        )
        if self._run_id != record.mlflow_run_id:
            record.mlflow_run_id, record.rows_sent = self._run_id, 0
        self.store.ask("log_text", self._run_id, without_passwords((path / CONFIG).read_text()), CONFIG)

    def _send_history(self) -> None:
        self._send_rows(self.folder.history[self.record.rows_sent :])
        self.record.rows_sent = len(self.folder.history)

    def _send_outcome(self) -> None:
        record, history, root = self.record, self.folder.history, self.folder.path
        last_step = history[-1]["step"] + 1 if history else 0
        self._send_rows(
            [{**record.details, **record.metrics, "step": last_step, "time": record.ended or 0.0}]
        )
        paths = [root / name for name in [HISTORY, *record.files]]
        files = {
            str(file): file.parent.relative_to(root).as_posix() if file.parent != root else None
            for path in paths
            for file in [path, *path.rglob("*")]
            if file.is_file() and file.stat().st_size <= LARGEST_ARTIFACT
        }
        description = textwrap.indent((record.error or record.summary)[-4000:], "    ")  # Markdown code
        self.store.ask("close_run", self._run_id, record.status, record.ended, description, files)

    def _send_rows(self, rows: History) -> None:
        metrics = [
            (_key(name), value, int(1000 * row["time"]), int(row["step"]))
            for row in rows
            for name, value in row.items()
            if name not in ("step", "time") and value is not None
        ]
        if metrics:
            self.store.ask("log_metrics", self._run_id, metrics)


def _parameters(cfg: Mapping[str, Any]) -> dict[str, str]:
    """Dotted keys, as they are typed. A group appears as its choice (solver=fixed_point), not its class."""
    choices = cfg.get("choices", {})
    values = dict(_flattened({key: cfg[key] for key in cfg if key not in _NOT_PARAMETERS}))
    for group in choices:
        values.pop(f"{group}._target_", None)
    return {_key(key): str(value)[:6000] for key, value in (values | choices).items() if value is not None}


def _flattened(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _key(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)[:250]
