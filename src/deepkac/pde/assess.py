"""`assess`: the error bar and the stated accuracy, for an approximation from anywhere."""

import copy
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from deepkac.core.errors import InputError, NumericalError
from deepkac.core.precision import full_precision
from deepkac.core.training.clock import Clock
from deepkac.pde.answer import Answer, FunctionAnswer, SmoothAnswer
from deepkac.pde.appraisal.accuracy import Accuracy
from deepkac.pde.given import Function, GivenFunction
from deepkac.pde.nesting import probing
from deepkac.pde.problem import PDE
from deepkac.pde.solution.result import Solution
from deepkac.pde.solve import solve
from deepkac.pde.solvers.base import Solver
from deepkac.pde.solvers.fixed_point import FixedPoint
from deepkac.pde.solvers.job import Job


def assess(
    pde: PDE,
    u: Function,
    *,
    effort: str = "default",
    tolerance: float | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> Solution:
    """Correct any approximation's value, give it a true interval, and state the approximation's errors.

    Nothing is assumed of `u`. One that is smooth and near the solution is judged by its residual in the PDE,
    with no training. Otherwise the default solver runs too, and `u` is measured against its function.

    Args:
        pde: The equation.
        u: A torch function or module from t (B,) and x (B, d) to (B,). A module is copied, and evaluated in
            its `eval` mode.
        effort: "quick", "default" or "thorough".
        tolerance: The largest half-width to accept, in the units of u.
        seed: It decides every random draw.
        device: By default, that of x0.

    Returns:
        A solution whose function is `u`. Its `raw_value` is u(0, x0), its `value` is the corrected one, and
            its `accuracy` states the errors of `u` and of its z.
    """
    if isinstance(u, type):
        raise InputError(f"u is a class. Call it to make one: {u.__name__}(…).")
    if not callable(u):
        raise InputError(f"In assess(pde, u), u must be a function u(t, x); got a {type(u).__name__}.")
    clock, method, direct = Clock(), _Assessment(u), None
    options: dict[str, Any] = {"effort": effort, "tolerance": tolerance, "seed": seed, "device": device}
    started = clock.now()
    with suppress(NumericalError):
        direct = solve(pde, solver=method, **options)
        if _is_near(direct) and isinstance(direct.answer, SmoothAnswer):
            return direct
    try:
        better = solve(pde, **options)
    except NumericalError:
        if direct is None:
            raise
        return direct
    answer, job = method.found
    return replace(
        better,
        answer=answer,
        raw_value=answer.raw_value(),
        accuracy=_distance(answer, better, job),
        seconds=clock.now() - started,
    )


def _is_near(solution: Solution) -> bool:
    """Whether one Newton step, and an accuracy that is reckoned to first order, are enough."""
    assert solution.accuracy is not None
    left_out = solution.diagnostics["linearisation"]
    return (
        left_out <= 0.01 * abs(solution.value.mean)
        and solution.accuracy.u < 0.1
        and solution.accuracy.z < 0.3
    )


class _Assessment(Solver):
    """Learns nothing. It keeps what it `found`, which a refusal would otherwise lose."""

    handles = FixedPoint.handles
    _name_of_u = "u"

    def __init__(self, u: Function) -> None:
        super().__init__()
        with torch.inference_mode(False):
            self.given = copy.deepcopy(u) if isinstance(u, nn.Module) else u

    def __deepcopy__(self, memo: Any) -> _Assessment:
        return self

    def fit(self, job: Job) -> None:
        self.to(job.equation.x0)

    def learned(self) -> GivenFunction:
        return GivenFunction(self.equation, u=self.given)

    def run(self, job: Job) -> Answer:
        answer = super().run(job)
        assert isinstance(answer, FunctionAnswer)
        self.found = answer, job
        return answer


@torch.inference_mode(False)
@torch.no_grad()
@full_precision()
@probing()
def _distance(answer: FunctionAnswer, better: Solution, job: Job) -> Accuracy:
    assert isinstance(better.answer, FunctionAnswer)
    assert better.accuracy is not None
    equation = job.equation
    t, x = job.points(max(256, min(8192, 2**21 // equation.dim)), equation.noise(job.seed, "accuracy"))
    (u, gradient), (true_u, true_gradient) = answer.evaluate(t, x), better.answer.evaluate(t, x)
    pairs = [(u, true_u), (equation.z(t, x, gradient), equation.z(t, x, true_gradient))]
    u_gap, z_gap = (
        float((own - true).double().norm()) / (float(true.double().norm()) or 1) for own, true in pairs
    )
    return Accuracy(math.hypot(u_gap, better.accuracy.u), math.hypot(z_gap, better.accuracy.z))
