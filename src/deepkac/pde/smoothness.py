"""Finds out whether a function has kinks or jumps, by bisecting segments that paths travel."""

from collections.abc import Callable
from enum import IntEnum

import torch
from torch import Tensor

from deepkac.pde.calculus import value_and_gradient

_HALVINGS = 11


class Smoothness(IntEnum):
    SMOOTH = 0
    KINKED = 1  # continuous, with a bounded slope that jumps
    JUMPS = 2  # jumps or an unbounded slope: its derivative along paths is no guide


def smoothness(along: Callable[[Tensor], Tensor], ends: Tensor) -> Smoothness:
    """Classify `along(s)`, the function on each of B segments at s (B,) in [0, 1]; `ends` is ones (B,).

    Each halving keeps the half that is further from a parabola. On a smooth function the slope then bends
    as little as the segment is short; across a kink it still jumps, and across a jump so does the value.
    """
    low, high = _sample(along, 0 * ends), _sample(along, ends)
    steepest = torch.maximum(low[2].abs(), high[2].abs())
    rounding = 30 * torch.finfo(torch.float32).eps * (low[1].abs() + high[1].abs() + low[1].abs().nanmedian())
    bends = []
    for _ in range(_HALVINGS):
        middle = _sample(along, (low[0] + high[0]) / 2)
        bends.append((low[2] - 2 * middle[2] + high[2]).abs())
        keep_left = _defect(low, middle) > _defect(middle, high)
        low, high = torch.where(keep_left, low, middle), torch.where(keep_left, middle, high)
    # A segment that leaves the function's domain tells nothing; its NaNs compare as false.
    if (
        _defect(low, high) > 4 * (steepest + steepest.square().mean().sqrt()) * (high[0] - low[0]) + rounding
    ).any():
        return Smoothness.JUMPS
    # Rounding can lead the search away from a small kink, so any late bend counts.
    slope = steepest + steepest.median() + torch.minimum(low[2].abs(), high[2].abs())
    kinks = torch.stack(bends[-4:]).amax(0) > 5e-3 * slope + rounding
    return Smoothness.KINKED if (kinks & (low[1] + high[1]).isfinite()).any() else Smoothness.SMOOTH


def _sample(along: Callable[[Tensor], Tensor], s: Tensor) -> Tensor:
    return torch.stack([s, *value_and_gradient(along, s)])


def _defect(low: Tensor, high: Tensor) -> Tensor:
    """The error of the trapezoid rule for the slope, which is zero on a parabola."""
    return (high[1] - low[1] - (high[0] - low[0]) * (low[2] + high[2]) / 2).abs()
