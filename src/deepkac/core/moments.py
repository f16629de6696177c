"""Running moments of independent draws, pooled over the ranks."""

import math

import torch
from scipy.special import stdtrit
from torch import Tensor

from deepkac.core.ranks import sum_over_ranks


class Moments:
    """`origin` is a number near the mean, about which powers are summed without cancellation."""

    def __init__(self, origin: float = 0.0) -> None:
        self.origin, self._sums = origin, [0.0] * 5

    def add(self, draws: Tensor) -> None:
        powers = (draws.double() - self.origin)[:, None] ** torch.arange(5, device=draws.device)
        self._sums = [
            old + new for old, new in zip(self._sums, sum_over_ranks(powers.sum(0)).tolist(), strict=True)
        ]

    @property
    def count(self) -> int:
        return int(self._sums[0])

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, self._sums))

    @property
    def mean(self) -> float:
        return self.origin + self._sums[1] / self.count

    @property
    def variance(self) -> float:
        return max(self._sums[2] - self._sums[1] ** 2 / self.count, 0.0) / (self.count - 1)

    @property
    def stderr(self) -> float:
        return math.sqrt(self.variance / self.count)

    @property
    def freedom(self) -> float:
        """The degrees of freedom of `variance`: near `count` for normal draws, 2 if one draw holds it all."""
        first, second, third, fourth = (total / self.count for total in self._sums[1:])
        central_fourth = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
        excess = central_fourth - self.variance**2
        return (
            min(max(2 * self.count * self.variance**2 / excess, 2), self.count) if excess > 0 else self.count
        )

    @property
    def quantile(self) -> float:
        """Standard errors in the half-width of a 95% interval.

        Where a few draws hold most of the variance, larger ones are still to come: three are allowed for.
        """
        return float(stdtrit(self.freedom, 0.975)) + 3 * max(
            math.sqrt(2 / self.freedom) - math.sqrt(2 / self.count), 0
        )
