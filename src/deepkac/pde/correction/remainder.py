"""What one Newton step leaves out: E∫Γ·(f(u, z) − its linearisation at (û, ẑ)) dt."""

import math

import torch
from torch import Tensor

from deepkac.core.calculus import dot, exponential_mean, tail_sums, unit
from deepkac.core.noise import Noise
from deepkac.core.ranks import mean_over_ranks
from deepkac.dynamics.importance import Draws
from deepkac.pde.correction.samplers.base import Trail
from deepkac.pde.correction.weighting import RARE_WEIGHT, weighted
from deepkac.pde.equation import Equation

_POINTS = 2048


class Remainder:
    """Finds it by differences of f, which see kinks as well as curvature.

    The variance of the paths' estimates is E∫Γ²|z − ẑ|²dt, so the size of the error in z is known. Its
    direction is not: a random one gives the likely remainder, and those that f can single out give a range.
    """

    def __init__(self, equation: Equation, trail: Trail, draws: Draws | None, noise: Noise) -> None:
        nodes, points = len(trail.t), _POINTS if draws is None else 4 * _POINTS
        paths = min(trail.t.shape[1], max(32, points // nodes))
        shares = weighted(torch.ones_like(trail.t[0]), draws)[:paths].to(trail.t)
        parts = (trail.t, trail.x, trail.y, trail.z, trail.discounts, trail.weights)
        t, x, self.y, self.z, gamma, self.steps = (part[:, :paths].flatten(0, 1) for part in parts)
        self.t, self.x = t, x
        self.f = lambda y, z: equation.f.bounded(t, x, y, z).detach()
        f, self.growth, self.tilt = equation.f.linearised(t, x, self.y, self.z)
        weights, self.nodes = self.steps * shares.repeat(nodes) / paths, nodes
        self.base, self.weights = f.detach(), (gamma * weights).double().nan_to_num(0.0, 0.0, 0.0)
        self.tilt_energy = float(mean_over_ranks(weights @ dot(self.tilt, self.tilt)))
        rates = (-self.growth * self.steps).view(nodes, -1) * nodes
        self.stiffness = float(mean_over_ranks(rates.quantile(0.99)))  # −∂f/∂y times a step, times the steps

        # An error that Γ has magnified on its way back to the start was smaller where it arose.
        self.shape = 1 / gamma.clamp(min=1)
        self.exposure = float(
            mean_over_ranks(weights @ (gamma * self.shape).square().nan_to_num(0.0, 0.0, 0.0))
        )
        terms, discounts = (
            weighted(part, draws).mean(1).to(t) for part in (trail.terms[1:], trail.discounts)
        )
        self.last_discount = float(mean_over_ranks(discounts[-1]))
        self.mean_error = (tail_sums(terms) / discounts).nan_to_num(0.0, 0.0, 0.0).repeat_interleave(paths)
        self.typical_error = float(mean_over_ranks(tail_sums(terms).square().mean().sqrt()))
        # A rare path's error is nothing like the usual one, and its own later terms are the only guide to it.
        own_errors = tail_sums(trail.terms[1:, :paths]) / trail.discounts[:, :paths]
        self.own_errors = own_errors.nan_to_num(0.0, 0.0, 0.0).flatten()
        self.rare_error = self.own_errors * (shares < RARE_WEIGHT).repeat(nodes)
        random = unit(noise.normal(*self.z.shape))
        bend = equation.f.linearised(t, x, self.y, self.z + 0.1 * self.z.norm(dim=-1, keepdim=True) * random)[
            2
        ]
        self.directions = [random, unit(self.z), unit(self.tilt), unit(bend - self.tilt)]

    def likely(self, variance: float) -> float:
        z_step = self._z_error(variance) * self.directions[0]
        return float(mean_over_ranks(self.weights @ (self._gaps(0.0, z_step) + self._gaps(0.0, -z_step)))) / 2

    def range(self, y_variance: float, z_variance: float) -> tuple[float, float]:
        """The error in y is the same everywhere or, if that gives less, taken from each path's own terms."""
        z_steps = [
            sign * self._z_error(z_variance) * direction for direction in self.directions for sign in (1, -1)
        ]
        even = torch.hypot(self.mean_error, math.sqrt(y_variance) * self.shape)
        own = torch.hypot(self.mean_error, 1.5 * self.own_errors)
        choices = [[self.rare_error + even, self.rare_error - even], [own, -own]]
        found = [[(y_step, *self._in_y(y_step)) for y_step in choice] for choice in choices]
        sizes = mean_over_ranks(torch.stack([max(abs(part) for _, _, part in choice) for choice in found]))
        integrals = [
            part + self.weights @ (self._gaps(y_step, z_step) - gaps)
            for y_step, gaps, part in found[int(sizes.argmin())]
            for z_step in z_steps
        ]
        low, high = mean_over_ranks(torch.stack(integrals)).aminmax()
        return float(low), float(high)

    def sensitive_points(self, count: int, variance: float, noise: Noise) -> tuple[Tensor, Tensor] | None:
        """Points (t, x), drawn by how much an error in y there adds to the remainder, if it adds anywhere."""
        y_step = math.sqrt(variance) * self.shape
        gaps = sum(self._gaps(sign * y_step, 0.0).abs() for sign in (1, -1))
        totals = (self.weights * gaps).cumsum(0)
        if not mean_over_ranks(totals[-1]) > 1e-4 * math.sqrt(variance):
            return None
        rows = torch.bucketize(noise.uniform(count) * totals[-1], totals[:-1])
        return self.t[rows], self.x[rows]

    def _in_y(self, y_step: Tensor) -> tuple[Tensor, Tensor]:
        """The gaps of a step in y, and their integral. Each acts as an extra ∂f/∂y on the later ones."""
        gaps = self._gaps(y_step, 0.0)
        exponents = (
            ((gaps / y_step).nan_to_num(0.0, 0.0, 0.0) * self.steps).view(self.nodes, -1).clamp(max=30)
        )
        feedback = (exponents.cumsum(0) - exponents).clamp(max=30).exp() * exponential_mean(exponents)
        return gaps, self.weights @ (gaps * feedback.flatten())

    def _z_error(self, variance: float) -> Tensor:
        return math.sqrt(variance / (self.exposure or 1.0)) * self.shape[:, None]

    def _gaps(self, y_step: Tensor | float, z_step: Tensor | float) -> Tensor:
        y, z = self.y + y_step, self.z + z_step
        f = self.f(y, z)
        gaps = f - self.base - self.growth * (y - self.y) - dot(self.tilt, z - self.z)
        # A step may leave f's domain, where u itself cannot be.
        return gaps.nan_to_num(0.0, 0.0, 0.0).double()
