"""Noisy estimates of mean square errors, and the errors that they make likely."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

_RATIO_SPREAD = 0.7  # between equations, of the logarithm of the ratio of the two mean squares
_LEAST_SHARE = 0.3  # of a mean square, by which a small and skewed sample may miss it


class MeanSquare(NamedTuple):
    """Unbiased, so it can be negative. `noise` is the part of `stderr` that a true zero would have too."""

    mean: float
    stderr: float
    noise: float

    @classmethod
    def of(cls, draws: Tensor, weights: Tensor) -> MeanSquare:
        """The sum of `weights` (B,) times independent `draws` (B,). Some paths may have left f's domain."""
        kept = weights * draws.isfinite()
        terms = draws.nan_to_num(0.0, 0.0, 0.0) * kept * (weights.sum() / kept.sum())
        stderr = float(terms.std()) * math.sqrt(len(terms))
        # Only noise makes a term negative. It is skewed, with about a fifth of its variance on that side.
        below_zero = float(terms.clamp(max=0).norm())
        return cls(float(terms.sum()), stderr, min(stderr, math.hypot(5**0.5 * below_zero, stderr / 5)))

    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """The logarithms of values that it may have, and the log-likelihood of each."""
        scale = max(self.mean, 0.0) + self.stderr + 1e-300
        values = np.exp(np.linspace(-5, 2, 71))
        share = max(_LEAST_SHARE, (self.stderr - self.noise) / scale)
        spread = np.hypot(self.noise / scale + 1e-3, share * values)
        misses = (values - self.mean / scale) / spread
        return np.log(values) + math.log(scale), -3 * np.log1p(misses**2 / 5) - np.log(spread)


class MeanSquares(NamedTuple):
    """Mean squares along paths: of the errors in u and z, and of the learned u and z themselves."""

    u_error: MeanSquare
    z_error: MeanSquare
    u: float
    z: float

    def likely_errors(self, usual_ratio: float) -> tuple[float, float]:
        """The root mean square errors of u and z. Where one is lost in its noise, the other stands in.

        They are posterior means of the logarithms, under a Student law for the ratio of the mean squares.
        """
        if not np.isfinite([*self.u_error, *self.z_error]).all():
            return math.inf, math.inf
        (u, u_fit), (z, z_fit) = self.u_error.candidates(), self.z_error.candidates()
        surprise = (u[:, None] - z - math.log(usual_ratio)) / _RATIO_SPREAD
        fit = u_fit[:, None] + z_fit - 3 * np.log1p(surprise**2 / 5) + (u[:, None] + z) / 5
        chances = np.exp(fit - fit.max())
        chances /= chances.sum()
        return math.exp(chances.sum(1) @ u / 2), math.exp(chances.sum(0) @ z / 2)


def cross_products(first: Tensor, second: Tensor) -> Tensor:
    """The mean of firstᵢ·secondⱼ over the pairs i ≠ j of rows, in which independent noise cancels."""
    count = len(first)
    return (first.sum(0) * second.sum(0) - (first * second).sum(0)) / (count * (count - 1))
