import inspect
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

import deepkac as dk
from deepkac.particles import catalogue
from deepkac.pipeline.figures.particles import profile_curve

SMALL = ["particles=40", "steps=20", "substeps=2", "horizon=2"]


@pytest.mark.parametrize("name", catalogue.MODELS)
def test_each_config_lists_the_keywords_of_its_model(name):
    keys = set(OmegaConf.load(Path(__file__).parents[2] / "conf" / "sde" / f"{name}.yaml")) - {"_target_"}
    keywords = set(inspect.signature(catalogue.MODELS[name]).parameters)
    if "as_in_linear" in keywords:
        keywords ^= {"as_in_linear", *inspect.signature(catalogue.linear).parameters}
    assert keys == keywords


def test_estimate_reads_what_simulate_writes(deepkac):
    deepkac("task=simulate", "sde=cucker_smale", "format=csv", *SMALL, "hydra.run.dir=made")
    deepkac(
        "task=estimate", "sde=cucker_smale", "data.path=made/paths.csv", "fixed=[gamma]", "hydra.run.dir=read"
    )
    deepkac("task=estimate", "sde=cucker_smale", *SMALL, "fixed=[gamma]", "hydra.run.dir=both")
    read, both = deepkac.read("read"), deepkac.read("both")
    assert set(read["parameters"]) == {"coupling", "sigma"}
    assert read["parameters"]["sigma"]["interval"] == pytest.approx(
        both["parameters"]["sigma"]["interval"], rel=1e-5
    )
    assert "errors" not in read
    error = abs(both["parameters"]["sigma"]["estimate"] - 0.5)
    assert deepkac.runs()[-1].data.metrics["error/sigma"] == pytest.approx(error)
    assert {path.stem for path in (deepkac.path / "read/figures").iterdir()} == {
        "paths",
        "law",
        "profile",
        "residuals",
    }


def test_an_unidentified_parameter_is_reported_with_null_errors(deepkac):
    (deepkac.path / "one.csv").write_text("Rate\n" + "\n".join(f"{np.sin(i * i):.4f}" for i in range(40)))
    ran = deepkac(
        "task=estimate",
        "estimator=euler",
        "data.path=one.csv",
        "data.columns=[rate]",
        "data.dt=0.1",
        "hydra.run.dir=a",
    )
    assert "cannot determine or separate theta, beta" in ran.out
    assert deepkac.read("a")["parameters"]["beta"]["stderr"] is None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fixed=[gamma]"], "no parameter 'gamma'"),
        (["data.dt=1"], "data.path"),
        (["data.path=absent.csv"], "absent.csv"),
        (["sde.sigma=-1"], "sigma"),
        (["particles=0"], "particles"),
    ],
)
def test_bad_options_fail_with_a_message(deepkac, words, message):
    err = deepkac("task=estimate", *words, status=1).err
    assert message in err
    assert "Traceback" not in err


def assert_within_spread(printed, mean, spread):
    """The paper shows one run. The spread is itself estimated from 16, hence five of it, not four."""
    assert (np.abs(np.subtract(printed, mean)) < 5 * np.array(spread) + 5e-5).all()


def test_table_1(deepkac):
    deepkac("experiment=liu_qiao_table1", "hydra.run.dir=a")
    table = deepkac.read("a")
    assert_within_spread(table["printed"], table["reconstructed"], table["spread_of_one_run"])
    scaled = np.array(table["coupled_error"])[:3, -1] * table["particles"][:3]
    assert scaled.mean() == pytest.approx(0.35, rel=4.5 / 48**0.5)


def test_table_2(deepkac):
    deepkac("experiment=liu_qiao_table2", "hydra.run.dir=a")
    table = deepkac.read("a")
    assert_within_spread(table["printed"], table["single_path"], table["single_path_spread"])
    assert_within_spread(-0.5, table["pooled"], np.array(table["pooled_spread"]) / 4)


def test_the_figures_of_the_paper(deepkac):
    deepkac("experiment=liu_qiao_figures", "hydra.run.dir=a")
    assert sorted(path.name for path in (deepkac.path / "a/figures").iterdir()) == [
        "figure1.png",
        "figure2.png",
    ]
    assert len(deepkac.read("a")["figure2"]["particle"]) == 257


def test_a_large_fit_draws_its_profile_from_three_points_and_loses_nothing():
    model = catalogue.linear()
    fit = dk.fit(model, dk.simulate(model, particles=20_000, steps=50, horizon=2.0))
    values, heights, stride = profile_curve(fit, "sigma")
    assert len(values[::stride]) == 3
    grid, exact = fit.profile("sigma")
    assert values[::5] == pytest.approx(grid)
    assert heights[::5] == pytest.approx(exact, abs=0.01 * np.ptp(exact))
