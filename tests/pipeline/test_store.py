"""A store that is damaged, moved, lost or slow costs no run."""

import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from deepkac.pipeline.folder import RunFolder
from deepkac.pipeline.tracking import store as stores
from deepkac.pipeline.tracking.store import Store, StoreError
from deepkac.pipeline.tracking.store_faults import TIMEOUT_VARIABLE, diagnose
from deepkac.pipeline.tracking.views import VIEW_TAG


def sql(file, statement, *rows):
    with closing(sqlite3.connect(file)) as database, database:
        return database.executemany(statement, rows) if rows else database.execute(statement).fetchall()


@pytest.fixture
def requests(monkeypatch):
    """The names of the requests that go to the store."""
    made, ask = [], Store.ask
    monkeypatch.setattr(Store, "ask", lambda *a, **k: made.append(a[1]) or ask(*a, **k))
    return made


def test_a_kill_while_the_store_is_made_leaves_none_and_half_of_one_is_replaced(deepkac):
    Path("mlflow.db").unlink()
    words = [sys.executable, "-m", "deepkac.pipeline.tracking.client_process"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as client:
        store = Store()
        print(f'[0, ["{store.uri}", "{store.file}"], "connect", [], 20]', file=client.stdin, flush=True)
        deepkac.wait_for("*mlflow.db-journal", client)
        client.kill()
    assert not store.file.exists()

    # As the first release left it: a column that a later migration fails to add again, and no experiment.
    sql(store.file, "CREATE TABLE experiments (experiment_id INTEGER, name TEXT, creation_time INTEGER)")
    assert "Warning" not in deepkac.toy().err
    assert [run.info.status for run in deepkac.runs()] == ["FINISHED"]
    assert not list(Path().glob(".*mlflow.db*"))


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree], ids=["moved", "copied"])
def test_a_project_takes_its_artifacts_along(deepkac, monkeypatch, carry):
    first, second = Path("first").resolve(), Path("second 100%?").resolve()
    shutil.copytree(".", first)
    monkeypatch.chdir(first)
    deepkac.toy("hydra.run.dir=run")
    run_id = deepkac.read("first/run", "run.json")["mlflow_run_id"]
    carry(first, second)
    monkeypatch.chdir(second)
    deepkac("repeat", run_id, "hydra.run.dir=again")
    deepkac("resume", "run")
    assert Path.cwd() == second
    Path("mlflow.db").rename("named.db")
    assert RunFolder.open(Path("run")).working_directory() == second
    Path("named.db").rename("mlflow.db")
    places = [place for (place,) in sql("mlflow.db", "SELECT artifact_uri FROM runs")]
    assert [place.startswith(second.as_uri()) for place in places] == [True, True]
    assert len(list(second.glob("mlartifacts/*/artifacts/result.json"))) == 2


def test_a_database_that_moves_alone_keeps_its_old_artifacts(deepkac, monkeypatch):
    deepkac.toy("hydra.run.dir=run")
    Path("elsewhere").mkdir()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('mlflow.db').rename('elsewhere/mlflow.db')}")
    deepkac("repeat", deepkac.read("run", "run.json")["mlflow_run_id"], "hydra.run.dir=again")
    assert deepkac.read("again")["mean"] == deepkac.read("run")["mean"]


def test_resume_sends_what_the_store_lacks_and_no_more(deepkac, monkeypatch, empty_store, requests):
    def contents():
        (run,) = deepkac.runs()
        client, run_id = deepkac.client(), run.info.run_id
        curves = {name: client.get_metric_history(run_id, name) for name in run.data.metrics}
        points = {name: sorted((point.step, point.value) for point in curves[name]) for name in curves}
        return run.info.status, run.data.params, points, {file.path for file in client.list_artifacts(run_id)}

    deepkac.toy("hydra.run.dir=run")
    whole, _ = contents(), requests.clear()
    deepkac("resume", "run")
    assert requests == ["open_run", "list_files"]

    def use_another_store_for_a_while():
        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_store, 'other.db')}")
            deepkac("resume", "run")
        assert sql("other.db", "SELECT status FROM runs") == [("FINISHED",)]

    for lose in (
        lambda: shutil.rmtree("mlartifacts"),
        lambda: shutil.copy(empty_store, "mlflow.db"),
        lambda: deepkac.client().delete_run(deepkac.runs()[0].info.run_id),
        use_another_store_for_a_while,
    ):
        lose()
        assert "incomplete" not in deepkac("resume", "run").out
        assert contents() == whole


def test_a_sweep_is_sent_again_with_its_jobs_under_it(deepkac, empty_store):
    deepkac.toy("-m", "seed=0,1", "hydra.sweep.dir=sweep")
    shutil.copy(empty_store, "mlflow.db")
    deepkac("resume", "sweep")
    parent, *jobs = deepkac.runs()
    assert [job.data.tags["mlflow.parentRunId"] for job in jobs] == [parent.info.run_id] * 2
    assert [job.data.metrics["mean"] for job in jobs] == [deepkac.read(f"sweep/{n}")["mean"] for n in (0, 1)]


