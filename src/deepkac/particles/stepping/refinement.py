"""Runs a simulation again, with shorter steps, more digits or a boundary, until its paths can be trusted."""

import math
from dataclasses import replace
from typing import NoReturn

import torch

from deepkac.core.errors import NumericalError
from deepkac.data.paths import Paths
from deepkac.particles.stepping.failures import Failure
from deepkac.particles.stepping.halving import Snapshots
from deepkac.particles.stepping.run import Run, SimulationPlan, run

# A step passes if its gauged bias and the change on halving it are both below those of one pair.
type Standard = tuple[tuple[float, float], ...]
_SUSPECT = 0.1
_AS_ASKED: Standard = (_SUSPECT, math.inf), (math.inf, 0.03)
_WITH_GIVEN_NOISE: Standard = (_SUSPECT, math.inf), (math.inf, 0.1)
_DIVIDED: Standard = (0.003, math.inf), (0.02, 0.04), (math.inf, 0.01)
# Waiting at a boundary is the scheme's doing, so where it is frequent it must be brief beside a kept step.
_OFTEN, _STEPS_OF_WAITING = 0.005, 8
_MOST_STEPS = 2**18  # after dividing, unless that is less than 16 for each step asked for


def trusted_paths(plan: SimulationPlan, *, refine: bool, widen: bool) -> Paths:
    """`refine` lets steps be divided, and `widen` lets paths be kept in float64 where they need it."""
    plan, first = _attempt(plan, widen=widen)
    may_divide = refine and plan.noise is None
    if isinstance(first, Failure):
        return _divided(plan, first, widen=widen) if may_divide else _refuse(plan, first)
    if not refine or first.bias < _SUSPECT:
        return first.paths
    if may_divide and first.waiting > _OFTEN and plan.stride < _STEPS_OF_WAITING:
        coarse, halvings = first.snapshots, math.ceil(math.log2(_STEPS_OF_WAITING / plan.stride))
        del first
        return _divided(replace(plan, halvings=halvings - 1), coarse, widen=widen)
    trial = replace(plan, halvings=1, stride=plan.steps, record={})
    second = _evidence(_attempt(trial, widen=False)[1])
    if _meets(_AS_ASKED if may_divide else _WITH_GIVEN_NOISE, first.bias, _change(first.snapshots, second)):
        return first.paths
    if not may_divide:
        raise NumericalError(
            f"The step {plan.horizon / plan.steps:.6g} is too long for this model: halving it changes the "
            "paths' law, and `noise` fixes the steps. Take more steps, leave out `noise` so that they can "
            "be divided, or pass refine=False for the scheme's own paths."
        )
    del first
    return _divided(replace(plan, halvings=1), second, widen=widen)


def _attempt(plan: SimulationPlan, *, widen: bool) -> tuple[SimulationPlan, Run | Failure]:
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


def _divided(plan: SimulationPlan, previous: Snapshots | Failure, *, widen: bool) -> Paths:
    """Halve the step of `plan`, which gave `previous`, until it passes."""
    most, agreements = max(16, _MOST_STEPS // plan.steps), 0
    while 2 * plan.substeps <= most:
        plan, result = _attempt(replace(plan, halvings=plan.halvings + 1), widen=widen)
        if isinstance(result, Run):
            bias, change, room = result.bias, _change(previous, result.snapshots), most / plan.substeps
            if _meets(_DIVIDED if room >= 2 else _AS_ASKED, bias, change):
                return result.paths
            if change < 1 and not _meets(_AS_ASKED, bias / room, change / room):  # both fall with the step
                previous = result.snapshots
                break
        # An unstable step fails after about as many steps at any length, and a model at the same time.
        agreements = agreements + 1 if _fail_alike(previous, result) else 0
        previous = _evidence(result)
        del result
        if agreements == 3:
            break
    if isinstance(previous, Failure):
        _refuse(plan, previous)
    raise NumericalError(
        f"The step {plan.horizon / plan.steps:.6g} is too long for this model, and dividing it into "
        f"{most:,} would not be enough. Take more than {plan.steps * most:,} steps (`keep` thins them), "
        "shorten the horizon, or replace a coordinate that relaxes very fast by its equilibrium."
    )


def _change(coarse: Snapshots | Failure, fine: Snapshots | Failure) -> float:
    return math.inf if isinstance(coarse, Failure) or isinstance(fine, Failure) else fine.change_from(coarse)


def _meets(standard: Standard, bias: float, change: float) -> bool:
    return any(bias <= most_bias and change <= most_change for most_bias, most_change in standard)


def _evidence(result: Run | Failure) -> Snapshots | Failure:
    """Without the paths, whose memory the next run needs."""
    return result.snapshots if isinstance(result, Run) else result


def _fail_alike(first: object, second: object) -> bool:
    if not (isinstance(first, Failure) and isinstance(second, Failure)):
        return False
    return first.left == second.left and math.isclose(first.time, second.time, rel_tol=0.25)


def _refuse(plan: SimulationPlan, failure: Failure) -> NoReturn:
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
