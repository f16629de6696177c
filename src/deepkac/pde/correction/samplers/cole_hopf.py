"""Where f is quadratic in z and free of y, no remainder is left: exp(c·u) solves a linear equation."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from deepkac.core.errors import NumericalError
from deepkac.dynamics.grids import Grid
from deepkac.pde.answer import FunctionAnswer, PathAnswer
from deepkac.pde.correction.bar import ErrorBar
from deepkac.pde.correction.samplers.by_increments import ByIncrements, PathSums
from deepkac.pde.pilot.survey import Pilot

_WIDEST = 0.15  # of the exponential's mean; beyond it the sample has probably missed the paths that matter


class Flat(FunctionAnswer):
    """u = 0, whose paths get no drift from a network that may have missed the best place to go."""

    def evaluate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(t), torch.zeros_like(x)


class ByColeHopf(ByIncrements):
    """For f = a(t, x) + b(t, x)·z + c|z|²/2, and any answer, exp(c·u) is the mean of exp(c·estimate)."""

    is_linear, rounding = True, 1e-14

    def __init__(self, answer: FunctionAnswer | PathAnswer, pilot: Pilot, t: float, x: Tensor) -> None:
        super().__init__(answer, pilot, t, x)
        self.curvature, self.fastest_tilt = pilot.exact_curvature, math.inf
        self.origin: float | None = None  # about u, so that the exponential cannot overflow
        with torch.no_grad():
            noise = self.equation.noise(0, "origin")
            sample = self.draw(256, self.first_level, noise, pilot.findings.proposal, checked=False).sample
        assert sample.draws is not None
        logs = (self.curvature * sample.values + sample.draws.log_weights).nan_to_num(-math.inf, -math.inf)
        self.origin = (float(logs.logsumexp(0)) - math.log(len(logs))) / self.curvature

    def own_value(self) -> float:
        return 1.0

    def gain(self, change: float) -> float:
        return math.expm1(min(abs(self.curvature) * change, 50))

    def sums(self, x: Tensor, grid: Grid, every: int) -> PathSums:
        sums = super().sums(x, grid, every)
        if self.origin is None:
            return sums
        values = (self.curvature * (sums.values - self.origin)).exp()
        return sums._replace(values=values, martingale=torch.zeros_like(values))

    def finished(self, bar: ErrorBar) -> ErrorBar:
        value, origin = bar.value, self.origin or 0.0
        if not value.half_width < _WIDEST * value.mean:
            raise NumericalError(
                "The solver cannot vouch for its answer: the network's control is too far from the best one. "
                "Try a higher effort."
            )
        mean, *ends = (origin + math.log(part) / self.curvature for part in (value.mean, *value.interval))
        bar = bar.mapped(mean, ends, 1 / (self.curvature * value.mean))
        return replace(bar, value=bar.value.widened(4 * torch.finfo(self.x.dtype).eps * abs(mean)))
