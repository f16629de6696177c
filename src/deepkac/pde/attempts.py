"""One run of a solver with its error bar, and what else is tried when that goes badly."""

import copy
from dataclasses import replace

from deepkac.core.errors import NumericalError
from deepkac.core.estimate import Estimate, reconciled
from deepkac.pde.answer import FunctionAnswer, PathAnswer, SampledValue
from deepkac.pde.appraisal.appraise import appraise
from deepkac.pde.correction.budget import error_bar
from deepkac.pde.correction.driverless import Driverless
from deepkac.pde.pilot.comparison import blow_up_share
from deepkac.pde.pilot.survey import Pilot
from deepkac.pde.solution.result import Solution
from deepkac.pde.solvers.base import Solver
from deepkac.pde.solvers.job import Job
from deepkac.pde.transforms.forms import forms

_WIDE = 2e-2  # a relative half-width at which the equation's other form is worth a try
_MEANINGLESS = 10  # a half-width this many times u's scale


def best_attempt(method: Solver, job: Job, tolerance: float | None) -> tuple[Solution, Job]:
    """The solution with the narrowest interval, and the job that gave it."""
    if job.pilot.difficulty.growth > 1 and blow_up_share(job.equation, job.pilot) == 1:
        raise NumericalError(
            "The solution blows up before it gets back from the horizon to time 0, because f grows faster "
            "than y does. Shorten the horizon, or check the sign of f."
        )
    try:
        return _narrowest(method, job, tolerance)
    except NumericalError as error:
        if not blow_up_share(job.equation, job.pilot):
            raise
        raise NumericalError(
            f"{error} f grows faster than y does, so the solution may blow up: see how it grows over shorter "
            "horizons."
        ) from error


def _narrowest(method: Solver, job: Job, tolerance: float | None) -> tuple[Solution, Job]:
    if not method.adapts:
        return attempt(method, job, tolerance), job
    solved, tried = [], []
    for each in forms(job.equation, job.pilot, job.seed):
        tried.append(form := replace(job, **each._asdict()))
        try:
            solved.append((attempt(method, form, tolerance), form))
        except NumericalError:
            continue
        if (value := solved[-1][0].value).half_width <= _WIDE * abs(value.mean):
            break
    if not solved or (method.trains_longer and _needs_a_better_network(min(solved, key=_width)[0])):
        tried.append(replace(min(solved, key=_width)[1] if solved else tried[0], cautious=True))
        try:
            solved.append((attempt(method, tried[-1], tolerance), tried[-1]))
        except NumericalError:
            if not solved:
                raise
    solution, chosen = min(solved, key=_width)
    solution.diagnostics["attempts"] = float(len(tried))
    return replace(solution, value=reconciled([each.value for each, _ in solved])), chosen


def _width(solved: tuple[Solution, Job]) -> float:
    return solved[0].value.half_width


def _needs_a_better_network(solution: Solution) -> bool:
    value = solution.value
    return (
        value.half_width > 2 * _WIDE * abs(value.mean)
        and solution.diagnostics["linearisation"] > value.half_width / 3
    )


def attempt(method: Solver, job: Job, tolerance: float | None) -> Solution:
    equation, pilot, clock = job.equation, job.pilot, job.runtime.clock
    started = clock.now()
    answer = copy.deepcopy(method).run(job).eval()
    diagnostics = {
        "training_seconds": clock.now() - started,
        "attempts": 1.0,
        "in_logs": float(job.restore is not None),
    }
    if isinstance(answer, FunctionAnswer | PathAnswer):
        bar = error_bar(
            answer, pilot, 0.0, equation.x0, effort=job.effort, seed=job.seed, tolerance=tolerance
        )
        value, driverless = bar.value, bar.driverless
        if job.restore is None:  # a transform refuses a meaningless interval as it maps it back
            _require_meaning(value, driverless, pilot)
        diagnostics |= {
            name: float(part) for name, part in vars(bar).items() if not isinstance(part, Estimate)
        }
    else:
        assert isinstance(answer, SampledValue)
        value = answer.estimate
        driverless = Driverless(equation, pilot, 0.0, equation.x0, job.seed).estimate
    return Solution(
        raw_value=answer.raw_value(),
        driverless_value=driverless,
        seconds=0.0,
        diagnostics=diagnostics,
        answer=answer,
        traits=pilot.traits,
        recipe=None,
        **appraise(answer, value, pilot, job.effort, job.seed),
    )


def _require_meaning(value: Estimate, driverless: Estimate, pilot: Pilot) -> None:
    size = max(pilot.u_scale + float(pilot.g[-1].abs().mean()), abs(driverless.mean))
    if value.half_width > max(_MEANINGLESS * size, abs(value.mean) / 2):
        raise NumericalError(
            f"The solver cannot vouch for its answer: {value} says nothing beside g's size of {size:.2g}. "
            "Try a higher effort."
        )
