"""What one Newton step leaves out: E∫Γ·(f(u, z) − its linearisation at (û, ẑ)) dt."""

import math

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.core.ranks import mean_over_ranks
from deepkac.pde.calculus import dot, tail_sums, unit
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
        parts = (trail.t, trail.x, trail.y, trail.z, trail.discounts, trail.weights)
        t, x, self.y, self.z, gamma, weights = (part[:, :paths].flatten(0, 1) for part in parts)
        self.f = lambda y, z: equation.f(t, x, y, z).detach()
        f, self.growth, self.tilt = equation.linearised(t, x, self.y, self.z)
        self.base, self.weights = f.detach(), (gamma * weights).double() / paths
        self.tilt_energy = float(mean_over_ranks(weights @ dot(self.tilt, self.tilt))) / paths

        # An error that Γ has magnified on its way back to the start was smaller where it arose.
        self.shape = 1 / gamma.clamp(min=1)
        self.exposure = float(mean_over_ranks(weights @ (gamma * self.shape).square())) / paths
        later_terms = tail_sums(trail.terms[1:].mean(1))
        self.mean_error = (later_terms / trail.discounts.mean(1)).repeat_interleave(paths)
        self.typical_error = float(mean_over_ranks(later_terms.square().mean().sqrt()))
        random = unit(noise.normal(*self.z.shape))
        bend = equation.linearised(t, x, self.y, self.z + 0.1 * self.z.norm(dim=-1, keepdim=True) * random)[2]
        self.directions = [random, unit(self.z), unit(self.tilt), unit(bend - self.tilt)]

    def likely(self, variance: float) -> float:
        z_step = self._z_error(variance) * self.directions[0]
        return float(mean_over_ranks(self._integral(0.0, z_step) + self._integral(0.0, -z_step))) / 2

    def range(self, variance: float) -> tuple[float, float]:
        y_error = torch.hypot(self.mean_error, math.sqrt(variance) * self.shape)
        integrals = [
            self._integral(y_sign * y_error, z_sign * self._z_error(variance) * direction)
            for direction in self.directions
            for y_sign in (1, -1)
            for z_sign in (1, -1)
        ]
        low, high = mean_over_ranks(torch.stack(integrals)).aminmax()
        return float(low), float(high)

    def _z_error(self, variance: float) -> Tensor:
        return math.sqrt(variance / (self.exposure or 1.0)) * self.shape[:, None]

    def _integral(self, y_step: Tensor | float, z_step: Tensor) -> Tensor:
        y, z = self.y + y_step, self.z + z_step
        gaps = self.f(y, z) - self.base - self.growth * (y - self.y) - dot(self.tilt, z - self.z)
        # A step may leave f's domain, where u itself cannot be.
        return self.weights @ gaps.nan_to_num(0.0, 0.0, 0.0).double()
