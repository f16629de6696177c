"""What a release wrote must open whole. `write.py` made each folder; never rewrite one."""

import csv
import json
import runpy
import shutil
import warnings
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch

import deepkac as dk
from deepkac.particles.catalogue import ckls

V1 = Path(__file__).with_name("v1")
EXPECTED = json.loads((V1 / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("error:.*warm start")  # a seed still gives the same first weights
OWN = runpy.run_path(str(Path(__file__).with_name("equations.py")))["OWN"]


@pytest.fixture
def stored(deepkac):
    """Copies a folder into the working directory."""
    return lambda name: Path(shutil.copytree(V1 / name, name))


def as_json(estimate):
    return json.loads(json.dumps(asdict(estimate)))


@pytest.mark.parametrize("name", EXPECTED["solutions"])
def test_a_solution_gives_what_it_gave(name, tmp_path):
    known, first = EXPECTED["solutions"][name], dk.load(V1 / "solutions" / f"{name}.pt", OWN.get(name))
    first.save(tmp_path / "again.pt")
    for solution in (first, dk.load(tmp_path / "again.pt", OWN.get(name))):
        for key in ("value", "driverless_value"):
            assert as_json(getattr(solution, key)) == known[key]
        for key in ("raw_value", "seconds", "diagnostics", "gives"):
            assert getattr(solution, key) == known[key]
        assert solution.accuracy == first.accuracy
        assert (solution.accuracy is None) == (solution.gives == "one point")
        assert solution.covers(0.5, [[0.3, -0.2], [30.0, 0.0]]).tolist() == [True, False]
        for key in known.keys() & {"u", "z"}:
            assert getattr(solution, key)(0.5, [0.3, -0.2]).tolist() == pytest.approx(known[key], rel=1e-4)


@pytest.mark.parametrize("region", [None, dk.Box(low=-3, high=3), dk.Box(low=-0.5, high=1.5)])
def test_a_solution_knows_its_region(region):
    with pytest.raises(dk.InputError, match="its region differs"):
        dk.load(V1 / "solutions" / "region_float64.pt", replace(OWN["region_float64"], region=region))


@pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])
@pytest.mark.parametrize("name", EXPECTED["trajectories"])
def test_trajectories_are_whole(name, suffix):
    known, paths = EXPECTED["trajectories"][name], dk.read_paths(V1 / "trajectories" / f"{name}.{suffix}")
    assert paths.times.tolist() == pytest.approx(known["times"])
    torch.testing.assert_close(paths.values.float(), torch.tensor(known["values"]), equal_nan=True)
    assert paths.names == known["names"]
    if name == "dated":
        assert (list(paths.units), paths.time_unit) == (["=a", "b"], "week")
        assert str(paths.dates[-1]).startswith("2020-02-02")
    else:
        assert (paths.scheme.name, paths.scheme.step) == ("euler", 0.25)
        assert list(paths.records) == ["mean"] * (suffix == "npz")


@pytest.mark.parametrize(("name", "key"), [("solved", "value"), ("estimated", "aic"), ("simulated", "mean")])
def test_a_finished_run_is_kept_and_repeats(deepkac, stored, name, key):
    folder = stored(name)
    assert deepkac.read(folder, "run.json")["summary"] in deepkac("resume", folder).out
    assert (folder / "result.json").read_bytes() == (V1 / name / "result.json").read_bytes()
    deepkac("repeat", folder, "hydra.run.dir=again")
    first, again = deepkac.read(folder), deepkac.read("again")
    if name == "solved":  # the error bar has changed since, and this network is poor
        assert again["raw_value"] == pytest.approx(first["raw_value"], rel=1e-2)
        assert first["interval"][0] < again[key] < first["interval"][1]
    else:
        assert again[key] == pytest.approx(first[key], rel=1e-2)


def test_a_stopped_run_continues_from_its_checkpoint(deepkac, stored):
    folder = stored("stopped")
    assert "5/40" in deepkac("resume", folder).err
    low, high = EXPECTED["stopped"]["interval"]
    assert low < deepkac.read(folder)["value"] < high


def test_a_stopped_fit_continues_from_its_checkpoint(stored):
    folder = stored("stopped_fit")
    runtime = dk.Runtime(checkpoints=dk.Checkpoints(folder))
    fit = dk.fit(ckls(), dk.read_paths(folder / "paths.npz"), runtime=runtime)
    assert {name: e.mean for name, e in fit.parameters.items()} == pytest.approx(EXPECTED["stopped_fit"])


def test_a_sweep_is_reported_again(deepkac, stored):
    folder = stored("sweep")
    shutil.rmtree(folder / "report")
    deepkac("report", folder)
    old, new = (
        next(csv.DictReader((root / "report/table.csv").read_text().splitlines()))
        for root in (V1 / "sweep", folder)
    )
    assert old.items() <= new.items()


def test_a_stopped_sweep_finishes(deepkac, stored):
    folder = stored("stopped_sweep")
    assert "4/40" in deepkac("resume", folder).err
    assert [deepkac.read(folder / job, "run.json")["status"] for job in ("", "0", "1")] == ["FINISHED"] * 3


def test_a_run_says_that_it_was_a_warm_start(deepkac, stored):
    warnings.simplefilter("always")
    config = stored("stopped") / "config.yaml"
    config.write_text(config.read_text().replace("steps: 40", "steps: 8"))
    ran = deepkac("resume", "stopped")
    assert all("warm start" in said for said in (ran.err, deepkac.read("stopped", "run.json")["summary"]))
