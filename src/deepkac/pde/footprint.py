"""Where an answer was trained, and so where it can be believed."""

import torch
from torch import Tensor

from deepkac.pde.equation import Equation
from deepkac.pde.pilot import Pilot


class Footprint:
    """Each coordinate's mean and variance (N + 1, d) at equally spaced times, in logs for a geometric motion."""

    def __init__(self, equation: Equation, mean: Tensor, variance: Tensor) -> None:
        self.equation, self.mean, self.variance = equation, mean.to(equation.x0), variance.to(equation.x0)

    @classmethod
    def of(cls, equation: Equation, pilot: Pilot) -> "Footprint":
        variance, mean = torch.var_mean(equation.process.chart(pilot.x), dim=1)
        return cls(equation, mean, variance)

    def covers(self, t: Tensor, x: Tensor) -> Tensor:
        """Whether each point is no further from the paths at its time than paths ever stray: (B,)."""
        position = t / self.equation.horizon * (len(self.mean) - 1)
        before = position.long().clamp(max=len(self.mean) - 2)
        share = (position - before)[:, None]
        mean = torch.lerp(self.mean[before], self.mean[before + 1], share)
        # Within the first interval the cloud may grow from a point, and the mean bends between any two.
        blur = (self.mean[before + 1] - self.mean[before]).square() * share * (
            1 - share
        ) + 1e-3 * self.variance[-1]
        variance = torch.lerp(self.variance[before], self.variance[before + 1], share) + blur
        rounding = (1e-5 * mean).square() + torch.finfo(x.dtype).tiny
        squares = (self.equation.process.chart(x) - mean).square() / (variance + rounding)
        return (squares.amax(-1) < 100) & (squares.mean(-1) < self._most_mean_square)

    @property
    def _most_mean_square(self) -> float:
        return 30.0 if self.equation.noise_dim < 10 else 12.0
