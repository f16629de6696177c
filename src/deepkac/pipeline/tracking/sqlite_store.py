"""The file of a SQLite store: made whole or not at all, and told where it has moved to."""

import glob
import sqlite3
from contextlib import closing
from pathlib import Path

import filelock
from mlflow import MlflowClient
from mlflow.utils.file_utils import local_file_uri_to_path

from deepkac.core.storage.files import atomic_path
from deepkac.pipeline.tracking.store import sqlite_uri
from deepkac.pipeline.tracking.views import VIEW_TAG

_ARTIFACTS = "mlartifacts"


def artifact_root(file: Path) -> str:
    return file.with_name(_ARTIFACTS).as_uri()


def lock(file: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(f"{file}.lock")


def prepare(file: Path) -> None:
    if _is_unmade(file):
        with lock(file):
            if _is_unmade(file):
                _make(file)
    _follow_move(file)


def _is_unmade(file: Path) -> bool:
    """MLflow adds its first experiment after its last table, and cannot finish a store that has only some."""
    if not file.exists() or not file.stat().st_size:
        return True
    with closing(sqlite3.connect(file, timeout=20)) as database:
        if not database.execute("PRAGMA table_info(experiments)").fetchall():
            return False  # a database of the user's own, to which MLflow adds its tables
        return not database.execute("SELECT 1 FROM experiments LIMIT 1").fetchall()


def _make(file: Path) -> None:
    for leftover in file.parent.glob(f".{'[0-9a-f]' * 32}.{glob.escape(file.name)}*"):
        leftover.unlink()
    with atomic_path(file) as scratch:
        scratch.touch()  # MLflow would try for minutes to open a file that cannot be made
        MlflowClient(sqlite_uri(scratch))
        if file.exists() and file.stat().st_size:
            file.replace(f"{file}.unfinished")
        Path(f"{file}-journal").unlink(missing_ok=True)  # SQLite would apply it to the new file


def _follow_move(file: Path) -> None:
    """MLflow stores the absolute paths of artifacts, and has no request that changes them."""
    root = artifact_root(file)
    with closing(sqlite3.connect(file, timeout=20)) as database, database:
        if not database.execute("PRAGMA table_info(experiment_tags)").fetchall():
            return
        moved = database.execute(
            "SELECT DISTINCT experiment_id, artifact_location FROM experiments "
            "JOIN experiment_tags USING (experiment_id) "
            "WHERE key LIKE ? AND artifact_location LIKE ? AND artifact_location != ?",
            (f"{VIEW_TAG}%", f"file://%/{_ARTIFACTS}", root),
        ).fetchall()
        for experiment, old_root in moved:
            database.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (root, experiment)
            )
            runs = "SELECT run_uuid, artifact_uri FROM runs WHERE experiment_id = ?"
            for run, old in database.execute(runs, (experiment,)).fetchall():
                new = f"{root}/{run}/artifacts"
                if old.startswith(old_root) and (_exists(new) or not _exists(old)):  # or only the file moved
                    database.execute("UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", (new, run))


def _exists(uri: str) -> bool:
    return Path(local_file_uri_to_path(uri)).exists()
