"""What one Newton step leaves out: E∫Γ·(f(u, z) − its linearisation at (û, ẑ)) dt."""

import math

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.core.ranks import mean_over_ranks
from deepkac.pde.calculus import dot, unit
from deepkac.pde.equation import Equation
from deepkac.pde.error_bar.samplers import Trail

_POINTS = 2048


class Remainder:
    """Finds it by differences of f, which see kinks as well as curvature.

    The variance of the paths' estimates is E∫Γ²|z − ẑ|²dt, so the size of the error in z is known. Its
    direction is not: a random one gives the likely remainder, and those that f can single out give a range.
    """

    def __init__(self, equation: Equation, trail: Trail, noise: Noise) -> None:
        paths = min(trail.t.shape[1], max(32, _POINTS // len(trail.t)))
        t, x, self.y, self.z, gamma, weights = (
            part[:, :paths].flatten(0, 1) for part in vars(trail).values()
        )
        self.f = lambda y, z: equation.f(t, x, y, z).detach()
        f, self.growth, self.tilt = equation.linearised(t, x, self.y, self.z)
        self.base, self.weights = f.detach(), (gamma * weights).double() / paths
        self.exposure = float(mean_over_ranks(self.weights @ gamma.double()))
        self.tilt_energy = float(mean_over_ranks(weights @ dot(self.tilt, self.tilt))) / paths
        random = unit(noise.normal(*self.z.shape))
        bend = equation.linearised(t, x, self.y, self.z + 0.1 * self.z.norm(dim=-1, keepdim=True) * random)[2]
        self.directions = [random, unit(self.z), unit(self.tilt), unit(bend - self.tilt)]

    def likely(self, variance: float) -> float:
        sides = [self._integral(0.0, sign * self._z_error(variance) * self.directions[0]) for sign in (1, -1)]
        return float(mean_over_ranks(torch.stack(sides).mean()))

    def range(self, y_error: float, variance: float) -> tuple[float, float]:
        integrals = [
            self._integral(y_sign * y_error, z_sign * self._z_error(variance) * direction)
            for direction in self.directions
            for y_sign in (1, -1)
            for z_sign in (1, -1)
        ]
        low, high = mean_over_ranks(torch.stack(integrals)).aminmax()
        return float(low), float(high)

    def _z_error(self, variance: float) -> float:
        return math.sqrt(variance / self.exposure)

    def _integral(self, y_step: float, z_step: Tensor) -> Tensor:
        y, z = self.y + y_step, self.z + z_step
        gaps = self.f(y, z) - self.base - self.growth * (y - self.y) - dot(self.tilt, z - self.z)
        # A step may leave f's domain, where u itself cannot be.
        return self.weights @ gaps.nan_to_num(0.0, 0.0, 0.0).double()
