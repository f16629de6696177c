import csv
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from joblib.externals.loky import get_reusable_executor

from deepkac.pipeline.devices import free_slot


@pytest.fixture
def new_workers():
    """joblib keeps its workers, which would stay in this test's directory."""
    yield
    get_reusable_executor(reuse=True).shutdown()


def parent_and_children(deepkac):
    parent, *children = deepkac.runs()
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {parent.info.run_id}
    return parent, {child.info.run_name.removeprefix("[failed] "): child for child in children}


def test_a_failed_job_is_recorded_and_does_not_cost_the_others(deepkac):
    words = "-m", "fails=true,false", "seed=0,1", "hydra.sweep.dir=sweep", "hydra.sweeper.max_batch_size=1"
    ran = deepkac.toy(*words, status=1)
    parent, children = parent_and_children(deepkac)
    assert {name: child.info.status for name, child in children.items()} == {
        "fails=True seed=0": "FAILED",
        "fails=True seed=1": "FAILED",
        "fails=False seed=0": "FINISHED",
        "fails=False seed=1": "FINISHED",
    }
    assert parent.info.status == "FAILED"
    colours = [children[name].data.tags["mlflow.runColor"] for name in sorted(children)]
    assert colours[0] == colours[1] != colours[2] == colours[3]
    assert "The toy diverged." in children["fails=True seed=0"].data.tags["mlflow.note.content"]
    assert "0 of 2" in ran.out
    assert "Traceback" not in ran.err

    means = torch.tensor([deepkac.read(f"sweep/{job}")["mean"] for job in (2, 3)], dtype=torch.float64)
    failed, finished = csv.DictReader(Path("sweep/report/table.csv").read_text().splitlines())
    assert (failed["finished"], failed["mean mean"]) == ("0", "")
    assert float(finished["mean mean"]) == pytest.approx(means.mean())
    assert float(finished["mean std"]) == pytest.approx(means.std())
    attached = {file.path for file in deepkac.client().list_artifacts(parent.info.run_id, "report")}
    assert attached == {"report/table.csv", "report/table.md", "report/table.tex"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["steps=3,-1"], "steps must be a whole number"),
        (["seed=0,1", "stpes=3"], "Could not override 'stpes'"),
        (["seed=0,one"], "seed must be a whole number"),
        (["trainer=cpu,cpus"], "Could not find 'trainer/cpus'"),
        (["seed=0,1", "+trainer.treads=2"], "Wrong options"),
        (["trainer=cpu,gpu", "trainer.devices=200"], "needs 200 GPU"),
    ],
)
def test_a_bad_job_stops_the_sweep_before_any_has_trained(deepkac, words, cause):
    ran = deepkac.toy("-m", *words, status=1)
    assert cause in ran.err
    assert "Traceback" not in ran.err
    assert not Path("started-0").exists()
    assert not deepkac.runs()


def test_a_sweeper_is_given_each_jobs_objective(deepkac):
    callback = "+hydra.callbacks.returned._target_=toy.Returned"
    deepkac.toy("-m", "fails=false,true", "hydra.sweep.dir=sweep", callback, status=1)
    assert Path("returned").read_text().split() == [str(deepkac.read("sweep/0")["mean"]), "inf"]


