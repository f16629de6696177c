"""The config groups say nothing that Python does not, and leave out nothing that it offers."""

import inspect
import runpy
from pathlib import Path
from pkgutil import resolve_name

import hydra
import pytest
from omegaconf import OmegaConf

from deepkac.pde import catalogue
from deepkac.pde.networks.settings import DESIGNS, VALUE_ONLY, VARIANTS
from deepkac.pde.solve import check
from deepkac.pde.solvers.options import SOLVERS
from deepkac.pipeline.cli.methods import METHODS, register_methods

ROOT = Path(__file__).parents[2]
CONF = ROOT / "conf"
PRESETS = runpy.run_path(str(ROOT / "scripts" / "presets.py"))
problem_and_solver, train_only = PRESETS["problem_and_solver"], PRESETS["train_only"]


def names(group):
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def test_every_name_has_a_config():
    assert names("pde") == sorted(catalogue.EQUATIONS)
    assert names("solver") == sorted(SOLVERS)
    assert names("network") == sorted([*DESIGNS, *VARIANTS, VALUE_ONLY, "structured", "default"])
    assert len(METHODS) == len(DESIGNS) + 2 * len(VARIANTS) + 3


@pytest.mark.parametrize(
    "file",
    [f"{group}/{name}" for group in ("pde", "solver") for name in names(group)]
    + ["network/default", "optimizer/default"],
)
def test_every_keyword_can_be_overridden_and_has_its_default_in_python(file):
    config = OmegaConf.to_container(OmegaConf.load(CONF / f"{file}.yaml"))
    keywords = inspect.signature(resolve_name(config.pop("_target_"))).parameters.keys()
    assert config == dict.fromkeys(keywords - {"network", "optimizer", "factory"})


@pytest.mark.parametrize("method", METHODS)
def test_each_method_is_the_pair_that_it_names(method):
    pde, solver = problem_and_solver("pde=oscillating_inverse", f"+method={method}")
    name, _, network = method.partition("-")
    assert type(solver).__name__ == SOLVERS[name].class_name
    assert not network or solver.network.name == network
    check(pde, solver=solver)


def test_the_comparison_sweeps_all_methods_over_seven_equations():
    register_methods()
    with hydra.initialize_config_dir(str(CONF), version_base=None):
        cfg = hydra.compose(
            "config", ["experiment=comparison", "method=backward-shared"], return_hydra_config=True
        )
    assert (cfg.solver._target_, cfg.network.name) == ("deepkac.Backward", "shared")
    assert len(set(cfg.hydra.sweeper.params.pde.split(",")) & catalogue.EQUATIONS.keys()) == 7
    assert cfg.hydra.sweeper.params.method == "glob(*)"


@pytest.mark.parametrize(
    ("suffix", "name", "dates"),
    [("", "hjb", 20), ("_default_risk", "default_risk", 40), ("_allen_cahn", "allen_cahn", 20)],
)
def test_the_original_settings(suffix, name, dates):
    pde, solver = problem_and_solver(f"experiment=deep_bsde_original{suffix}", "solver.steps=1")
    answer, _ = train_only(pde, solver)
    assert (pde.recipe["name"], pde.recipe["arguments"]["dtype"], solver.batch) == (name, "float64", 64)
    assert answer.settings == {
        "name": "per_step",
        "dates": dates,
        "width": 110,
        "depth": 2,
        "activation": "relu",
        "scaled": False,
    }
