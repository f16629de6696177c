import os
import signal
import time
from pathlib import Path

import pytest
import torch

import deepkac as dk

SOLVE = "-cd", "conf", "pde=square", "effort=quick", "solver.steps=30", "solver.paths=32", "solver.fits=2"


@pytest.mark.parametrize(
    "signum", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda signum: signum.name
)
def test_a_stopped_run_resumes_to_the_same_bits(deepkac, signum):
    deepkac(*SOLVE, "hydra.run.dir=whole", "tracking.enabled=false")
    Path("slow").touch()
    process = deepkac.start(*SOLVE, "hydra.run.dir=run", "trainer.checkpoint_seconds=0.2")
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
    saved = max(torch.load(path, weights_only=True)["step"] for path in Path("run/checkpoints").glob("call*"))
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
