"""A number with its uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """`mean`, its sampling standard error, and a 95% `interval` that may also allow for bias."""

    mean: float
    stderr: float
    interval: tuple[float, float]

    @classmethod
    def around(cls, mean: float, stderr: float, *, quantile: float = 1.96, bias: float = 0.0) -> Estimate:
        """The symmetric interval: `quantile` standard errors, widened by a bound on the bias."""
        half_width = quantile * stderr + bias
        return cls(float(mean), float(stderr), (float(mean - half_width), float(mean + half_width)))

    @property
    def half_width(self) -> float:
        return (self.interval[1] - self.interval[0]) / 2

    def widened(self, bias: float) -> Estimate:
        return Estimate(self.mean, self.stderr, (self.interval[0] - bias, self.interval[1] + bias))

    def __float__(self) -> float:
        return self.mean

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec or '.8g'}} ± {self.half_width:.2g}"

    def __str__(self) -> str:
        return format(self)


def reconciled(estimates: Sequence[Estimate]) -> Estimate:
    """The narrowest. But of two intervals that do not meet either may be wrong, so the result holds both."""
    narrowest = min(estimates, key=lambda estimate: estimate.half_width)
    ends = [
        end
        for low, high in (estimate.interval for estimate in estimates)
        if any(other.interval[0] > high or other.interval[1] < low for other in estimates)
        for end in (low, high)
    ]
    if not ends:
        return narrowest
    return Estimate((min(ends) + max(ends)) / 2, narrowest.stderr, (min(ends), max(ends)))
