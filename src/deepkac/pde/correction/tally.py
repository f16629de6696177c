"""What the paths drawn with one length of step have shown."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.core.moments import Moments
from deepkac.core.noise import Noise
from deepkac.core.ranks import mean_over_ranks
from deepkac.dynamics.importance import Draws
from deepkac.pde.correction.bar import ROUNDING
from deepkac.pde.correction.control_variate import ControlledMean
from deepkac.pde.correction.driverless import Driverless
from deepkac.pde.correction.remainder import Remainder
from deepkac.pde.correction.samplers.base import Checks, Draw, Sampler
from deepkac.pde.correction.weighting import RARE_WEIGHT, Weighting, weighted

_BRANCHED_PATHS = 1024


class Linearisation(NamedTuple):
    """What Newton's step likely leaves, the least and the most, and the error that it corrects."""

    likely: float = 0.0
    low: float = 0.0
    high: float = 0.0
    error: float = 1.0

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def contraction(self) -> float:
        """Each of Newton's steps shrinks the error by about this factor, if it converges at all."""
        return self.size / self.error

    @property
    def allowance(self) -> float:
        second_order = max(self.high - self.likely, self.likely - self.low) + abs(self.likely) / 4
        return second_order + 2 * self.contraction * self.size


class Tally:
    """It begins with a checked draw, which settles the control variates and where f is probed."""

    def __init__(
        self,
        sampler: Sampler,
        level: int,
        weighting: Weighting,
        driverless: Driverless,
        first: Draw,
        noise: Noise,
    ) -> None:
        sample, twins, checks = first
        assert checks is not None
        self.sampler, self.level, self.weighting, self.own_value = (
            sampler,
            level,
            weighting,
            sampler.own_value(),
        )
        self.remainder = Remainder(sampler.equation, checks.trail, sample.draws, noise)
        # Undoing a strong tilt takes weights so uneven that no sample shows their variance.
        twins = twins if self.remainder.tilt_energy < 1 else None
        self.mean = ControlledMean(
            weighting.estimates(sample), twins, sampler.nodes(level), driverless, self.own_value
        )
        total, count = (
            _of_common_paths(part, sample.draws).sum() for part in (sample.values, sample.values**0)
        )
        self.typical, self.returned = (
            float(mean_over_ranks(total / count)),
            _best_return(checks, sample.draws),
        )
        self.values, self.step_effects = Moments(self.own_value), Moments()
        self.squares, self.probe_squares, self.quadrature_squares = Moments(), Moments(), Moments()
        self.y_variance, self.large_errors = math.inf, Moments()
        witnesses = sampler.pilot.findings.witnesses
        self.witnessed = (
            sum(found.weighted_gain(weighting.proposal) for found in witnesses) if weighting.proposal else 0.0
        )
        self.add(first)

    def add(self, draw: Draw) -> None:
        sample, twins, checks = draw
        self.values.add(values := self.weighting.estimates(sample))
        self.mean.add(values, twins)
        errors = sample.values - self.typical
        self.squares.add(_of_common_paths(errors.square(), sample.draws))
        self.large_errors.add(errors.abs() > self.needle / 4)
        if checks is not None:
            effects = checks.step_effects + self.returned * checks.martingale_effects
            self.step_effects.add(weighted(effects, sample.draws))
            self.probe_squares.add(_of_common_paths(checks.probe_squares, sample.draws))
            self.quadrature_squares.add(_of_common_paths(checks.quadrature_squares, sample.draws))

    @property
    def is_finite(self) -> bool:
        parts = (self.values, self.mean.adjusted, self.step_effects, self.probe_squares)
        return all(moments.is_finite for moments in parts)

    @property
    def needle(self) -> float:
        """What a path gains by ending on g's thinnest spike."""
        return self.sampler.gain(self.sampler.pilot.findings.needle * self.remainder.last_discount)

    @property
    def unmet(self) -> float:
        """What the search saw, and too few paths met to show in their variance, or the sampler cannot see."""
        is_met = self.large_errors.mean * self.large_errors.count > 4.5
        regions = self.sampler.gain(self.witnessed * self.remainder.last_discount)
        missed = (2 * regions + (0.0 if is_met else 8 * self.needle)) / self.values.count
        return missed + self.sampler.blind_spot * self.remainder.last_discount

    def linearisation(self) -> Linearisation:
        if self.sampler.is_linear:
            return Linearisation()
        probes, far = self.probe_squares, self.weighting.far_variance
        # The probes' noise, and the quadrature's, add to the variance without being errors in z.
        signal = max(self.squares.mean - probes.mean, 0.0) + far
        most = signal + 2 * math.hypot(self.squares.stderr, probes.stderr)
        likely = max(signal - max(self.quadrature_squares.mean, 0.0), 0.0)
        in_y = min(most - far if self.weighting.proposal else most, self.y_variance)
        error = math.hypot(self.values.mean - self.own_value, math.sqrt(most), self.remainder.typical_error)
        error += 100 * ROUNDING * abs(self.values.mean)
        return Linearisation(self.remainder.likely(likely), *self.remainder.range(in_y, most), error or 1.0)

    def measure_y_error(self, noise: Noise) -> None:
        """The paths' variance only bounds û's squared error. Where that costs width, measure it.

        It is the mean product of two independent corrections from the same point.
        """
        if self.linearisation().size < max(self.mean.stderr, 1e-3 * abs(self.mean.mean)):
            return
        if points := self.remainder.sensitive_points(_BRANCHED_PATHS, self.squares.mean, noise):
            first, second = (self.sampler.corrections(*points, self.level, noise) for _ in range(2))
            (products := Moments()).add(first * second)
            if products.is_finite:
                self.y_variance = 2 * (max(products.mean, 0) + 2 * products.stderr)


def _best_return(checks: Checks, draws: Draws | None) -> float:
    """The martingale's change has mean zero, so any share of it may be put back into the step's effect."""
    effects, changes = (
        weighted(part, draws).double() for part in (checks.step_effects, checks.martingale_effects)
    )
    cross, square = mean_over_ranks(torch.stack([effects @ changes, changes @ changes]))
    return float((-cross / square).nan_to_num(0.0, 0.0, 0.0).clamp(0, 1))


def _of_common_paths(values: Tensor, draws: Draws | None) -> Tensor:
    """Weighted, and without the rare paths, whose errors the weighting has measured."""
    if draws is None:
        return values
    return weighted(values, draws).where(draws.log_weights >= math.log(RARE_WEIGHT), 0.0)
