"""What is logged for MLflow's interface. scripts/check_ui.py looks at the result in a browser."""

import json
import shlex
import subprocess
import textwrap
from pathlib import Path

import pytest
from omegaconf import OmegaConf

import deepkac as dk
from deepkac.core.errors import NumericalError
from deepkac.pde import catalogue
from deepkac.pipeline.folder import FAILED, KILLED, RunFolder, RunRecord, read_config
from deepkac.pipeline.provenance import provenance
from deepkac.pipeline.tracking import run_page, views
from deepkac.pipeline.tracking.store import Store
from deepkac.pipeline.tracking.tracker import Tracker

TINY = "pde.dim=2", "effort=quick", "solver.steps=2", "solver.paths=32"


def view(deepkac, name):
    return json.loads(deepkac.client().get_experiment_by_name("deepkac").tags[f"{views.VIEW_TAG}-{name}"])


def tracked(path, status, error):
    cfg = {"tracking": {"enabled": True, "uri": None, "experiment": "deepkac"}, "task": {}, "pde": {"dim": 7}}
    folder = RunFolder.create(path, RunRecord(name="hjb", status=status, error=error), OmegaConf.create(cfg))
    Tracker(folder).finish()
    return folder


def test_a_run_records_what_its_solver_chose_and_leaves_the_choice_to_it_again(deepkac):
    deepkac(*TINY, "hydra.run.dir=run")
    (run,), cfg = deepkac.runs(), OmegaConf.load("run/config.yaml")
    used = {"optimizer.name": "soap", "optimizer.learning_rate": 0.01, "network.name": "structured"}
    for key, value in (used | {"network.width": 32, "solver.steps": 2}).items():
        assert (run.data.params[key], OmegaConf.select(cfg, key)) == (str(value), value)
    assert (run.data.params["optimizer"], run.data.params["network"]) == ("soap", "structured")
    assert min(name.rpartition("/")[0] for name in run.data.metrics if "/" in name) == "Errors"
    assert run.data.metrics["Errors/u"] == run.data.metrics["error/u"]
    assert len(deepkac.client().get_run(run.info.run_id).outputs.model_outputs) == 1  # for the breadcrumb
    assert views.page(run.info.experiment_id, "runs") in run.data.tags["mlflow.note.content"]

    deepkac("repeat", run.info.run_id, "effort=default", "tracking.enabled=false", "hydra.run.dir=again")
    assert OmegaConf.load("again/config.yaml").optimizer.learning_rate == 6e-3
    cfg.network.width = 8  # by hand
    OmegaConf.save(cfg, "run/config.yaml")
    given = read_config(Path("run/config.yaml"))
    assert (given.network.width, given.network.depth, given.solver.steps) == (8, None, 2)


def test_the_rate_is_that_of_the_attempt_that_gave_the_answer(deepkac, monkeypatch):
    prepare = dk.FixedPoint.prepare

    def only_with_caution(solver, job):
        if not job.cautious:
            raise NumericalError("Diverged.")
        prepare(solver, job)

    monkeypatch.setattr(dk.FixedPoint, "prepare", only_with_caution)
    deepkac(*TINY, "optimizer.learning_rate=0.004", "hydra.run.dir=run")
    assert deepkac.runs()[0].data.params["optimizer.learning_rate"] == "0.002"
    assert OmegaConf.load("run/config.yaml").optimizer.learning_rate == 0.002
    assert read_config(Path("run/config.yaml")).optimizer.learning_rate == 0.004


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("DeepBSDE", {"steps": 2, "dates": 2}),
        ("Backward", {"steps_per_date": 1, "dates": 2}),
        ("RandomTimeFixedPoint", {"rounds": 1, "final_samples": 16}),
        ("MultilevelPicard", {"levels": 3, "replicates": 8}),
    ],
)
def test_the_settings_that_a_solver_reports_give_the_same_answer(kind, options):
    def solve(**settings):
        return dk.solve(catalogue.hjb(dim=2), solver=getattr(dk, kind)(**settings), effort="quick")

    first = solve(**options)
    used, parts = first.answer.made_with, {"network": dk.Network, "optimizer": dk.Optimizer}
    assert (used.keys() == {"solver"}) == (kind == "MultilevelPicard")
    assert all(value is not None for group in used.values() for value in group.values())
    again = solve(
        **used["solver"], **{name: parts[name](**used[name]) for name in parts.keys() & used.keys()}
    )
    assert again.raw_value == first.raw_value


