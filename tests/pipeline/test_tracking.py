import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest


class Server:
    """A real `mlflow server` on loopback."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.uri, self.store = f"http://127.0.0.1:{port}", f"sqlite:///{folder / 'server.db'}"
        options = ["--backend-store-uri", self.store, "--host", "127.0.0.1", "--port", str(port)]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *options, "--workers", "1"],
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            process_group=0,
        )

    def wait(self):
        while self.process.poll() is None:
            with suppress(OSError), urllib.request.urlopen(f"{self.uri}/health"):
                return
            time.sleep(0.2)
        pytest.fail("the server did not start")

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def test_a_run_logs_to_a_server_and_outlives_it(deepkac, monkeypatch):
    shutil.copy("mlflow.db", "server.db")
    with closing(Server(deepkac.path)) as server:
        server.wait()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
        ran = deepkac.toy("hydra.run.dir=up")
        (run,) = deepkac.runs(server.uri)
        assert (run.info.status, run.data.metrics["mean"]) == ("FINISHED", deepkac.read("up")["mean"])
        assert "result.json" in {
            file.path for file in deepkac.client(server.uri).list_artifacts(run.info.run_id)
        }
        assert f"{server.uri}/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}" in ran.out

        def stop_during_training():
            deepkac.wait_for("started-1")
            server.close()
            Path("started-2").touch()

        threading.Thread(target=stop_during_training, daemon=True).start()
        going_down = deepkac.toy("seed=1", "together=3", "hydra.run.dir=going_down")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri.replace("//", "//me:secret@"))
    down = deepkac.toy("seed=2", "hydra.run.dir=down")
    for ran, folder in [(going_down, "going_down"), (down, "down")]:
        assert ran.err.count("the server does not answer") == 1
        assert f"resume {folder}" in ran.out
        assert "secret" not in ran.out + ran.err

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    Path("started-2").unlink()
    deepkac("resume", "down")
    (sent,) = deepkac.runs()
    assert (sent.info.status, sent.data.metrics["mean"]) == ("FINISHED", deepkac.read("down")["mean"])
    assert not Path("started-2").exists()


def test_a_deleted_experiment_does_not_stop_tracking(deepkac):
    client = deepkac.client()
    client.delete_experiment(client.create_experiment("deepkac"))
    deepkac.toy()
    (run,) = deepkac.runs()
    assert client.get_experiment(run.info.experiment_id).name == "deepkac-2"


def test_the_config_can_name_a_store_or_turn_tracking_off(deepkac, monkeypatch):
    Path("mlflow.db").rename("other.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///unused.db")
    assert "MLflow" not in deepkac.toy("tracking.enabled=false").out
    assert f"ui sqlite:///{deepkac.path}/other.db" in deepkac.toy("tracking.uri=sqlite:///other.db").out
    assert len(deepkac.runs(f"sqlite:///{deepkac.path}/other.db")) == 1
    assert [path.name for path in Path().glob("*.db")] == ["other.db"]


@contextmanager
def guarding(server, login):
    """A proxy that lets through only requests with this login. Yields its host and all the bodies it got."""
    bodies = []

    class Guard(BaseHTTPRequestHandler):
        def forward(self):
            bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            status, answer = 401, b""
            if self.headers.get("Authorization") == f"Basic {base64.b64encode(login.encode()).decode()}":
                with closing(HTTPConnection(server.uri.removeprefix("http://"))) as inner:
                    inner.request(self.command, self.path, bodies[-1], {"Content-Type": "application/json"})
                    reply = inner.getresponse()
                    status, answer = reply.status, reply.read()
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST = do_PUT = do_PATCH = forward

    with HTTPServer(("127.0.0.1", 0), Guard) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{proxy.server_port}", bodies
        proxy.shutdown()


def test_a_password_logs_in_and_goes_nowhere_else(deepkac, monkeypatch):
    shutil.copy("mlflow.db", "server.db")
    monkeypatch.setenv("DEEPKAC_STORE_LOGINS", "{}")
    with closing(Server(deepkac.path)) as server, guarding(server, "me:hunter2!") as (host, bodies):
        server.wait()
        ran = deepkac.toy("-m", f"tracking.uri=http://me:hunter2!@{host}", "hydra.sweep.dir=sweep")
        assert [run.info.status for run in deepkac.runs(server.uri)] == ["FINISHED"] * 2

        monkeypatch.setenv("DEEPKAC_STORE_LOGINS", "{}")
        assert "MLFLOW_TRACKING_PASSWORD" in deepkac("resume", "sweep/0").err
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "me")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "hunter2!")
        assert f"http://{host}/#/" in deepkac.start("resume", "sweep/0").communicate(timeout=120)[0]
    files = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    assert not any(b"hunter2" in content for content in [*files, *bodies, (ran.out + ran.err).encode()])
