"""Spends a budget of paths, and adds up what is known of the error."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from deepkac.core.errors import NumericalError
from deepkac.core.estimate import Estimate
from deepkac.core.ranks import rank, world_size
from deepkac.pde.answer import FunctionAnswer, PathAnswer
from deepkac.pde.error_bar.control import ControlledMean
from deepkac.pde.error_bar.driverless import Driverless
from deepkac.pde.error_bar.moments import Moments
from deepkac.pde.error_bar.remainder import Remainder
from deepkac.pde.error_bar.samplers import Sampler
from deepkac.pde.pilot import Traits

ROUNDING = 4 * torch.finfo(torch.float32).eps  # of the value; networks work in float32
_MOST_DOUBLINGS = 4
_FEWEST_PATHS = 512


@dataclass(frozen=True)
class ErrorBar:
    """The corrected value, that with f = 0, the three parts of the half-width, and the work behind it."""

    value: Estimate
    driverless: Estimate
    sampling: float
    linearisation: float
    time_step: float
    paths: int
    nodes: int


class Survey:
    """The paths drawn so far for u(t, x). `extend` draws more, and `error_bar` sums them up."""

    @torch.no_grad()
    def __init__(
        self, answer: FunctionAnswer | PathAnswer, traits: Traits, t: float, x: Tensor, points: int, seed: int
    ) -> None:
        """Doubles the nodes of a path while the time step's effect would outweigh the sampling error."""
        self.equation, self.traits = answer.equation, traits
        self.sampler = Sampler.of(answer, traits, t, x)
        self.driverless = Driverless(self.equation, traits.process_steps, t, x, seed)
        self.own_value = self.sampler.own_value()
        self.noises = (self.equation.noise(seed, "error bar", rank(), batch) for batch in itertools.count())
        for doubling in range(_MOST_DOUBLINGS + 1):
            self.nodes = self.sampler.first_nodes << doubling
            self.values, self.step_effects = Moments(self.own_value), Moments()
            self.probe_squares, self.quadrature_squares = Moments(), Moments()
            self._draw(max(256, points // self.nodes // 16), checked=True)
            if not self._step_is_too_long(points):
                self._draw_until(points // 3)
                if not self._step_is_too_long(points):
                    break
        self.extend(points)

    @torch.no_grad()
    def extend(self, points: int) -> None:
        """Draw paths until they hold `points` nodes in all, or only rounding is left to gain."""
        self._draw_until(points)
        if not self._is_finite():
            raise NumericalError(
                "Some paths gave no finite value, even with short steps. Either the solution blows up before "
                "the horizon, which should then be shortened, or f, g or the process is not finite somewhere "
                "that paths reach: clamp the argument of any log, root or division."
            )
        self.mean.balance()

    @torch.no_grad()
    def error_bar(self) -> ErrorBar:
        values, effects = self.mean.adjusted, self.step_effects
        remainder, linearisation = self._linearisation()
        # At first order in the step, what one halving changed is what is still missing; other orders are
        # allowed for by as much again. A change that noise could explain is left out.
        trusted = effects.mean**2 / (effects.mean**2 + 4 * effects.stderr**2 or 1.0)
        stderr = math.hypot(self.mean.stderr, effects.stderr)
        time_step = trusted * abs(effects.mean)
        mean = self.mean.mean + trusted * effects.mean + remainder
        unmet = self.traits.rare_payoff * self.mean.unmet_share + 3 * self.traits.rare_driver / values.count
        bias = linearisation + time_step + unmet + ROUNDING * abs(mean)
        value = Estimate.around(mean, stderr, quantile=values.quantile, bias=bias)
        return ErrorBar(
            value,
            self.driverless.estimate,
            values.quantile * stderr + unmet,
            linearisation,
            time_step,
            values.count,
            self.nodes,
        )

    def _linearisation(self) -> tuple[float, float]:
        """The likely remainder of Newton's step, and how far from it the true one may be."""
        values, probes = self.values, self.probe_squares
        # The probes' noise, and the quadrature's, add to the variance without being errors in z.
        signal = max(values.variance - probes.mean, 0.0)
        most = signal + 2 * math.hypot(values.variance * math.sqrt(2 / values.freedom), probes.stderr)
        likely = max(signal - max(self.quadrature_squares.mean, 0.0), 0.0)
        y_error = math.hypot(values.mean - self.own_value, math.sqrt(most), self.remainder.typical_error)
        centre, (low, high) = self.remainder.likely(likely), self.remainder.range(most)
        # Each of Newton's steps shrinks the error by about this factor, if it converges at all.
        contraction = max(-low, high) / (y_error + 100 * ROUNDING * abs(values.mean) or 1.0)
        if not contraction < 0.75:
            raise NumericalError(
                f"The solver cannot vouch for its answer, {self.own_value:.6g}: its error, about "
                f"{y_error:.2g}, is too large for so non-linear an f. Try a higher effort. If that fails "
                "too, the solution may blow up before the horizon: see how it grows over shorter ones."
            )
        second_order = max(high - centre, centre - low) + abs(centre) / 4
        return centre, second_order + 2 * contraction * max(-low, high)

    def _step_is_too_long(self, points: int) -> bool:
        if not self._is_finite():
            return True
        final_stderr = math.sqrt(self.mean.adjusted.variance / self._paths_for(points))
        effect = abs(self.step_effects.mean) - 2 * self.step_effects.stderr
        return effect > final_stderr + ROUNDING * abs(self.own_value)

    def _draw_until(self, points: int) -> None:
        values, effects = self.mean.adjusted, self.step_effects
        while self._is_finite() and (missing := self._paths_for(points) - values.count) > 0:
            if values.count >= _FEWEST_PATHS and values.stderr < ROUNDING * abs(self.own_value) / 2:
                break
            # As in multilevel Monte Carlo, the correction gets paths in proportion to its spread.
            share = min(1.0, math.sqrt(effects.variance / (values.variance or 1.0)))
            self._draw(
                max(missing, 64),
                checked=effects.count < share * (values.count + min(missing, self._batch()) / 2),
            )

    def _draw(self, wanted: int, *, checked: bool) -> None:
        noise = next(self.noises)
        paths = min(self._batch(), -(-wanted // world_size()))
        values, twins, checks = self.sampler.draw(paths, self.nodes, noise, checked=checked)
        if checks is not None:
            if not self.values.count:
                self.remainder = Remainder(self.equation, checks.trail, noise)
                # Undoing a strong tilt takes weights so uneven that no sample shows their variance.
                twins = twins if self.remainder.tilt_energy < 1 else None
                self.mean = ControlledMean(values, twins, self.nodes, self.driverless, self.own_value)
                if self.traits.rare_payoff and twins is not None:
                    self.mean.for_rare_payoff(checks.trail.discounts[-1], self.remainder.tilt_energy)
            self.step_effects.add(checks.step_effects)
            self.probe_squares.add(checks.probe_squares)
            self.quadrature_squares.add(checks.quadrature_squares)
        self.values.add(values)
        self.mean.add(values, twins)

    def _paths_for(self, points: int) -> int:
        return max(self.sampler.nodes_a_point * points // self.nodes, _FEWEST_PATHS)

    def _batch(self) -> int:
        """Paths at a time: enough to hide Python's overhead, and few enough to bound memory."""
        steps = self.nodes * max(1, self.traits.process_steps // 16)
        paths = min(4096, 2**21 // (steps * max(self.equation.dim, self.equation.noise_dim)))
        return max(16, paths if self.equation.device.type == "cpu" else 32 * paths)

    def _is_finite(self) -> bool:
        return all(
            m.is_finite for m in (self.values, self.mean.adjusted, self.step_effects, self.probe_squares)
        )
