"""What every solver must do."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from deepkac.core.training.checkpoints import Checkpoints
from deepkac.core.training.stepped import Runtime
from deepkac.core.training.trainer import Callback
from deepkac.pde.accuracy import Scorer
from deepkac.pde.answer import Answer
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.reference import Benchmark
from deepkac.pde.solution.result import Solution, load
from deepkac.pde.solve import solve
from deepkac.pde.solvers.base import Solver
from deepkac.pde.solvers.job import Job
from deepkac.testing.equations import EQUATIONS
from deepkac.testing.verdict import require

_SIMPLEST = EQUATIONS["one geometric dimension"]


def check_solver(solver: Solver) -> None:
    """Try all of `SOLVER_CONTRACTS` on a solver, at quick effort and in at most three dimensions.

    It trains about eight times, so give it few steps.

    Raises:
        AssertionError: It says which contract is broken, and how.
    """
    for name, contract in SOLVER_CONTRACTS.items():
        try:
            contract(solver)
        except AssertionError as error:
            raise AssertionError(f"{type(solver).__name__} breaks the contract '{name}': {error}") from None


def solves(pde: Benchmark, solver: Solver) -> Solution:
    """It learns most of what f does, its interval and stated accuracy are true, and its file opens."""
    solution, scorer = solve(pde, solver=solver, effort="quick"), Scorer(pde)
    value, errors, truth = solution.value, scorer.errors(solution.answer, solution.value), scorer.value
    assert truth is not None
    allowed = 0.4 * abs(solution.driverless_value.mean - truth.mean)
    require(
        abs(solution.raw_value - truth.mean) < allowed,
        f"its own value is {solution.raw_value:.5g} for {truth.mean:.5g}; with f = 0 it would be "
        f"{solution.driverless_value.mean:.5g}.",
    )
    is_true = abs(value.mean - truth.mean) < 2.5 * value.half_width  # five standard errors
    require(is_true and 1.95 * value.stderr < value.half_width < allowed, f"it gives {value} for {truth}.")
    for name, most in {"u": 0.1, "z": 0.35}.items() if solution.accuracy else ():
        stated, error = getattr(solution.accuracy, name), errors[name]
        require(error < most, f"the relative error of its {name} is {error:.2g}.")
        require(
            1 / 3 < stated / error < 3, f"the error of {name} is {error:.2g}, and stated as {stated:.2g}."
        )
    with TemporaryDirectory() as folder:
        solution.save(path := Path(folder, "solution.pt"))
        loaded = load(path, pde, solver=solver)
    require(
        scorer.errors(loaded.answer, loaded.value) == errors, "its saved solution opens with other values."
    )
    return solution


def follows_its_seed(solver: Solver) -> None:
    before = torch.get_rng_state()
    first, again, other = (trained(_SIMPLEST, solver, seed) for seed in (0, 0, 1))
    require(torch.equal(before, torch.get_rng_state()), "it draws from torch's global generator.")
    require(_same(first, again), "one seed gives two results. Draw from `noise`, or with torch.")
    require(not _same(first, other), "two seeds give the same result.")


def resumes(solver: Solver) -> None:
    """A run that is watched, broken off and resumed gives the same bits."""
    with TemporaryDirectory() as folder:

        def run(stop_at: int | None) -> Answer:
            watched = Runtime(callbacks=[_Watcher(stop_at)], checkpoints=Checkpoints(folder, seconds=1e-9))
            return trained(_SIMPLEST, solver, runtime=watched)

        with suppress(_BrokenOffError):
            run(stop_at=2)
        resumed = run(stop_at=None)
    require(
        _same(resumed, trained(_SIMPLEST, solver)),
        "a resumed run ends elsewhere. Keep what carries over between steps in parameters or buffers.",
    )


SOLVER_CONTRACTS: dict[str, Callable[[Solver], object]] = {
    **{f"solves: {name}": partial(solves, pde) for name, pde in EQUATIONS.items()},
    "follows its seed": follows_its_seed,
    "resumes": resumes,
}
"""Each contract by its name, as a function of the solver. Use it to parametrize a test."""


def trained(pde: Benchmark, solver: Solver, seed: int = 0, runtime: Runtime | None = None) -> Answer:
    equation = Equation(pde)
    return copy.deepcopy(solver).run(
        Job(equation, run_pilot(equation, seed), "quick", seed, runtime or Runtime())
    )


def _same(first: Answer, second: Answer) -> bool:
    scorer = Scorer(_SIMPLEST, points=64)
    return scorer.errors(first) == scorer.errors(second)


class _BrokenOffError(Exception):
    pass


class _Watcher(Callback):
    """Scores the answer during training, as the pipeline does, and may then break off."""

    def __init__(self, stop_at: int | None) -> None:
        self.scorer, self.stop_at = Scorer(_SIMPLEST, points=64), stop_at

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int) -> None:
        self.scorer.errors(module.answer())
        if batch_idx == self.stop_at:
            raise _BrokenOffError
