"""The bias that the time step leaves, from what halving the step has changed."""

import math
from typing import NamedTuple

from deepkac.core.moments import Moments

_ROOT_RATIO = math.sqrt(2)  # of one halving's change to the next one's, if the bias is of order ½
_LEAST_RATIO = 1.15


class StepBias(NamedTuple):
    correction: float
    stderr: float
    allowance: float


def step_bias(
    last: Moments, earlier: Moments | None, *, irregular: bool, resolved: bool, exact: bool
) -> StepBias:
    """`last` and `earlier` hold what the last two halvings changed.

    If each change is r times the next, 1/(r − 1) of the last is still missing. The equation is `irregular` if
    a coefficient jumps, and `resolved` if the steps are short beside the time that f takes to act.
    """
    low, high = _ratios(last, earlier)
    if not irregular and high > 1.6:
        # At first order the last change is what is missing, and as much again allows for other orders.
        # With an exact process there is seldom any, so a change that noise could explain is left out.
        trusted = last.mean**2 / (last.mean**2 + 4 * last.stderr**2 or 1.0)
        return StepBias((trusted if exact else 1) * last.mean, last.stderr, trusted * abs(last.mean))
    slowest = min(max(low, _ROOT_RATIO) if resolved else _ROOT_RATIO, max(high, _LEAST_RATIO))
    least, most = 1 / (min(max(high, _ROOT_RATIO), 2.0) - 1), 1 / (min(slowest, 2.0) - 1)
    likely = (least + most) / 2
    allowance = abs(last.mean) * ((most - least) / 2 + likely / 5)
    if irregular and resolved and earlier is not None:
        allowance += _hidden(last, earlier)
    return StepBias(likely * last.mean, likely * last.stderr, allowance)


def _hidden(last: Moments, earlier: Moments) -> float:
    """What may still be missing if the last change is small only because terms in √h and h cancel in it."""
    excess = math.copysign(1, earlier.mean) * (earlier.mean - 2 * last.mean)
    is_seen = excess > 2 * math.hypot(earlier.stderr, 2 * last.stderr)
    return is_seen * 1.5 * excess / (_ROOT_RATIO - 1)


def _ratios(last: Moments, earlier: Moments | None) -> tuple[float, float]:
    """The ratios of the earlier change to the last that the noise allows."""
    if earlier is None or abs(last.mean) <= 3 * last.stderr:
        return 0.0, math.inf
    ratio = earlier.mean / last.mean
    margin = 2 * math.hypot(earlier.stderr, ratio * last.stderr) / abs(last.mean)
    return ratio - margin, ratio + margin
