import csv

import pytest
from omegaconf import OmegaConf

from deepkac.pipeline.folder import FAILED, FINISHED, RunFolder, RunRecord
from deepkac.pipeline.sweep.report import write_report
from deepkac.pipeline.tracking.run_page import WIDTH


def job(tmp_path, labels, error, *, dim=10, status=FINISHED):
    metrics = {"value": 4.5 + error, "error/u": error, "seconds": 2.0}
    record = RunRecord(name="", status=status, labels=labels, metrics=metrics, details={"dim": dim})
    history = [{"step": step, "seconds": step / 2, "error/u": error * 4 / step} for step in (1, 2, 3)]
    return RunFolder(tmp_path, record, OmegaConf.create(), history)


def test_the_table_pools_seeds_and_leaves_out_unfinished_jobs(tmp_path):
    jobs = [
        job(tmp_path, {"pde.dim": str(dim), "seed": str(seed)}, dim * error, dim=dim)
        for dim in (10, 100)
        for seed, error in enumerate([1e-5, 2e-5, 3e-5])
    ]
    jobs.append(job(tmp_path, {"pde.dim": "100", "seed": "3"}, 9.0, dim=100, status=FAILED))
    table = write_report(jobs, tmp_path)
    assert " ".join(table.splitlines()[1].split()) == "10 3 4.50020 (sd 0.00010) 2.0e-04 (sd 1e-04) 2"
    assert "3 of 4" in table.splitlines()[2]
    _, large = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert float(large["error/u mean"]) == pytest.approx(2e-3)
    assert float(large["error/u std"]) == pytest.approx(1e-3)
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "error_against_time.png",
        "error_against_dimension.png",
    }


def test_the_table_names_its_spread_and_counts_the_intervals_that_held(tmp_path):
    solves = [
        job(tmp_path, {"task": "solve", "seed": str(n)}, error) for n, error in enumerate([0.1, 0.3, 0.6])
    ]
    for solve in solves:
        solve.record.metrics["half_width"] = 0.2
        solve.record.details |= {"reference": 4.5, "reference_stderr": 0.0}
    solves[1].record.details |= {"lower": 4.49, "upper": 4.89}  # an interval need not be symmetric
    fits = [job(tmp_path, {"task": "estimate", "seed": str(seed)}, 0.0) for seed in range(2)]
    for seed, fit in enumerate(fits):
        fit.record.metrics = {"estimate/a": 1.0 + seed, "log_likelihood": 4372.0 + 300 * seed}
        fit.record.details = {"covered/a": float(seed)}
    table = write_report(solves + fits, tmp_path)
    for text in (table, (tmp_path / "table.md").read_text(), (tmp_path / "table.tex").read_text()):
        for part in (
            "2 of 3",
            "1 of 2",
            "estimate/a held",
            "4520 (sd 210)",
            "standard deviation between seeds",
        ):
            assert part in text
        assert "±" not in text
    assert max(map(len, table.splitlines())) <= WIDTH
    first, second = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert (first["value held"], first["value checked"], second["estimate/a held"]) == ("2", "3", "1")


def test_labels_stay_text_in_every_format(tmp_path):
    labels = ["=1+1", "-0.5", r"a|b_c&$\frac$<i>"]
    write_report([job(tmp_path, {"note": label}, 0.1) for label in labels], tmp_path)
    cells = [row["note"] for row in csv.DictReader((tmp_path / "table.csv").read_text().splitlines())]
    assert cells == ["'=1+1", *labels[1:]]
    assert r"| a\|b_c\&\$\\frac\$\<i\> |" in (tmp_path / "table.md").read_text()
    latex = r"a\textbar{}b\_c\&\$\textbackslash{}frac\$\textless{}i\textgreater{} &"
    assert latex in (tmp_path / "table.tex").read_text()
