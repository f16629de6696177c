"""Runs a simulation again, with shorter steps, more digits or a boundary, until its paths can be trusted."""

import math
from dataclasses import replace
from typing import NoReturn

import torch

from deepkac.core.errors import NumericalError
from deepkac.particles.paths import Paths
from deepkac.particles.stepping.halving import Snapshots
from deepkac.particles.stepping.run import Plan, Run, run
from deepkac.particles.stepping.watch import Failure

# A step passes if its gauged bias is below the first number, or if halving it changes less than the second.
_AS_ASKED = 0.1, 0.03
_WITH_GIVEN_NOISE = 0.1, 0.1
_DIVIDED = 0.02, 0.01
_MOST_STEPS = 2**18  # after dividing, unless that is less than 16 for each step asked for


def trusted_paths(plan: Plan, *, refine: bool, widen: bool) -> Paths:
    """`refine` lets steps be divided, and `widen` lets paths be kept in float64 where they need it."""
    plan, first = _attempt(plan, widen=widen)
    may_divide = refine and plan.noise is None
    if isinstance(first, Failure):
        return _divided(plan, first, widen=widen) if may_divide else _refuse(plan, first)
    bias, change = _AS_ASKED if may_divide else _WITH_GIVEN_NOISE
    if not refine or first.bias < bias:
        return first.paths
    trial = replace(plan, halvings=1, stride=plan.steps, record={})
    second = _evidence(_attempt(trial, widen=False)[1])
    if isinstance(second, Snapshots) and second.change_from(first.snapshots) < change:
        return first.paths
    if not may_divide:
        raise NumericalError(
            f"The step {plan.horizon / plan.steps:.6g} is too long for this model: halving it changes the "
            "paths' law, and `noise` fixes the steps. Take more steps, leave out `noise` so that they can "
            "be divided, or pass refine=False for the scheme's own paths."
        )
    del first
    return _divided(replace(plan, halvings=1), second, widen=widen)


def _attempt(plan: Plan, *, widen: bool) -> tuple[Plan, Run | Failure]:
    """A run at the plan's step. Most models need neither a boundary nor float64, and both are slower."""
    while True:
        result = run(plan)
        if isinstance(result, Failure) and result.left == "the model's domain" and not plan.confined:
            plan = replace(plan, confined=True)
        elif isinstance(result, Run) and result.is_rounded and plan.dtype != torch.float64:
            plan = replace(plan, dtype=torch.float64, kept_dtype=torch.float64 if widen else plan.kept_dtype)
        else:
            return plan, result
        del result


def _divided(plan: Plan, previous: Snapshots | Failure, *, widen: bool) -> Paths:
    """Halve the step of `plan`, which gave `previous`, until it passes."""
    bias, change = _DIVIDED
    agreements = 0
    while 2 * plan.substeps <= max(16, _MOST_STEPS // plan.steps):
        plan, result = _attempt(replace(plan, halvings=plan.halvings + 1), widen=widen)
        if isinstance(result, Run):
            if result.bias < bias:
                return result.paths
            if isinstance(previous, Snapshots) and result.snapshots.change_from(previous) < change:
                return result.paths
        # An unstable step fails after about as many steps at any length, and a model at the same time.
        agreements = agreements + 1 if _fail_alike(previous, result) else 0
        previous = _evidence(result)
        del result
        if agreements == 3:
            break
    if isinstance(previous, Failure):
        _refuse(plan, previous)
    raise NumericalError(
        f"The step is too long for this model, even divided into {plan.substeps:,}: halving it still "
        f"changes the paths' law. Take more than {plan.steps * plan.substeps:,} steps (`keep` thins them), "
        "shorten the horizon, or replace a coordinate that relaxes very fast by its equilibrium."
    )


def _evidence(result: Run | Failure) -> Snapshots | Failure:
    """Without the paths, whose memory the next run needs."""
    return result.snapshots if isinstance(result, Run) else result


def _fail_alike(first: object, second: object) -> bool:
    if not (isinstance(first, Failure) and isinstance(second, Failure)):
        return False
    return first.left == second.left and math.isclose(first.time, second.time, rel_tol=0.25)


def _refuse(plan: Plan, failure: Failure) -> NoReturn:
    step = plan.horizon / plan.steps / plan.substeps
    what = f"A path left {failure.left} at time {failure.time:.6g}, with steps of {step:.3g}."
    if failure.left == "the model's domain":
        raise NumericalError(
            f"{what} At the boundary the noise does not vanish, or the drift points outwards, so the true "
            "process leaves too. Change the parameters or the domain, or make both coefficients zero "
            "where paths should stop."
        )
    taming = "" if plan.scheme == "tamed" else ' (scheme="tamed" helps if the drift grows faster than x)'
    raise NumericalError(
        f"{what} The solution itself explodes, or the drift or diffusion is not defined where paths go "
        f"(`domain=` keeps them from there), or the model needs still more steps{taming}."
    )
