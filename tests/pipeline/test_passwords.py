from pathlib import Path

import pytest

from deepkac.pipeline.passwords import set_aside, with_password, without_passwords

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    monkeypatch.setenv("DEEPKAC_STORE_LOGINS", "{}")


@pytest.mark.parametrize(
    ("typed", "public", "whole"),
    [
        ("http://me:pw@host:5000/", "http://host:5000/", "http://me:pw@host:5000/"),
        ("https://token@host", "https://host", "https://token@host"),
        (
            "https://me@corp.org:p@s/s #1@host/a",
            "https://host/a",
            "https://me%40corp.org:p%40s%2Fs%20%231@host/a",
        ),
        (r"http://me:a\,b%21@host", "http://host", "http://me:a%2Cb%21@host"),
        (
            "postgresql+psycopg://me:pw@db/runs",
            "postgresql+psycopg://db/runs",
            "postgresql+psycopg://me:pw@db/runs",
        ),
        (
            "mysql://db/runs?password=pw&user=me",
            "mysql://db/runs?user=me",
            "mysql://db/runs?password=pw&user=me",
        ),
        ("postgresql://me@db/runs", "postgresql://me@db/runs", "postgresql://me@db/runs"),
        ("sqlite:////home/me@corp/a.db", "sqlite:////home/me@corp/a.db", "sqlite:////home/me@corp/a.db"),
    ],
)
def test_a_password_is_taken_out_and_put_back(typed, public, whole):
    assert without_passwords(f"at {typed}\nnext@line") == f"at {public}\nnext@line"
    assert set_aside(f"tracking.uri='{typed}'") == f"tracking.uri='{public}'"
    assert with_password(public) == whole
    assert with_password("http://elsewhere") == "http://elsewhere"


def test_a_database_takes_its_password_from_mlflows_variable(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://me:pw@db/runs")
    assert with_password("postgresql://db/runs") == "postgresql://me:pw@db/runs"
    assert with_password("postgresql://other/runs") == "postgresql://other/runs"


def files_with_secret():
    files = (path for path in Path().rglob("*") if path.is_file() and path.parts[0] != "conf")
    return [path for path in files if SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("sweep", [[], ["-m"]], ids=["run", "sweep"])
@pytest.mark.parametrize("source", ["word", "yaml", "variable", "port"])
def test_a_password_reaches_no_file_or_message(deepkac, monkeypatch, source, sweep):
    uri = f"http://me:{SECRET}@127.0.0.1:1"
    Path("conf/experiment").mkdir()
    Path("conf/experiment/team.yaml").write_text(f"# @package _global_\ntracking:\n  uri: {uri}")
    monkeypatch.setenv("TEAM", uri)
    monkeypatch.setenv("PORT", "1")
    word = {
        "word": f"tracking.uri={uri}",
        "port": f"tracking.uri={uri[:-1]}${{oc.env:PORT}}",
        "yaml": "experiment=team",
        "variable": "tracking.uri=${oc.env:TEAM}",
    }
    ran = deepkac.toy(*sweep, word[source], "tracking.enabled=false")
    assert SECRET not in ran.out + ran.err
    assert not files_with_secret()
    assert with_password("http://127.0.0.1:1") == uri


def test_a_password_before_a_forgotten_scheme_is_dropped(deepkac):
    deepkac.toy(f"tracking.uri=me:{SECRET}@127.0.0.1:1", "tracking.enabled=false")
    assert not files_with_secret()


@pytest.mark.parametrize("words", ["tracking.url={}", "tracking.uri={}!(", "tracking.uri={} --bad", "ui {}"])
def test_a_mistake_does_not_echo_the_password(deepkac, words):
    ran = deepkac(*words.format(f"http://me:{SECRET}@127.0.0.1:1").split(), status=1 + ("--" in words))
    assert SECRET not in ran.out + ran.err
