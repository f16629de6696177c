"""The checks of a config that need no torch, and so answer seconds before that has been imported."""

from pathlib import Path

from omegaconf import DictConfig

from deepkac.core.checks import whole_number
from deepkac.core.errors import InputError, choose
from deepkac.particles.options import check_choices
from deepkac.pde.arguments import plain_argument
from deepkac.pde.effort import check_effort
from deepkac.pde.solvers.options import SOLVERS, checked_network, checked_options
from deepkac.pipeline.config import build, given_values
from deepkac.pipeline.tasks.simulation import Simulation

BASELINES = {"multilevel_picard": "multilevel Picard"}


def check_values(cfg: DictConfig) -> None:
    """A `_target_` of the user's own is left to check its options when it is built."""
    whole_number("seed", cfg.seed, least=0)
    build(cfg.trainer)
    if check := _TASKS.get(cfg.task.get("_target_")):
        check(cfg)


def _check_solve(cfg: DictConfig) -> None:
    check_effort(**given_values(cfg, "effort", "tolerance"))
    if cfg.reference is not None:
        choose("reference", cfg.reference, BASELINES)
    if _target(cfg.pde).startswith("deepkac.pde.catalogue."):
        for name, value in _options(cfg.pde).items():
            plain_argument(name, value)
    for name, listing in SOLVERS.items():
        if _target(cfg.solver) == f"deepkac.{listing.class_name}":
            options = {key: value for key, value in _options(cfg.solver).items() if key in listing.rules}
            checked_options(name, **options)
            checked_network(name, build(cfg.network), build(cfg.optimizer))


def _check_simulate(cfg: DictConfig) -> None:
    Simulation.of(cfg)
    choose("format", cfg.format, dict.fromkeys(["npz", "parquet", "csv"]))


def _check_estimate(cfg: DictConfig) -> None:
    Simulation.of(cfg)
    check_choices(**given_values(cfg, "errors", "history"))
    data = given_values(cfg.data)
    if data and "path" not in data:
        raise InputError(f"data.{next(iter(data))} describes a file, so give data.path too.")
    if data and not (path := Path(str(data["path"])).expanduser()).is_file():
        raise InputError(f"There is no file {path.absolute()}. Check data.path.")


def _target(node: object) -> str:
    return str(node.get("_target_")) if isinstance(node, DictConfig) else ""


def _options(node: DictConfig) -> dict[str, object]:
    return {key: value for key, value in given_values(node).items() if not key.startswith("_")}


_TASKS = {
    "deepkac.pipeline.SolveTask": _check_solve,
    "deepkac.pipeline.SimulateTask": _check_simulate,
    "deepkac.pipeline.EstimateTask": _check_estimate,
}
