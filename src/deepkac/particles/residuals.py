"""Checks that a fit's standardised residuals look like independent standard normals."""

import math
from dataclasses import dataclass

import torch
from scipy.special import chdtrc
from torch import Tensor

from deepkac.particles.paths import Paths, first_true

_LEVEL = 1e-3


@dataclass(frozen=True)
class Check:
    """A statistic and its p-value. It is `flagged` if it is both significant and large enough to matter."""

    value: float
    p_value: float
    flagged: bool
    meaning: str


def check_residuals(residuals: Tensor, paths: Paths) -> dict[str, Check]:
    """`residuals` is (T - 1, ..., N, q), with NaN where an increment was skipped."""
    totals, largest, peak = torch.zeros(11, dtype=torch.float64), 0.0, 0
    length = max(1, 2**17 // residuals[0].numel())
    for first in range(0, len(residuals), length):
        block = residuals[first : first + length + 1]
        totals += _totals(block, min(length, len(block)))
        size = float(block.nan_to_num(0).abs_().max())
        largest, peak = max((largest, peak), (size, first))
    count, first_power, second, third, fourth, pairs, lagged, groups, common, couples, shared = (
        totals.tolist()
    )
    mean, square = first_power / count, max(second / count, 1e-30)
    variance = max(square - mean**2, 1e-30)
    skewness = (third / count - 3 * mean * square + 2 * mean**3) / variance**1.5
    kurtosis = (
        fourth / count - 4 * mean * third / count + 6 * mean**2 * square - 3 * mean**4
    ) / variance**2 - 3
    across = shared / square / couples if couples else 0.0
    repeats = 1 + couples / count * max(across, 0) ** 2  # common noise makes products of residuals alike
    time, *unit = first_true((residuals[peak : peak + length + 1].abs() >= largest).any(-1))
    extreme = f"the largest is {largest:.3g}, after {paths.place([peak + time, *unit])}"

    def check(value: float, statistic: float, freedom: float, matters: float, meaning: str) -> Check:
        p_value = float(chdtrc(freedom, statistic))
        return Check(value, p_value, p_value < _LEVEL and abs(value) > matters, meaning)

    checks = {}
    if pairs:
        correlation = lagged / square / pairs
        meaning = "residuals are correlated in time: a memory may be missing, or the data noisy or smoothed"
        checks["autocorrelation"] = check(correlation, correlation**2 * pairs / repeats, 1, 0.02, meaning)
    if couples:
        meaning = "units share noise, so plain AIC and BIC mislead: use dk.compare, and errors by time"
        checks["cross_correlation"] = check(across, common / square, groups, 0.0, meaning)
    independent = count / repeats
    meaning = "residuals do not have the variance that the diffusion gives them"
    checks["excess_variance"] = check(square - 1, (square - 1) ** 2 * independent / 2, 1, 0.1, meaning)
    checks["skewness"] = check(skewness, skewness**2 * independent / 6, 1, 0.5, "residuals are skewed")
    meaning = f"residuals are not normal; {extreme}"
    checks["excess_kurtosis"] = check(kurtosis, kurtosis**2 * independent / 24, 1, 0.5, meaning)
    return checks


def _totals(block: Tensor, length: int) -> Tensor:
    """Sums over the first `length` times of a block, whose one further time serves the lag."""
    z = block.nan_to_num(0)
    seen = (~block.isnan()).float() if math.isnan(block.sum()) else torch.ones_like(z)
    pairs, lagged = (seen[1:] * seen[:-1]).sum(), (z[1:] * z[:-1]).sum()
    z, units = z[:length], seen[:length].sum(-2).double()
    square, sums = z.square(), z.sum(-2).double()
    squares, several = square.sum(-2), units > 1
    return torch.stack(
        [
            *(
                units.sum(),
                sums.sum(),
                squares.sum(),
                (square * z).sum(),
                square.square().sum(),
                pairs,
                lagged,
            ),
            *(several.sum(), (several * sums.square() / units.clamp(min=1)).sum()),
            *((units * (units - 1)).sum(), (several * (sums.square() - squares)).sum()),
        ]
    )
