"""Finds out whether a function has kinks or jumps, by bisecting segments that paths travel."""

from collections.abc import Callable
from enum import IntEnum

import torch
from torch import Tensor

from deepkac.core.calculus import value_and_gradient

_HALVINGS = 11


class Smoothness(IntEnum):
    SMOOTH = 0
    KINKED = 1  # continuous, with a bounded slope that jumps
    JUMPS = 2  # jumps, an unbounded slope, or a part that autograd cannot see: its derivative is no guide


def smoothness(function: Callable[..., Tensor], *segments: tuple[Tensor, Tensor]) -> Smoothness:
    """Classify `function` on B segments, given as the two ends (B, ·) of each of its arguments.

    Each halving keeps the half that is further from a parabola. On a smooth function that defect falls
    eightfold each time. Across a kink the slope still jumps at the end, and across a jump so does the value.
    """

    def along(s: Tensor) -> Tensor:
        return function(*(torch.lerp(a, b, s if a.ndim == 1 else s[:, None]) for a, b in segments))

    def sample(s: Tensor) -> Tensor:
        return torch.stack([s, *value_and_gradient(along, s)])

    ends = segments[0][0].new_ones(len(segments[0][0]))
    low, high = sample(0 * ends), sample(ends)
    steepest = torch.maximum(low[2].abs(), high[2].abs())
    rounding = 30 * torch.finfo(torch.float32).eps * (low[1].abs() + high[1].abs() + low[1].abs().nanmedian())
    bends, defects = [], []
    for _ in range(_HALVINGS):
        middle = sample((low[0] + high[0]) / 2)
        bends.append((low[2] - 2 * middle[2] + high[2]).abs())
        left, right = _defect(low, middle), _defect(middle, high)
        defects.append(torch.maximum(left, right))
        low, high = torch.where(left > right, low, middle), torch.where(left > right, middle, high)

    # A segment that leaves the function's domain tells nothing; its NaNs compare as false.
    slope, last = steepest + steepest.square().mean().sqrt(), defects[-1]
    # Rounding inside the function, as in cos(x + 50), can be far above its value's. It is what remains.
    noise = last.nanmedian()
    is_steep = last > 4 * slope / 2**_HALVINGS + rounding
    stays = (last > 0.7 * torch.stack(defects[-7:-4]).amax(0)) & (last > 1e-4 * slope + rounding)
    if (is_steep | (stays & (last > 30 * noise))).any():
        return Smoothness.JUMPS
    # Rounding can lead the search away from a small kink, so any late bend counts.
    local_slope = steepest + steepest.median() + torch.minimum(low[2].abs(), high[2].abs())
    if ((torch.stack(bends[-4:]).amax(0) > 5e-3 * local_slope + rounding) & last.isfinite()).any():
        return Smoothness.KINKED
    # Where part of the slope is missing, the defect only halves each time.
    halves = (defects[5] > defects[3] / 6 + rounding) & (defects[7] < defects[5] / 3)
    return Smoothness.JUMPS if (halves & (defects[5] > 8 * noise)).float().mean() > 0.1 else Smoothness.SMOOTH


def _defect(low: Tensor, high: Tensor) -> Tensor:
    """The error of the trapezoid rule for the slope, which is zero on a parabola."""
    return (high[1] - low[1] - (high[0] - low[0]) * (low[2] + high[2]) / 2).abs()
