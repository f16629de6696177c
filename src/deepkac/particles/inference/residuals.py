"""Checks that a fit's standardised residuals look like independent standard normals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from scipy.special import chdtrc
from torch import Tensor

from deepkac.data.paths import Paths, first_true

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
    seen = ~residuals.isnan() if math.isnan(residuals.sum()) else None
    z = residuals if seen is None else residuals.nan_to_num(0)
    length = max(1, 2**18 // z[0].numel())
    powers, squares, lagged = z.new_zeros(3, dtype=torch.float64), torch.zeros_like(z[0]), 0.0
    for first in range(0, len(z), length):
        block, following = z[first : first + length], z[first + 1 : first + length + 1]
        square = block.square()
        squares += square.sum(0)
        powers += torch.stack([block.sum(), (square * block).sum(), square.square_().sum()])
        lagged += float((block[: len(following)] * following).sum())
    count = z.numel() if seen is None else int(seen.count_nonzero())
    pairs = z[1:].numel() if seen is None else int((seen[1:] & seen[:-1]).count_nonzero())
    mean, third, fourth = (powers / count).tolist()
    second = max(float(squares.sum()) / count, 1e-30)
    variance = max(second - mean**2, 1e-30)
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2 - 3

    checks, repeats = {}, 1.0
    if across := _across_units(z, seen, squares, length):
        checks["cross_correlation"] = across
        repeats += z.shape[-2] * max(across.value, 0) ** 2  # common noise makes products of residuals alike
    if pairs:
        value = lagged / second / pairs
        meaning = "Residuals are correlated in time: a memory may be missing, or the data noisy or smoothed."
        checks = {"autocorrelation": _check(value, value**2 * pairs / repeats, 1, 0.02, meaning)} | checks
    size = count / repeats
    meaning = "Residuals do not have the variance that the diffusion gives them."
    checks["excess_variance"] = _check(second - 1, (second - 1) ** 2 * size / 2, 1, 0.1, meaning)
    checks["skewness"] = _check(skewness, skewness**2 * size / 6, 1, 0.5, "Residuals are skewed.")
    meaning = "Residuals do not have normal tails."
    if kurtosis > 0.5:
        largest = z.abs().amax(-1)
        meaning += (
            f" The largest is {largest.max():.3g}, after {paths.place(first_true(largest == largest.max()))}."
        )
    checks["excess_kurtosis"] = _check(kurtosis, kurtosis**2 * size / 24, 1, 0.5, meaning)
    return checks


def has_common_noise(checks: Mapping[str, Check]) -> bool:
    return "cross_correlation" in checks and checks["cross_correlation"].flagged


def _across_units(z: Tensor, seen: Tensor | None, squares: Tensor, length: int) -> Check | None:
    """The mean correlation of two units at one time. Each has its own scale, so one jump cannot hide it."""
    if z.shape[-2] == 1:
        return None
    scale = (squares / (len(z) if seen is None else seen.sum(0))).rsqrt().nan_to_num_(0, 0)
    blocks = (block * scale for block in z.split(length))
    sums, own = torch.cat([torch.stack([b.sum(-2), b.square().sum(-2)]) for b in blocks], dim=1).double()
    units = torch.full_like(sums, z.shape[-2]) if seen is None else seen.sum(-2).double()
    several = (units > 1) & (own > 0)
    if not several.any():
        return None
    sums, own, units = sums[several].square(), own[several], units[several]
    value = float((sums - own).sum() / (units * (units - 1)).sum())
    meaning = "Units share noise. Errors by time and dk.compare allow for that; AIC and BIC do not."
    return _check(value, float((sums / own).sum()), len(sums), 0.0, meaning)


def _check(value: float, chi_square: float, freedom: float, matters: float, meaning: str) -> Check:
    p_value = float(chdtrc(freedom, chi_square))
    return Check(value, p_value, p_value < _LEVEL and abs(value) > matters, meaning)