def test_a_stopped_run_says_how_to_continue_and_is_unlike_a_failed_one(deepkac):
    folder = tracked(Path("it's a long name " * 12).resolve(), KILLED, "Stopped by SIGTERM.")
    tracked(Path("failed"), FAILED, "<b>Training</b> diverged. " * 40 + "/" * 300)
    stopped, failed = deepkac.runs()
    assert [run.info.run_name for run in (stopped, failed)] == [
        "[stopped] hjb pde.dim=7",
        "[failed] hjb pde.dim=7",
    ]
    command = textwrap.dedent(stopped.data.tags["mlflow.note.content"].split("\n\n")[1])
    assert shlex.split(command.replace("\\\n", ""))[-2:] == ["resume", folder.path.name]
    for run in (stopped, failed):
        lines = run.data.tags["mlflow.note.content"].splitlines()
        assert max(len(line) for line in lines if line.startswith("    ")) <= 4 + run_page.WIDTH
    assert all(line.startswith("    ") for line in lines[:-2])  # code, and so text


def test_a_sweep_has_parameters_and_says_how_to_continue(deepkac):
    deepkac.toy("-m", "seed=0,1", "steps=4", "tracking.experiment=deepkac", "hydra.sweep.dir=sweep")
    parameters = deepkac.runs()[0].data.params
    assert {"seed": "0,1", "steps": "4", "trainer": "cpu"}.items() <= parameters.items()
    assert not [key for key in parameters if key.startswith(("hydra", "tracking"))]
    sweep = RunFolder.open(Path("sweep"))
    sweep.record.status = KILLED
    assert "resume sweep\n" in run_page.description(sweep, "1").replace("\\\n    ", "")


def test_changes_to_the_tree_are_in_a_tag_that_mlflow_shows(tmp_path):
    (tmp_path / "file").write_text("one")
    for words in ("init -q", "add file", "-c user.name=a -c user.email=a@example.invalid commit -qm one"):
        subprocess.run(["git", *words.split()], cwd=tmp_path, check=True)
    (tmp_path / "file").write_text("two")
    assert provenance(tmp_path)["git"].endswith(" with uncommitted changes")


def test_the_views_show_fits_exponents_and_the_jobs_of_sweeps(deepkac):
    deepkac("task=estimate", "sde=linear", "hydra.run.dir=run")
    metrics, (low, high) = (
        deepkac.runs()[0].data.metrics,
        deepkac.read("run")["parameters"]["sigma"]["interval"],
    )
    assert (metrics["lower/sigma"], metrics["upper/sigma"]) == (low, high)
    for table in (view(deepkac, "runs"), view(deepkac, "fits")):
        columns = [column for column in table["selectedColumns"] if column.startswith("metrics.")]
        assert {f"metrics.`{kind}/sigma`" for kind in ("estimate", "lower", "upper", "error")} <= set(columns)
        assert set(columns) <= set(table["columnOrder"])
        assert min(table["columnWidths"][column] for column in columns) >= 180
    assert view(deepkac, "curves")["orderByKey"] != "attributes.start_time"


def test_an_older_experiment_gets_the_views_and_keeps_the_users_own(deepkac):
    own = {"mlflow.sharedViewState.mine": "{}", f"{views.VIEW_TAG}-curves": '{"name":"saved over"}'}
    client = deepkac.client()
    experiment = client.create_experiment("deepkac", tags=own | {views.VIEW_TAG: "{}"})
    run_id = client.create_run(experiment).info.run_id
    for _ in range(2):
        assert Store().ask("update_views") == [[experiment, "deepkac", ["runs", "curves"]]]
    assert len(client.get_run(run_id).outputs.model_outputs) == 1
    assert own.items() <= client.get_experiment(experiment).tags.items()
    assert "metrics.`error/u`" in view(deepkac, "runs")["selectedColumns"]
