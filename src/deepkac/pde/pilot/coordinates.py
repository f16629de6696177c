"""The unit-free coordinates that networks see."""

import torch
from torch import Tensor, nn

from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import Pilot


class Coordinates(nn.Module):
    """ξ = (x − centre(t)) / spread, with the centre on the paths' mean; log x for a geometric motion."""

    first: Tensor
    travel: Tensor
    spread: Tensor

    def __init__(self, equation: Equation) -> None:
        super().__init__()
        self.horizon, self.logarithmic = equation.horizon, equation.process.multiplicative
        self.chart = equation.process.chart
        for name in ("first", "travel", "spread"):
            self.register_buffer(name, torch.ones_like(equation.x0))

    def fit(self, pilot: Pilot) -> None:
        points = self.chart(pilot.x)
        self.first = points[0].mean(0)
        travel = points[-1].mean(0) - self.first
        wander = points[-1].std(0)
        # A mean that the pilot cannot tell from zero is zero: noise here would break a symmetry of u.
        self.travel = travel * (travel.abs() > 4 * wander / points.shape[1] ** 0.5)
        offsets = points - self.first - (pilot.t / self.horizon)[..., None] * self.travel
        spread = offsets.square().mean((0, 1)).sqrt()
        typical = spread.median()
        if (spread - typical).abs().max() < 4 * typical / points.shape[1] ** 0.5:
            spread = typical.expand_as(spread)
        size = points.abs().amax((0, 1))
        is_fixed = points.std(1).amax(0) <= 10 * torch.finfo(size.dtype).eps * size
        self.spread = torch.where(is_fixed, size + (size == 0), spread)

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        return (self.chart(x) - self.first).addr_(t, self.travel, alpha=-1 / self.horizon).div_(self.spread)

    def stretch(self, x: Tensor) -> Tensor:
        """∂x/∂ξ, which broadcasts against x."""
        return self.spread * x if self.logarithmic else self.spread

    @property
    def velocity(self) -> Tensor:
        """∂ξ/∂t at a fixed x."""
        return -self.travel / self.spread / self.horizon

    def rounding(self) -> Tensor:
        """The largest change in ξ that rounding x can make."""
        size = 1.0 if self.logarithmic else self.first.abs() + self.travel.abs() + self.spread
        return (torch.finfo(self.spread.dtype).eps * size / self.spread).max()
