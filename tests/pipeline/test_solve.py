import math
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf

import deepkac as dk
from deepkac.pde import catalogue

TINY = "effort=quick", "solver.steps=3", "solver.paths=64", "solver.fits=4"


def test_a_run_fills_its_folder_and_mlflow_and_can_be_repeated(deepkac):
    ran = deepkac("pde=hjb", "pde.dim=4", "seed=3", *TINY, "hydra.run.dir=run")
    result, truth = deepkac.read("run"), catalogue.hjb(dim=4).reference.value.mean
    direct = dk.solve(
        catalogue.hjb(dim=4), solver=dk.FixedPoint(steps=3, paths=64, fits=4), effort="quick", seed=3
    )
    assert (result["value"], result["raw_value"]) == (direct.value.mean, direct.raw_value)
    assert result["interval"] == list(direct.value.interval)
    assert result["errors"]["value"] == pytest.approx(abs(result["value"] - truth) / truth)
    assert torch.equal(dk.load("run/solution.pt").z(0.0, torch.zeros(4)), direct.z(0.0, torch.zeros(4)))
    for text in (
        str(direct.value),
        str(direct.driverless_value),
        f"{truth:.8g}",
        "error of z",
        "accuracy of u",
        "MLflow UI",
    ):
        assert text in ran.out
    assert "training" in ran.err
    assert OmegaConf.load("run/config.yaml").pde.horizon == 1.0
    assert not Path("run/checkpoints").exists()

    (run,) = deepkac.runs()
    client, run_id = deepkac.client(), run.info.run_id
    assert (run.info.status, run.info.run_name) == ("FINISHED", "hjb fixed_point pde.dim=4")
    assert {"pde": "hjb", "pde.dim": "4", "solver": "fixed_point"}.items() <= run.data.params.items()
    assert run.data.tags["version.torch"] == version("torch")
    assert (run.data.metrics["error/u"], run.data.metrics["seconds"]) == (
        result["errors"]["u"],
        result["seconds"],
    )
    assert run.data.metrics["accuracy/z"] == result["accuracy"]["z"] == direct.accuracy.z
    assert len(client.get_metric_history(run_id, "error/z")) >= 3
    files = {file.path for folder in (None, "figures") for file in client.list_artifacts(run_id, folder)}
    assert files >= {
        "config.yaml",
        "result.json",
        "solution.pt",
        "figures/paths.png",
        "figures/error_against_time.png",
    }

    for source in ("run", run_id):
        deepkac("repeat", source, "hydra.run.dir=again")
        assert deepkac.read("again")["value"] == result["value"]
    assert len(list(Path("again/earlier").glob("*/result.json"))) == 1
    assert [run.info.run_name for run in deepkac.runs()] == ["hjb fixed_point pde.dim=4"] * 3


def test_a_users_own_equation_is_scored_against_multilevel_picard(deepkac):
    words = "--config-dir", "conf", *TINY, "+pde.rate=0.2", "hydra.run.dir=run"
    ran = deepkac("pde=square", *words, "reference=multilevel_picard")
    result, truth = deepkac.read("run"), 3 * math.exp(-0.2)
    assert abs(result["value"] - truth) < 2.5 * (result["interval"][1] - result["value"])
    assert abs(result["reference"] - truth) < 6 * result["reference_stderr"]
    assert set(result["errors"]) == {"value", "raw_value"}
    assert "by multilevel Picard" in ran.out
    deepkac("pde=square", *words)
    assert "errors" not in deepkac.read("run")


def test_a_sweep_over_solvers_shares_metric_names_and_reports_on_demand(deepkac):
    Path("conf/solver").mkdir()
    Path("conf/solver/one.yaml").write_text("{_target_: deepkac.FixedPoint, steps: 3, paths: 64, fits: 4}")
    Path("conf/solver/two.yaml").write_text("{_target_: deepkac.DeepBSDE, steps: 20, dates: 4}")
    words = "pde=barenblatt", "pde.dim=2,4", "solver=one,two", "effort=quick", "hydra.sweep.dir=sweep"
    table = deepkac("-m", "-cd", "conf", *words).out
    parent, *children = deepkac.runs()
    for child in children:
        assert child.data.metrics.keys() >= {
            "value",
            "seconds",
            "error/value",
            "error/u",
            "error/z",
            "train/loss",
        }
    shutil.rmtree("sweep/report")
    assert deepkac("report", "sweep").out == table
    assert deepkac.runs()[0].info.end_time == parent.info.end_time
    assert len(list(Path("sweep/report").glob("error_against_*.png"))) == 2
    assert len(deepkac.client().list_artifacts(parent.info.run_id, "report")) == 5


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("pde=hbj", "Unknown pde 'hbj'"),
        ("pde.dmi=3", "Could not override 'pde.dmi'"),
        ("pde.horizon=0", "horizon must be a positive"),
        ("effort=fast", "Unknown effort 'fast'"),
        ("+solver.stpes=3", "Did you mean 'steps'?\nIts options are: steps, "),
        ("reference=exact", "Choose one of: multilevel_picard"),
        ("seed=-1", "seed must be a whole number"),
        ("trainer=gpu trainer.devices=200", "needs 200 GPU"),
        ("pde=square pde._target_=mine.column_terminal", "terminal"),
        ("pde=square pde._target_=yours.heat", "No module named 'yours'"),
        ("pde=square pde._target_=mine.not_an_equation", "must be a deepkac.PDE"),
        ("pde=square ~pde.dim", "missing 1 required positional argument: 'dim'"),
        ("pde=square ~pde._target_", "_target_ is missing"),
        ("pde=square pde.dim=${nowhere}", "'nowhere' not found"),
        ("pde=cir", "has the name of a built-in file"),
        ("hydra.run.dir=conf", "holds a config.yaml that no run wrote"),
    ],
)
def test_bad_input_gives_a_short_error_and_no_mlflow_run(deepkac, words, cause):
    shutil.copy("conf/pde/square.yaml", "conf/pde/cir.yaml")
    Path("conf/config.yaml").write_text("mine: 1")
    ran = deepkac("-cd", "conf", *words.split(), status=1)
    assert cause in ran.err
    assert "Traceback" not in ran.err
    assert not deepkac.runs()


@pytest.mark.parametrize("command", ["resume", "repeat", "report"])
def test_a_folder_that_is_no_run_is_named(deepkac, command):
    assert "conf has no " in deepkac(command, "conf", status=1).err


def test_help_and_config_errors_import_nothing_heavy(tmp_path):
    script = """
import contextlib, sys
from deepkac.pipeline.cli import main
for words in ["--help"], ["pde.dmi=3"], ["-m", "seed=0,1", "pde=hjb,hbj"]:
    with contextlib.suppress(SystemExit):
        main(words)
assert not {"torch", "mlflow", "numpy"} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "deepkac resume FOLDER" in done.stdout
    assert "hjb" in done.stdout


def test_a_repeat_can_replace_a_choice(deepkac):
    deepkac("-cd", "conf", "pde=square", *TINY, "hydra.run.dir=run", "tracking.enabled=false")
    words = "solver=multilevel_picard", "solver.replicates=8", "+pde=hjb", "pde.dim=2", "hydra.run.dir=again"
    deepkac("repeat", "run", *words)
    cfg = OmegaConf.load("again/config.yaml")
    assert deepkac.read("again", "run.json")["name"] == "hjb multilevel_picard"
    assert (cfg.pde._target_, "fits" in cfg.solver) == ("deepkac.pde.catalogue.hjb", False)