def test_a_failed_upload_leaves_the_run_finished_and_is_made_up_later(deepkac):
    Path("mlartifacts").write_text("in the way")
    ran = deepkac.toy("hydra.run.dir=run")
    assert ran.err.count("cannot be written") == 1
    assert "resume run" in ran.out
    (run,) = deepkac.runs()
    assert (run.info.status, run.data.metrics["mean"]) == ("FINISHED", deepkac.read("run")["mean"])
    Path("mlartifacts").unlink()
    deepkac("resume", "run")
    assert len(list(Path("mlartifacts").glob("*/artifacts/result.json"))) == len(deepkac.runs()) == 1
    assert len(deepkac.client().get_metric_history(run.info.run_id, "mean")) == 1


def test_a_sqlite_address_may_have_options(deepkac):
    ran = deepkac.toy("tracking.uri='sqlite:///mlflow.db?timeout=30'")
    assert "Warning" not in ran.err
    assert len(deepkac.runs()) == 1
    assert not list(Path().glob("*timeout*"))
    assert Store("sqlite:///mlflow.db?timeout=30").download(deepkac.runs()[0].info.run_id, "config.yaml", ".")


def test_a_read_only_store_gets_one_message(deepkac):
    with Path("mlflow.db").open("r+b") as file:  # a newer "write version", since root ignores permissions
        file.seek(18)
        file.write(b"\x03")
    ran = deepkac.toy("hydra.run.dir=run")
    assert ran.err.count("Warning") == ran.err.count("cannot be written. Make it writable") == 1
    assert "resume run" in ran.out


def test_a_full_disk_is_named():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA max_page_count = 1")
        with pytest.raises(sqlite3.OperationalError) as full:
            database.execute("CREATE TABLE runs (name)")
    for error in (full.value, OSError(28, "No space left on device")):
        assert "Free some space" in diagnose(error).message


def test_every_experiment_is_listed(deepkac):
    numbers = range(1, 1003)
    experiment = "INSERT INTO experiments (experiment_id, name, lifecycle_stage, creation_time)"
    sql("mlflow.db", f"{experiment} VALUES (?, ?, 'active', ?)", *[(n, f"e{n}", n) for n in numbers])
    tag = f"INSERT INTO experiment_tags (key, value, experiment_id) VALUES ('{VIEW_TAG}', '', ?)"
    sql("mlflow.db", tag, (1,), (1002,))
    assert {name for _, name, _ in Store().ask("update_views")} == {"e1", "e1002"}


@contextmanager
def server(*statuses):
    """Answers with these statuses, and then always the last. None is no answer."""
    calls, closed = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            calls.append(statuses[min(len(calls), len(statuses) - 1)])
            if calls[-1] is None:
                closed.wait()
                return
            self.send_response(calls[-1])
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield Store(f"http://127.0.0.1:{http.server_port}"), calls
        finally:
            closed.set()
            http.shutdown()
            stores._resting.clear()


def test_a_busy_server_is_waited_for():
    with server(429, 429, 429, 503, 200) as (store, calls):
        assert store.ask("update_views") == []
        assert len(calls) == 5


@pytest.mark.parametrize(("status", "cause"), [(None, "does not answer in time"), (429, "stays busy")])
def test_a_server_that_hangs_or_stays_busy_is_waited_for_only_once(monkeypatch, status, cause):
    monkeypatch.setenv(TIMEOUT_VARIABLE, "1")
    with server(status) as (store, calls):
        counts = []
        for _ in range(2):
            with pytest.raises(StoreError, match=cause):
                store.ask("update_views")
            counts.append(len(calls))
        assert counts[0] == counts[1]


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_not_silence(status):
    with (
        server(status) as (store, _),
        pytest.raises(StoreError, match=f"HTTP {status}.*MLFLOW_TRACKING_TOKEN"),
    ):
        store.ask("update_views")


def test_an_upload_may_take_over_a_minute(deepkac, monkeypatch):
    patience, send = {}, Store._send
    monkeypatch.setattr(Store, "_send", lambda *a: patience.update({a[1]: a[3]}) or send(*a))
    deepkac.toy()
    assert patience["log_file"] > 60 > patience["open_run"] > 11


def test_the_interface_refuses_a_port_in_use_and_prints_links_that_work(deepkac):
    deepkac.toy()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = deepkac("ui", "--port", port, status=1)
    assert (ran.out, ran.err.count("\n")) == ("", 1)
    assert "--port" in ran.err

    process = deepkac.start("ui", "--port", str(port))
    try:
        assert any("#/experiments/" in line for line in process.stdout)
        socket.create_connection(("127.0.0.1", port)).close()
    finally:
        process.terminate()
        process.stdout.read()  # returns once the server, which holds the pipe too, has ended
    assert process.wait() == 128 + signal.SIGTERM
