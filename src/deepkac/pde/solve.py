"""`solve`: the pilot, a solver, and the error bar."""

from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name

import torch

from deepkac.core.checks import require_instance, whole_number
from deepkac.core.devices import usable_device
from deepkac.core.errors import NumericalError, choose, written_above
from deepkac.core.precision import full_precision
from deepkac.core.training.stepped import Runtime
from deepkac.pde.attempts import attempt, best_attempt
from deepkac.pde.effort import EFFORTS, check_effort
from deepkac.pde.nesting import inherited_error, probing
from deepkac.pde.pilot.precision import equation_for
from deepkac.pde.pilot.preflight import check_functions
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.problem import PDE
from deepkac.pde.solution.result import Solution, ToleranceError
from deepkac.pde.solvers.base import Job, Solver
from deepkac.pde.solvers.options import SOLVERS

_GAIN_OF_AN_EFFORT = 100  # the most that the next effort is hoped to narrow an interval


def solve(
    pde: PDE,
    *,
    solver: str | Solver = "fixed_point",
    effort: str = "default",
    tolerance: float | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    runtime: Runtime | None = None,
) -> Solution:
    """Solve `pde`, and say how wrong the value may be.

    `solver` is a name or an instance with settings. `effort` is "quick", "default" or "thorough". With a
    `tolerance`, in the units of u, work starts at that effort and goes on until the interval's half-width is
    no larger, or a `ToleranceError` says that the budget ran out. `device` defaults to the runtime's, and
    then to x0's. A `NumericalError` means that no value can be vouched for.
    """
    method = _method(solver, effort, tolerance)
    require_instance("pde", pde, PDE)
    runtime = runtime or Runtime()
    runtime = replace(runtime, device=usable_device(device, runtime.device, pde.x0.device))
    started = runtime.clock.now()
    # Users' code may run under no_grad or inference mode, and every solver differentiates.
    with torch.inference_mode(False), torch.enable_grad(), full_precision(), probing():
        equation = equation_for(pde, runtime.device)
        method.check(equation)
        seed = whole_number("seed", seed, least=0)
        job = Job(equation, run_pilot(equation, seed), effort, seed, runtime)
        inherited_error(equation, job.pilot.t[::4, 0], job.pilot.x[::4])  # so that it raises before training
        solution, job = best_attempt(method, job, tolerance)
        while tolerance is not None and solution.value.half_width > tolerance:
            higher = list(EFFORTS)[list(EFFORTS).index(job.effort) + 1 :]
            if solution.value.half_width > tolerance * _GAIN_OF_AN_EFFORT ** len(higher):
                break
            job = replace(job, effort=higher[0])
            with suppress(NumericalError):  # what a lower effort reached still stands
                solution = min(solution, attempt(method, job, tolerance), key=lambda s: s.value.half_width)
    solution = replace(solution, seconds=runtime.clock.now() - started, recipe=getattr(pde, "recipe", None))
    if tolerance is not None and solution.value.half_width > tolerance:
        raise ToleranceError(
            f"The budget ran out after {job.effort} effort: the value is {solution.value.mean:.8g} ± "
            f"{written_above(solution.value.half_width, tolerance)}, and a tolerance of {tolerance:g} is out "
            "of reach. Ask for a larger one, or use this error's `solution`.",
            solution,
        )
    return solution


@probing()
def check(
    pde: PDE, *, solver: str | Solver = "fixed_point", effort: str = "default", tolerance: float | None = None
) -> None:
    """Raise at once most of the errors that `solve` would raise before training."""
    equation = equation_for(pde, None)
    _method(solver, effort, tolerance).check(equation)
    check_functions(equation)


def _method(solver: str | Solver, effort: str, tolerance: float | None) -> Solver:
    check_effort(effort, tolerance)
    if isinstance(solver, Solver):
        return solver
    listing = choose("solver", solver, SOLVERS)
    return resolve_name(f"deepkac.pde.solvers.{listing.module}:{listing.class_name}")()
