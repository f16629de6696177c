"""`solve`: the pilot, a solver, and the error bar."""

from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name

import torch

from deepkac.core.checks import require_instance, whole_number
from deepkac.core.devices import usable_device
from deepkac.core.errors import InputError, NumericalError, choose, written_above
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
from deepkac.pde.solvers.base import Solver, require_usable
from deepkac.pde.solvers.job import Job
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
    """Solve an equation, and say how wrong the answer may be.

    Args:
        pde: The equation.
        solver: A `Solver`, or the name of one: "fixed_point", "fixed_point_random_time", "deep_bsde",
            "backward" or "multilevel_picard".
        effort: "quick", "default" or "thorough".
        tolerance: The largest half-width to accept, in the units of u. Work starts at `effort` and goes on
            until it is met.
        seed: It decides every random draw.
        device: By default the runtime's, and then that of x0.
        runtime: Callbacks, loggers and checkpoints.

    Raises:
        InputError: The equation or an option cannot be used as given.
        NumericalError: No value can be vouched for.
        ToleranceError: The budget ran out before the tolerance was met.
    """
    method = _method(solver, effort, tolerance)
    require_instance("pde", pde, PDE)
    runtime = runtime or Runtime()
    runtime = replace(runtime, device=usable_device(device, runtime.device, pde.x0.device))
    started = runtime.clock.now()
    # Users' code may run under no_grad or inference mode, and every solver differentiates.
    with torch.inference_mode(False), torch.enable_grad(), full_precision(), probing():
        equation = equation_for(pde, runtime.device)
        require_usable(method, equation)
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
    require_usable(_method(solver, effort, tolerance), equation)
    check_functions(equation)


def _method(solver: str | Solver, effort: str, tolerance: float | None) -> Solver:
    check_effort(effort, tolerance)
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str):
        hint = f"Call it to make one: {solver.__name__}()." if isinstance(solver, type) else ""
        raise InputError(
            f"solver must be a name, or an instance of a subclass of dk.Solver; got {solver!r}. {hint}"
        )
    listing = choose("solver", solver, SOLVERS)
    return resolve_name(f"deepkac.pde.solvers.{listing.module}:{listing.class_name}")()
