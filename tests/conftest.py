import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from deepkac.pipeline.cli import main
from deepkac.pipeline.tracking.store import Store

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore Ctrl-C


@dataclass
class Ran:
    status: int
    out: str
    err: str


class Study:
    """A user's working directory, with their own modules and YAML, and the command line to use in it."""

    def __init__(self, path, capfd):
        self.path, self._capfd, self._processes = path, capfd, []

    def __call__(self, *words, status=0):
        """Run a command in this process, and check its exit status."""
        self._capfd.readouterr()
        try:
            main([str(word) for word in words])
            code = 0
        except SystemExit as stop:
            code = stop.code or 0
        ran = Ran(code, *self._capfd.readouterr())
        assert ran.status == status, ran.out + ran.err
        return ran

    def toy(self, *words, status=0):
        return self("--config-dir", "conf", "task=toy", *words, status=status)

    def start(self, *words):
        """Start a command in a process group of its own, as a shell would."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = subprocess.Popen([sys.executable, "-m", "deepkac", *words], process_group=0, **pipes)
        self._processes.append(process)
        return process

    def wait_for(self, pattern, process=None):
        deadline = time.monotonic() + 180
        while not list(self.path.glob(pattern)):
            assert process is None or process.poll() is None, process.stdout.read()
            assert time.monotonic() < deadline, f"{pattern} never appeared"
            time.sleep(0.01)

    def read(self, folder, name="result.json"):
        return json.loads((self.path / folder / name).read_text())

    def client(self, uri=None):
        from mlflow import MlflowClient

        return MlflowClient(uri or f"sqlite:///{self.path / 'mlflow.db'}")

    def runs(self, uri=None):
        """The store's runs, oldest first."""
        client = self.client(uri)
        experiments = [experiment.experiment_id for experiment in client.search_experiments()]
        return client.search_runs(experiments, order_by=["start_time ASC"])

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Making a store takes over a second, so tests copy this one."""
    file = tmp_path_factory.mktemp("store") / "mlflow.db"
    Store(f"sqlite:///{file}").ask("connect")
    return file


@pytest.fixture
def deepkac(tmp_path, monkeypatch, capfd, empty_store):
    """`deepkac(*words, status=0)` runs the command line in this process, in a scratch directory."""
    shutil.copytree(Path(__file__).parent / "pipeline" / "study", tmp_path, dirs_exist_ok=True)
    shutil.copy(empty_store, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    study = Study(tmp_path, capfd)
    yield study
    study.close()


def pytest_collection_modifyitems(items):
    """The pretend GPU is by far the longest test. Begun last, it would leave one core idle."""
    items.sort(key=lambda item: item.path.name != "test_pretend_gpu.py")
