"""A control variate: the same paths with f switched off, whose mean plain Monte Carlo finds cheaply."""

import math

from torch import Tensor

from deepkac.core.moments import Moments
from deepkac.pde.correction.driverless import Driverless

_PLAIN_PATHS_A_NODE = 16  # cost about as much as evaluating the network once


class ControlledMean:
    """The mean of values − slope·(twins − E g(X_T)).

    It pays where g is hard to learn and f is mild: values and twins then share nearly all their noise.
    The slope is fixed by the first batch, and is zero unless the variance would fall by half.
    """

    def __init__(
        self, values: Tensor, twins: Tensor | None, nodes: int, plain: Driverless, origin: float
    ) -> None:
        self.plain, self.ratio, self.slope = plain, _PLAIN_PATHS_A_NODE * nodes, 0.0
        if twins is not None:
            own, twin, gap = (
                Moments(centre) for centre in (origin, plain.draws.mean, origin - plain.draws.mean)
            )
            for moments, draws in ((own, values), (twin, twins), (gap, values - twins)):
                moments.add(draws)
            covariance = (own.variance + twin.variance - gap.variance) / 2
            slope = covariance / (twin.variance + plain.draws.variance / self.ratio or 1.0)
            self.slope = slope if slope * covariance > own.variance / 2 else 0.0
        self.adjusted = Moments(origin - self.slope * plain.draws.mean)

    def add(self, values: Tensor, twins: Tensor | None) -> None:
        self.adjusted.add(values - self.slope * twins if self.slope and twins is not None else values)

    def balance(self) -> None:
        """Draw plain paths until their share of the error is small, or they have cost what the others did."""
        enough = 4 * self.slope**2 * self.plain.draws.variance / (self.adjusted.stderr**2 or 1.0)
        most = self.ratio * self.adjusted.count
        self.plain.extend(int(min(enough, most)))

    @property
    def mean(self) -> float:
        return self.adjusted.mean + (self.slope and self.slope * self.plain.draws.mean)

    @property
    def stderr(self) -> float:
        return math.hypot(self.adjusted.stderr, self.slope and self.slope * self.plain.draws.stderr)