@pytest.mark.usefixtures("new_workers")
def test_four_parallel_jobs_on_a_new_store_lose_nothing(deepkac):
    Path("mlflow.db").unlink()
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=4"
    deepkac.toy("-m", "seed=range(4)", "together=4", "hydra.sweep.dir=sweep", *launcher)
    parent, children = parent_and_children(deepkac)
    assert parent.info.status == "FINISHED"
    results = [deepkac.read(f"sweep/{seed}") for seed in range(4)]
    assert len({result["pid"] for result in results}) == 4
    assert {result["threads"] for result in results} == {max(1, torch.get_num_threads() // 4)}
    for seed, result in enumerate(results):
        run = children[f"seed={seed}"]
        assert (run.info.status, run.data.metrics["mean"]) == ("FINISHED", result["mean"])
        assert len(deepkac.client().get_metric_history(run.info.run_id, "train/total")) == 10


@pytest.mark.parametrize("word", ["trainer=cpu_ddp", "hydra/launcher=submitit_local"])
def test_jobs_with_processes_of_their_own_have_one_folder_and_one_run_each(deepkac, word):
    deepkac.toy("seed=0,1", word, "-m")
    parent, children = parent_and_children(deepkac)
    assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * 3
    (sweep,) = Path("multirun").glob("*/*")
    assert sorted(path.parent for path in Path().rglob(".hydra")) == [sweep / "0", sweep / "1"]
    for seed in (0, 1):
        assert children[f"seed={seed}"].data.metrics["mean"] == deepkac.read(sweep / str(seed))["mean"]


@pytest.mark.usefixtures("new_workers")
def test_ctrl_c_stops_a_parallel_sweep_and_resume_finishes_it(deepkac):
    deepkac.toy("-m", "seed=0,1,2", "steps=400", "hydra.sweep.dir=whole", "tracking.enabled=false")
    for path in Path().glob("started-*"):
        path.unlink()
    Path("slow").touch()
    words = "-cd", "conf", "task=toy", "-m", "seed=0,1,2", "steps=400", "together=2", "hydra.sweep.dir=sweep"
    process = deepkac.start(*words, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    deepkac.wait_for("started-0", process)
    deepkac.wait_for("started-1", process)
    os.killpg(process.pid, signal.SIGINT)
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 130, output
    assert "-m deepkac resume sweep" in output
    assert [run.info.status for run in deepkac.runs()] == ["KILLED"] * 3
    assert len(list(Path("sweep").glob("*/checkpoints/*.pt"))) == 2

    Path("slow").unlink()
    deepkac("resume", "sweep")
    assert [run.info.status for run in deepkac.runs()] == ["FINISHED"] * 4
    for job in range(3):
        assert deepkac.read(f"sweep/{job}")["mean"] == deepkac.read(f"whole/{job}")["mean"]


def test_jobs_that_run_together_hold_different_slots(tmp_path):
    with free_slot(tmp_path) as first:
        with free_slot(tmp_path) as second:
            pass
        with free_slot(tmp_path) as third:
            assert (first, second, third) == (0, 1, 1)


@pytest.mark.parametrize(("task", "metric"), [("simulate", "seconds"), ("estimate", "error/theta")])
def test_the_particle_tasks_sweep_too(deepkac, task, metric):
    ran = deepkac("-m", f"task={task}", "sde=linear", "particles=20", "steps=20", "seed=0,1")
    _, children = parent_and_children(deepkac)
    assert all(metric in child.data.metrics for child in children.values())
    assert (len(children), metric in ran.out) == (2, True)


def test_a_sweep_does_not_resume_with_another_config_or_equation(deepkac, monkeypatch):
    words = "-m -cd conf pde=square solver=multilevel_picard solver.replicates=8 effort=quick seed=0,1"
    deepkac(*words.split(), "hydra.sweep.dir=sweep", "tracking.enabled=false")
    shutil.rmtree("sweep/1")
    file = Path("conf/pde/square.yaml")
    text = file.read_text()
    file.write_text(f"{text}rate: 0.2\n")
    assert "pde.rate has changed" in deepkac("resume", "sweep", status=1).err
    file.write_text(text)
    with monkeypatch.context() as edit:
        edit.setattr("mine.discounted_square.__defaults__", (0.11,))
        assert "problem has changed" in deepkac("resume", "sweep", status=1).err
    assert not Path("sweep/1").exists()

    deepkac("resume", "sweep")
    file.write_text(f"{text}rate: 0.2\n")  # finished work can be sent whatever has changed
    deepkac("resume", "sweep", "tracking.enabled=true", "tracking.uri=sqlite:///mlflow.db")
    parent, children = parent_and_children(deepkac)
    assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * 3
