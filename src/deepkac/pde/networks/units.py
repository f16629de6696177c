"""The units in which the published networks see an equation, fixed once from the pilot."""

import torch
from torch import Tensor, nn

from deepkac.pde.equation import Equation
from deepkac.pde.pilot.coordinates import Coordinates
from deepkac.pde.pilot.survey import Pilot


class Units(nn.Module):
    """Centres and scales for x, u, z and ∇u. Until `fit` is called they leave u and z as they are."""

    centre: Tensor  # E g(X_T)
    scale: Tensor  # how much u varies over time and paths
    spread: Tensor  # how much it varies between paths
    mean_z: Tensor
    mean_slope: Tensor  # of the scaled g, in ξ

    def __init__(self, equation: Equation) -> None:
        super().__init__()
        self.equation, self.coordinates = equation, Coordinates(equation)
        for name, value in (("centre", 0.0), ("scale", 1.0), ("spread", 1.0)):
            self.register_buffer(name, equation.x0.new_tensor(value))
        self.register_buffer("mean_z", equation.x0.new_zeros(equation.noise_dim))
        self.register_buffer("mean_slope", torch.zeros_like(equation.x0))

    def fit(self, pilot: Pilot) -> None:
        self.coordinates.fit(pilot)
        t, x, g, gradient = pilot.t[-1], pilot.x[-1], pilot.g[-1], pilot.g_gradient[-1]
        self.centre.copy_(g.mean())
        self.scale.fill_(pilot.u_scale)
        self.spread.copy_(g.std().clamp(min=0.03 * pilot.u_scale))
        # Starting from g's mean slope, not from zero, also keeps a driver that divides by z finite.
        self.mean_z.copy_(_clear_mean(self.equation.z(t, x, gradient)))
        self.mean_slope.copy_(_clear_mean(gradient * self.coordinates.stretch(x) / self.scale))

    def time(self, t: Tensor) -> Tensor:
        return t * (2 / self.equation.horizon) - 1

    def inputs(self, t: Tensor, x: Tensor) -> Tensor:
        """The scaled time and ξ: (B, 1 + d)."""
        return torch.cat([self.time(t)[:, None], self.coordinates(t, x)], -1)

    def value(self, u: Tensor) -> Tensor:
        return (u - self.centre) / self.scale


def _clear_mean(samples: Tensor) -> Tensor:
    """The mean over rows, or zero where it is within four standard errors of zero."""
    mean = samples.mean(0)
    return mean * (mean.abs() > 4 * samples.std(0) / len(samples) ** 0.5)
