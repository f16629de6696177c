"""Spends a budget of paths, and adds up what is known of the error."""

import itertools
import math
from dataclasses import dataclass

import torch

from deepkac.core.errors import NumericalError
from deepkac.core.estimate import Estimate
from deepkac.core.ranks import rank, world_size
from deepkac.pde.error_bar.moments import Moments
from deepkac.pde.error_bar.remainder import Remainder
from deepkac.pde.error_bar.samplers import Sampler

_ROUNDING = 4 * torch.finfo(torch.float32).eps  # networks work in float32
_MOST_DOUBLINGS = 4
_FEWEST_PATHS = 512


@dataclass(frozen=True)
class ErrorBar:
    """The corrected value, and the three parts of its half-width."""

    value: Estimate
    sampling: float
    linearisation: float
    time_step: float
    paths: int
    nodes: int


class Survey:
    """The paths drawn so far for one point. `extend` draws more, and `error_bar` sums them up."""

    @torch.no_grad()
    def __init__(self, sampler: Sampler, points: int, seed: int) -> None:
        """Choose the number of nodes: double it while the time step's effect would outweigh sampling error."""
        self.sampler, self.equation, self.own_value = sampler, sampler.equation, sampler.own_value()
        self.noises = (self.equation.noise(seed, "error bar", rank(), batch) for batch in itertools.count())
        for doubling in range(_MOST_DOUBLINGS + 1):
            self.nodes = sampler.first_nodes << doubling
            self.values, self.step_effects = Moments(self.own_value), Moments()
            self.probe_squares, self.quadrature_squares = Moments(), Moments()
            self._draw(min(self._batch(), max(128, points // self.nodes // 16 // world_size())), checked=True)
            if self._is_finite():
                final_stderr = math.sqrt(self.values.variance / max(points / self.nodes, _FEWEST_PATHS))
                effect = abs(self.step_effects.mean) - 2 * self.step_effects.stderr
                if effect <= 2 * final_stderr + _ROUNDING * abs(self.own_value):
                    break
        self.extend(points)

    @torch.no_grad()
    def extend(self, points: int) -> None:
        """Draw paths until they hold `points` nodes in all, or only rounding is left to gain."""
        while (
            self._is_finite()
            and (missing := max(points // self.nodes, _FEWEST_PATHS) - self.values.count) > 0
        ):
            if (
                self.values.count >= _FEWEST_PATHS
                and self.values.stderr < _ROUNDING * abs(self.own_value) / 2
            ):
                break
            # As in multilevel Monte Carlo, the correction gets paths in proportion to its spread.
            share = 0.5 * math.sqrt(self.step_effects.variance / (self.values.variance or 1.0))
            checked = self.step_effects.count < min(share, 1.0) * self.values.count
            self._draw(min(self._batch(), max(64, -(-missing // world_size()))), checked=checked)
        if not self._is_finite():
            raise NumericalError(
                "Some paths gave no finite value, even with short steps. Either the solution blows up before "
                "the horizon, which should then be shortened, or f, g or the process is not finite somewhere "
                "that paths reach: clamp the argument of any log, root or division."
            )

    @torch.no_grad()
    def error_bar(self) -> ErrorBar:
        values, effects = self.values, self.step_effects
        remainder, linearisation = self._linearisation()
        # The bias is of first order in the step, so what one halving changed is what is still missing.
        # A change that noise could explain is left out, and its whole size allowed for.
        trusted = effects.mean**2 / (effects.mean**2 + 4 * effects.stderr**2 or 1.0)
        stderr = math.hypot(values.stderr, trusted * effects.stderr)
        time_step = (1 - trusted / 2) * abs(effects.mean)
        mean = values.mean + trusted * effects.mean + remainder
        bias = linearisation + time_step + _ROUNDING * abs(mean)
        value = Estimate.around(mean, stderr, quantile=values.quantile, bias=bias)
        return ErrorBar(value, values.quantile * stderr, linearisation, time_step, values.count, self.nodes)

    def _linearisation(self) -> tuple[float, float]:
        """The likely remainder of Newton's step, and how far from it the true one may be."""
        values, probes = self.values, self.probe_squares
        # The probes' noise, and the quadrature's, add to the variance without being errors in z.
        signal = max(values.variance - probes.mean, 0.0)
        most = signal + 2 * math.hypot(values.variance * math.sqrt(2 / values.freedom), probes.stderr)
        likely = max(signal - max(self.quadrature_squares.mean, 0.0), 0.0)
        y_error = math.sqrt((values.mean - self.own_value) ** 2 + most)
        centre, (low, high) = self.remainder.likely(likely), self.remainder.range(y_error, most)
        # Each of Newton's steps shrinks the error by about this factor, if it converges at all.
        contraction = max(-low, high) / (y_error + 100 * _ROUNDING * abs(values.mean) or 1.0)
        if not contraction < 0.75:
            raise NumericalError(
                f"The solver cannot vouch for its answer: its error, about {y_error:.2g}, is too large for so "
                "non-linear an f. Try a higher effort. If that fails too, the solution may blow up before the "
                "horizon: solve with a shorter one, and watch whether the value grows without bound."
            )
        return centre, max(high - centre, centre - low) * (1 + 2 * contraction) + abs(centre) * (
            0.25 + contraction
        )

    def _draw(self, paths: int, *, checked: bool) -> None:
        noise = next(self.noises)
        values, checks = self.sampler.draw(paths, self.nodes, noise, checked=checked)
        if checks is not None:
            if not self.values.count:
                self.remainder = Remainder(self.equation, checks.trail, noise)
            self.step_effects.add(checks.step_effects)
            self.probe_squares.add(checks.probe_squares)
            self.quadrature_squares.add(checks.quadrature_squares)
        self.values.add(values)

    def _batch(self) -> int:
        """Paths at a time: enough to hide Python's overhead, and few enough to bound memory."""
        steps = self.nodes * max(1, self.sampler.process_steps // 16)
        most = 1 if self.equation.device.type == "cpu" else 32
        return max(16, most * min(4096, 2**21 // (steps * max(self.equation.dim, self.equation.noise_dim))))

    def _is_finite(self) -> bool:
        return self.values.is_finite and self.step_effects.is_finite and self.probe_squares.is_finite
