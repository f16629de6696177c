"""Copies a run's folder to MLflow. A store that fails costs a warning, never the run."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deepkac.pipeline.folder import CONFIG, HISTORY, RUNNING, RunFolder
from deepkac.pipeline.provenance import provenance
from deepkac.pipeline.store import Store, first_line, without_passwords
from deepkac.pipeline.task import plain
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
        self.record.all_sent = False
        if self.settings.enabled:
            with self._attempt():
                self._open()
        self.folder.save()

    def flush(self) -> None:
        """Save the history, and send its new rows. After a failure, wait for the end to try again."""
        if self._run_id and not self._failed:
            with self._attempt():
                self._send_history()
        self.folder.save()

    def finish(self) -> None:
        self.record.all_sent = False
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
            page = f"/#/experiments/{self._experiment_id}/runs/{run_id}" if self._run_id else ""
            return [*rows, ("MLflow UI", str(self.store).rstrip("/") + page)]
        elsewhere = [] if self.store.uri == Store().uri else [str(self.store)]
        return [*rows, ("MLflow run", str(run_id)), ("MLflow UI", command("ui", *elsewhere))]

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # MLflow, requests and SQLAlchemy each raise their own
            if not self._failed:
                say(
                    f"Warning: MLflow at {self.store} failed: {first_line(error)} "
                    f"The run goes on, and its results are kept in {shown(self.folder.path)}."
                )
            self._failed = True

    def _open(self) -> None:
        from mlflow.entities import Param

        client, record = self.store.client, self.record
        run = self._earlier_run()
        if run:
            client.update_run(run.info.run_id, status=RUNNING)
        else:
            tags = provenance(Path.cwd()) | record.tags | {"folder": str(self.folder.path)}
            tags["mlflow.source.name"] = "deepkac"
            experiment_id = self.store.experiment_id(str(self.settings.experiment))
            run = client.create_run(experiment_id, tags=tags, run_name=record.name[:250])
            record.mlflow_run_id, record.rows_sent = run.info.run_id, 0
        parameters = _parameters(plain(self.folder.cfg))
        new = [Param(key, value) for key, value in parameters.items() if key not in run.data.params]
        client.log_batch(run.info.run_id, params=new)
        client.log_text(run.info.run_id, without_passwords((self.folder.path / CONFIG).read_text()), CONFIG)
        self._experiment_id, self._run_id = run.info.experiment_id, run.info.run_id

    def _earlier_run(self) -> Any:
        """The run that a resume continues, unless it has been deleted or is in another store."""
        from mlflow.exceptions import MlflowException

        if self.record.mlflow_run_id is None:
            return None
        try:
            run = self.store.client.get_run(self.record.mlflow_run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run.info.lifecycle_stage == "active" else None

    def _send_history(self) -> None:
        self._send_rows(self.folder.history[self.record.rows_sent :])
        self.record.rows_sent = len(self.folder.history)

    def _send_outcome(self) -> None:
        client, record, history = self.store.client, self.record, self.folder.history
        last_step = history[-1]["step"] + 1 if history else 0
        self._send_rows([{**record.details, **record.metrics, "step": last_step}])
        for path in (self.folder.path / name for name in [HISTORY, *record.files]):
            for file in path.rglob("*") if path.is_dir() else [path]:
                if file.is_file() and file.stat().st_size <= LARGEST_ARTIFACT:
                    place = file.parent.relative_to(self.folder.path)
                    client.log_artifact(self._run_id, str(file), place.as_posix() if place.parts else None)
        if description := record.error or record.summary:
            fenced = "".join(f"    {line}\n" for line in description[-4000:].splitlines())  # Markdown code
            client.set_tag(self._run_id, "mlflow.note.content", fenced)
        client.set_terminated(self._run_id, record.status)

    def _send_rows(self, rows: list[dict[str, float]]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [
            Metric(_key(name), value, int(1000 * row["time"]) if "time" in row else now, int(row["step"]))
            for row in rows
            for name, value in row.items()
            if name not in ("step", "time") and value is not None
        ]
        if metrics:
            self.store.client.log_batch(self._run_id, metrics=metrics)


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
