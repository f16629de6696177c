import errno
import os
import signal
import time
from pathlib import Path

import pytest
import torch

import deepkac as dk
from deepkac.particles.catalogue import linear

SOLVE = "-cd", "conf", "pde=square", "effort=quick", "solver.steps=30", "solver.paths=32", "solver.fits=2"


@pytest.mark.parametrize(
    "signum", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda signum: signum.name
)
def test_a_stopped_run_resumes_to_the_same_bits(deepkac, signum):
    deepkac(*SOLVE, "hydra.run.dir=whole", "tracking.enabled=false")
    Path("slow").touch()
    process = deepkac.start(*SOLVE, "hydra.run.dir=run", "trainer.checkpoint_seconds=0.01")
    deepkac.wait_for("run/checkpoints/call*.pt", process)
    os.killpg(process.pid, signal.SIGSTOP)
    assert "Another process is running" in deepkac("resume", "run", status=1).err
    os.killpg(process.pid, signum)
    os.killpg(process.pid, signal.SIGCONT)
    output, _ = process.communicate(timeout=120)
    Path("slow").unlink()

    (run,) = deepkac.runs()
    if signum != signal.SIGKILL:
        assert (process.returncode, run.info.status) == (128 + signum, "KILLED")
        assert output.endswith(" -m deepkac resume run\n")
        assert "Traceback" not in output
    saved = max(int(path.stem.rpartition("step")[2]) for path in Path("run/checkpoints").glob("call*"))
    assert 0 < saved < 30
    assert not Path("run/result.json").exists()

    assert f"{saved + 1}/30" in deepkac("resume", "run").err
    whole, resumed = deepkac.read("whole"), deepkac.read("run")
    assert (resumed["value"], resumed["interval"]) == (whole["value"], whole["interval"])
    import mine

    pde = mine.discounted_square(3)
    weights = [dk.load(f"{folder}/solution.pt", pde).answer.state_dict() for folder in ("whole", "run")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    (finished,) = deepkac.runs()
    assert (finished.info.run_id, finished.info.status) == (run.info.run_id, "FINISHED")
    steps = [metric.step for metric in deepkac.client().get_metric_history(run.info.run_id, "train/loss")]
    assert len(steps) == len(set(steps))


def test_seconds_leave_out_the_time_spent_observing(deepkac):
    start = time.perf_counter()
    deepkac.toy("observing=0.5", "steps=2", "hydra.run.dir=run", "tracking.enabled=false")
    wall = time.perf_counter() - start
    assert 0 < deepkac.read("run", "run.json")["metrics"]["seconds"] < wall - 1.0


@pytest.mark.parametrize(("name", "text"), [("run.json", '{"format": 1, "nam'), ("config.yaml", "a: [")])
def test_a_damaged_folder_is_named(deepkac, name, text):
    deepkac.toy("fails=true", "hydra.run.dir=run", "tracking.enabled=false", status=1)
    Path("run", name).write_text(text)
    assert f"{name} is damaged" in deepkac("resume", "run", status=1).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pde.dim=-3", "dim must be a whole number"),
        ("solver=backward network=lstm", "has no network 'lstm'"),
        ("-m effort=quick,fast", "Unknown effort 'fast'"),
        ("task=estimate data.path=absent.csv", "There is no file"),
    ],
)
def test_a_bad_value_is_refused_without_importing_torch(deepkac, monkeypatch, words, message):
    Path("blocked").mkdir()
    Path("blocked/torch.py").write_text("raise SystemExit('torch was imported')")
    monkeypatch.setenv("PYTHONPATH", "blocked")
    process = deepkac.start(*words.split())
    assert message in process.communicate(timeout=60)[0]
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("+dim=10", "Did you mean pde.dim?"),
        ("+sde=linear", "does not read sde"),
        ("pde=square", "--config-dir"),
    ],
)
def test_a_word_that_would_have_no_effect_is_refused(deepkac, word, message):
    assert message in deepkac(word, status=1).err


def test_an_added_key_may_serve_an_interpolation(deepkac):
    deepkac("task=simulate", "+size=7", "particles=${size}", "tracking.enabled=false", "hydra.run.dir=run")
    assert dk.read_paths("run/paths.npz").values.shape[1] == 7


def test_a_refused_run_says_why_in_its_result(deepkac):
    deepkac.toy("fails=true", "hydra.run.dir=run", status=1)
    assert deepkac.read("run") == {"format": 1, "error": "The toy diverged."}
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("fails: true", "fails: false"))
    deepkac("resume", "run")
    assert "error" not in deepkac.read("run")


@pytest.mark.parametrize(
    "words",
    [
        "pde.dim=2 effort=quick solver.steps=2 solver.paths=32",
        "-cd conf pde=square effort=quick solver=multilevel_picard solver.replicates=8",
        "task=estimate particles=20 steps=20 fixed=[beta]",
        "task=simulate sde=cucker_smale particles=20 steps=2",
    ],
)
def test_an_objective_is_checked_first_against_just_what_the_task_gives(deepkac, words):
    words = *words.split(), "tracking.enabled=false"
    said = deepkac("-m", *words, "objective=eror/u", status=1).err
    assert "No job was started" in said
    assert "Unknown objective" in deepkac(*words, "objective=eror/u", status=1).err
    deepkac(*words, "hydra.run.dir=run")
    record = deepkac.read("run", "run.json")
    offered = said.strip().removesuffix(".").partition("Choose one of: ")[2].split(", ")
    assert sorted(offered) == sorted(record["metrics"] | record["details"])


def test_with_chdir_a_task_works_in_its_folder_and_all_else_stays_put(deepkac):
    deepkac.toy("-m", "seed=0,1", "hydra.job.chdir=true", "hydra.sweep.dir=sweep")
    assert sorted(map(str, Path().rglob("started-*"))) == ["sweep/0/started-0", "sweep/1/started-1"]
    dk.simulate(linear(), particles=9, steps=9, horizon=1.0).save("paths.npz")
    deepkac("task=estimate", "data.path=paths.npz", "hydra.job.chdir=true")
    assert [run.info.status for run in deepkac.runs()] == ["FINISHED"] * 4
    assert list(Path().rglob("mlflow.db")) == [Path("mlflow.db")]


@pytest.mark.parametrize("words", [["hydra.run.dir=mine.py/run"], ["-m", "hydra.sweep.dir=mine.py/sweep"]])
def test_a_folder_that_cannot_be_made_gets_one_line(deepkac, words):
    (line,) = deepkac.toy(*words, status=1).err.splitlines()
    assert line.startswith("Error: Cannot write ")
    assert "another folder" in line


@pytest.mark.parametrize("fails_at", ["call0", "solution.pt", "result.json", "history.csv"])
def test_a_disk_that_fills_gets_one_message_and_the_run_resumes(deepkac, monkeypatch, fails_at):
    is_full, fsync = False, os.fsync

    def filling(descriptor):
        nonlocal is_full
        is_full |= fails_at in os.path.realpath(f"/dev/fd/{descriptor}")
        if is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as disk:
        disk.setattr(os, "fsync", filling)
        said = deepkac(*SOLVE, "solver.steps=3", "hydra.run.dir=run", "progress=false", status=1).err
    (line,) = said.splitlines()
    assert "the disk is full" in line
    assert "resume run" in line
    assert [run.info.status for run in deepkac.runs()] != ["RUNNING"]
    deepkac("resume", "run")
    assert "value" in deepkac.read("run")
    assert [run.info.status for run in deepkac.runs()] == ["FINISHED"]
