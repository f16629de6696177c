"""One run of a solver with its error bar, and what else is tried when that goes badly."""

import copy
from collections.abc import Iterator
from dataclasses import replace

from deepkac.core.errors import DeepkacError, NumericalError
from deepkac.core.estimate import Estimate, reconciled
from deepkac.pde.answer import FunctionAnswer, PathAnswer
from deepkac.pde.appraisal.appraise import appraise
from deepkac.pde.correction.budget import error_bar
from deepkac.pde.correction.driverless import Driverless
from deepkac.pde.pilot.comparison import blow_up_share
from deepkac.pde.pilot.survey import Pilot, run_pilot
from deepkac.pde.solution.result import Solution
from deepkac.pde.solvers.base import Job, Solver
from deepkac.pde.transforms.logarithm import Exponential, LogEquation, common_sign

_WIDE = 2e-2  # a relative half-width at which the equation's other form is worth a try
_HEAVY_TAIL = 2.0  # g's standard deviation over its mean
_MEANINGLESS = 10  # a half-width this many times u's scale
_STIFF = 3.5  # T·|∂f/∂y|, by whose exponential f can multiply u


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
    for form in _forms(job):
        tried.append(form)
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
        "in_logs": float(isinstance(answer, Exponential)),
    }
    if isinstance(answer, FunctionAnswer | PathAnswer):
        bar = error_bar(
            answer, pilot, 0.0, equation.x0, effort=job.effort, seed=job.seed, tolerance=tolerance
        )
        value, driverless = bar.value, bar.driverless
        if not isinstance(answer, Exponential):  # whose interval is never wide beside its value
            _require_meaning(value, driverless, pilot)
        diagnostics |= {
            name: float(part) for name, part in vars(bar).items() if not isinstance(part, Estimate)
        }
    else:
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


def _forms(job: Job) -> Iterator[Job]:
    """The job for u and, if there can be one, that for log|u|. The more promising comes first."""
    g, stiffness = job.pilot.g[-1].double(), job.pilot.difficulty.stiffness
    is_heavy = g.std() > _HEAVY_TAIL * g.mean().abs()
    logs = _in_logs(job) if is_heavy or stiffness > _STIFF else None
    if logs and (is_heavy or logs.pilot.difficulty.stiffness < stiffness / 2):
        yield from (logs, job)
        return
    yield job
    if logs := logs or _in_logs(job):
        yield logs


def _in_logs(job: Job) -> Job | None:
    if not (sign := common_sign(job.pilot)):
        return None
    equation = LogEquation(job.equation, sign)
    try:
        pilot = run_pilot(equation, job.seed)
    except DeepkacError:  # g underflows, or f/u is not finite
        return None
    # The logarithm of a g that touches zero is harder than g itself.
    return None if pilot.rough > job.pilot.rough else replace(job, equation=equation, pilot=pilot)
