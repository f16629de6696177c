"""examples/pinn from the command line: swept against the default solver, stopped, resumed and loaded."""

import shutil
import signal
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from pinn import PINN, tanh_network

import deepkac as dk

EXAMPLE = Path(__file__).parents[2] / "examples" / "pinn"
SMALL = ["--config-dir", "conf", "pde=barenblatt", "pde.dim=2", "effort=quick"]


@pytest.fixture
def study(deepkac):
    shutil.copytree(EXAMPLE, deepkac.path, dirs_exist_ok=True)
    return deepkac


def test_a_sweep_against_the_default_solver_is_compared_in_mlflow(study):
    words = ["solver=pinn,fixed_point", "solver.steps=20", "network=tanh", "optimizer=adamw", "logger=csv"]
    table = study("-m", *SMALL, *words, "hydra.sweep.dir=sweep").out
    assert "pinn" in table
    assert "fixed_point" in table
    _, *jobs = study.runs()
    assert [job.data.params["solver"] for job in jobs] == ["pinn", "fixed_point"]
    for number, job in enumerate(jobs):
        settings = {"optimizer.name": "AdamW", "optimizer.learning_rate": "0.003", "network.width": "32"}
        assert job.data.params.items() >= settings.items()
        metrics = job.data.metrics
        assert abs(metrics["value"] - metrics["reference"]) < 2.5 * metrics["half_width"]  # 5 standard errors
        assert list((study.path / "sweep" / str(number)).glob("lightning_logs/*/metrics.csv"))
    assert dk.load("sweep/0/solution.pt", solver=PINN).value.mean == study.read("sweep/0")["value"]
    assert dk.load("sweep/1/solution.pt", network=tanh_network).value.mean == study.read("sweep/1")["value"]
    study("repeat", "sweep/0", "hydra.run.dir=again")
    assert study.read("again")["value"] == study.read("sweep/0")["value"]


def test_a_stopped_run_resumes_to_the_same_numbers(study):
    words = [*SMALL, "solver=pinn", "solver.steps=400", "solver.batch=16", "tracking.enabled=false"]
    words += ["trainer.threads=1", "trainer.checkpoint_seconds=1e-9"]
    process = study.start(*words, "hydra.run.dir=stopped")
    study.wait_for("stopped/checkpoints/*.pt", process)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM
    study("resume", "stopped")
    study(*words, "hydra.run.dir=whole")
    assert study.read("stopped")["value"] == study.read("whole")["value"]


def test_the_config_shows_the_values_that_python_gives(study):
    cfg = OmegaConf.create(study("--cfg", "job", "--config-dir", "conf", "solver=pinn").out)
    assert (cfg.solver.steps, cfg.pde.dim, cfg.effort) == (1000, 100, "default")
    cfg = OmegaConf.create(study("--cfg", "job").out)
    assert (cfg.network.name, cfg.optimizer.name, cfg.solver.steps) == ("structured", "soap", None)


def test_a_factory_without_partial_is_explained(study):
    assert "add `_partial_: true`" in study(*SMALL, "network=tanh", "network._partial_=false", status=1).err
