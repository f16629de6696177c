"""Spends a budget of paths, and adds up what is known of the error."""

import itertools
import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepkac.core.errors import NumericalError
from deepkac.core.estimate import Estimate
from deepkac.core.noise import Noise
from deepkac.core.ranks import mean_over_ranks, rank, world_size
from deepkac.pde.error_bar.by_increments import ByIncrements
from deepkac.pde.error_bar.control import ControlledMean
from deepkac.pde.error_bar.driverless import Driverless
from deepkac.pde.error_bar.moments import Moments
from deepkac.pde.error_bar.remainder import Remainder
from deepkac.pde.error_bar.samplers import ROUNDING, Checks, Draw, Sampler
from deepkac.pde.error_bar.step_bias import StepBias, step_bias
from deepkac.pde.error_bar.weighting import RARE_WEIGHT, Sample, far_variance, learn_weighting, weighted
from deepkac.pde.proposal import Draws, Proposal

_FEWEST_PATHS = 512
_BRANCHED_PATHS = 1024
_MOST_CONTRACTION = 2.0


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
    def __init__(self, sampler: Sampler, driverless: Driverless, points: int, seed: int) -> None:
        """Halves the steps of a path while their effect would outweigh the sampling error."""
        self.sampler, self.driverless = sampler, driverless
        self.equation, self.pilot, self.own_value = sampler.equation, sampler.pilot, sampler.own_value()
        self.noises = (self.equation.noise(seed, "error bar", rank(), batch) for batch in itertools.count())
        self.level, self.earlier_effects, self.y_variance = sampler.first_level, None, math.inf
        trial = self.equation.noise(seed, "trial")  # the same on every rank, so that they all decide alike
        self.weighting = learn_weighting(
            lambda proposal: self._trial(sampler, self.level, proposal, points, trial),
            self.pilot.findings.proposal,
            curvature=self.pilot.findings.curvature,
            gain=math.inf if sampler.has_twins else 2.0,
        )
        if self.pilot.findings.has_barrier and not sampler.is_linear:
            # A poor network's drift may turn paths away from a far gain, so look without it too.
            scout = ByIncrements(sampler.answer, self.pilot, sampler.t, sampler.x, tilted=False)
            sample = self._trial(scout, scout.first_level + 2, self.pilot.findings.proposal, points, trial)
            missed = far_variance(sample, self.pilot.findings.curvature, self.weighting.centre)
            self.weighting = replace(self.weighting, far_variance=max(missed, self.weighting.far_variance))
        affordable = (level for level in range(self.level, sampler.last_level) if sampler.paths_for(points, level + 1) < _FEWEST_PATHS / 4)
        last_level = max(self.level + 1, next(affordable, sampler.last_level))
        while True:
            self.values, self.step_effects, self.squares = Moments(self.own_value), Moments(), Moments()
            self.probe_squares, self.quadrature_squares = Moments(), Moments()
            self._draw_until(max(256, self._paths_for(points) // 16), checked=True)
            if not self._step_is_too_long(points):
                self._draw_until(self._paths_for(points // 3))
            if not self._is_finite():  # shorter steps cure an overshoot at once, or not at all
                last_level = min(last_level, sampler.first_level + 2)
            if not self._step_is_too_long(points) or self.level >= last_level:
                break
            self.level, self.earlier_effects = self.level + 1, self.step_effects if self._is_finite() else None
        self.extend(points)
        self._measure_y_error()

    @torch.no_grad()
    def extend(self, points: int) -> None:
        """Draw paths until they have cost as much as `points` residuals, or only rounding is left to gain."""
        self._draw_until(self._paths_for(points))
        if not self._is_finite():
            raise NumericalError(
                "Some paths gave no finite value, even with short steps. If f, g or the process takes a log or "
                "a root, or divides, clamp the argument. Otherwise try a higher effort."
            )
        self.mean.balance()

    @torch.no_grad()
    def error_bar(self) -> ErrorBar:
        values, step = self.mean.adjusted, self._step_bias()
        remainder, linearisation = self._linearisation()
        stderr = math.hypot(self.mean.stderr, step.stderr)
        mean = self.mean.mean + step.correction + remainder
        bias = linearisation + step.allowance + self.sampler.rounding * abs(mean)
        bar = ErrorBar(
            Estimate.around(mean, stderr, quantile=values.quantile, bias=bias),
            self.driverless.estimate,
            values.quantile * stderr,
            linearisation,
            step.allowance,
            values.count,
            self.sampler.nodes(self.level),
        )
        bar = self.sampler.finished(bar)
        lost_in_time = self.equation.timeline.rounding * (abs(bar.value.mean) + self.pilot.spread)
        return replace(bar, value=bar.value.widened(lost_in_time))

    def _remainder(self) -> tuple[float, float, float, float]:
        """What Newton's step likely leaves, the least and the most, and their size beside the error's."""
        if self.sampler.is_linear:
            return 0.0, 0.0, 0.0, 0.0
        values, probes, squares = self.values, self.probe_squares, self.squares
        # The probes' noise, and the quadrature's, add to the variance without being errors in z.
        signal = max(squares.mean - probes.mean, 0.0) + self.weighting.far_variance
        most = signal + 2 * math.hypot(squares.stderr, probes.stderr)
        common = most - (self.weighting.far_variance if self.weighting.proposal else 0.0)
        likely = max(signal - max(self.quadrature_squares.mean, 0.0), 0.0)
        y_error = math.hypot(values.mean - self.own_value, math.sqrt(most), self.remainder.typical_error)
        centre, (low, high) = self.remainder.likely(likely), self.remainder.range(min(common, self.y_variance), most)
        # Each of Newton's steps shrinks the error by about this factor, if it converges at all.
        contraction = max(-low, high) / (y_error + 100 * ROUNDING * abs(values.mean) or 1.0)
        self.y_error = y_error
        return centre, low, high, contraction

    @torch.no_grad()
    def _measure_y_error(self) -> None:
        """The paths' variance only bounds û's squared error. Where that costs width, measure it.

        It is the mean product of two independent corrections from the same point.
        """
        _, low, high, _ = self._remainder()
        if max(-low, high) < max(self.mean.stderr, 1e-3 * abs(self.mean.mean)):
            return
        noise = next(self.noises)
        if points := self.remainder.sensitive_points(_BRANCHED_PATHS, self.squares.mean, noise):
            first, second = (self.sampler.corrections(*points, noise) for _ in range(2))
            if first is not None and second is not None:
                (products := Moments()).add(first * second)
                if products.is_finite:
                    self.y_variance = 2 * (max(products.mean, 0) + 2 * products.stderr)

    def _linearisation(self) -> tuple[float, float]:
        """The likely remainder of Newton's step, and how far from it the true one may be."""
        centre, low, high, contraction = self._remainder()
        if not contraction < _MOST_CONTRACTION:
            raise NumericalError(
                f"The solver cannot vouch for its answer, {self.own_value:.6g}: its error, about "
                f"{self.y_error:.2g}, is too large for so non-linear an f. Try a higher effort."
            )
        second_order = max(high - centre, centre - low) + abs(centre) / 4
        return centre, second_order + 2 * contraction * max(-low, high)

    def _step_bias(self) -> StepBias:
        resolved = self.pilot.stiffness < self.sampler.nodes(self.level)
        return step_bias(self.step_effects, self.earlier_effects, irregular=self.pilot.irregular, resolved=resolved, exact=self.equation.process.exact)

    def _step_is_too_long(self, points: int) -> bool:
        if not self._is_finite():
            return True
        final_stderr = math.sqrt(self.mean.adjusted.variance / self._paths_for(points))
        effect = abs(self.step_effects.mean) - 2 * self.step_effects.stderr
        # Sums that agree prove little while a step is longer than f takes to act.
        is_blind = self.pilot.stiffness > 2 * self.sampler.nodes(self.level) and self.earlier_effects is None
        if not is_blind and effect <= final_stderr + self.sampler.rounding * abs(self.own_value):
            return False
        # Shorter steps cannot mend what the network got wrong, unless it only seems so because of them.
        centre, low, high, contraction = self._remainder()
        return is_blind or (effect > (high - low + abs(centre)) / 8 and (contraction < 3 or self.level < self.sampler.first_level + 2))

    def _trial(self, sampler: Sampler, level: int, proposal: Proposal, points: int, noise: Noise) -> Sample:
        paths = max(_FEWEST_PATHS, 8 * len(proposal.shares), min(4096, self._paths_for(points) // 16))
        batches = -(-paths // self._batch())
        samples = [
            sampler.draw(-(-paths // batches), level, noise, proposal, checked=False).sample
            for _ in range(batches)
        ]
        values, martingales, draws = zip(*samples, strict=True)
        return Sample(torch.cat(values), None if martingales[0] is None else torch.cat(martingales), Draws.joined(draws))

    def _draw_until(self, paths: int, *, checked: bool = False) -> None:
        while not self.values.count or (self._is_finite() and self.values.count < paths):
            missing, share = paths - self.values.count, 1.0
            if not checked:
                values = self.mean.adjusted
                if values.count >= _FEWEST_PATHS and values.stderr < self.sampler.rounding * abs(self.own_value) / 2:
                    break
                # As in multilevel Monte Carlo, the correction gets paths in proportion to its spread.
                spread = self._step_bias().stderr ** 2 * self.step_effects.count
                share = min(1.0, math.sqrt(spread / (values.variance or 1.0)))
            is_due = self.step_effects.count < share * (self.values.count + min(missing, self._batch()) / 2)
            count, noise = min(self._batch(), -(-max(missing, 64) // world_size())), next(self.noises)
            self._add(self.sampler.draw(count, self.level, noise, self.weighting.proposal, checked=is_due), noise)

    def _add(self, draw: Draw, noise: Noise) -> None:
        sample, twins, checks = draw
        values = self.weighting.estimates(sample)
        if checks is not None:
            if not self.values.count:
                self._begin(draw, checks, noise)
            effects = checks.step_effects
            if checks.martingale_effects is not None:
                effects = effects + self.step_returned * checks.martingale_effects
            self.step_effects.add(weighted(effects, sample.draws))
            self.probe_squares.add(_of_common_paths(checks.probe_squares, sample.draws))
            self.quadrature_squares.add(_of_common_paths(checks.quadrature_squares, sample.draws))
        self.values.add(values)
        self.mean.add(values, twins)
        self.squares.add(_of_common_paths((sample.values - self.typical).square(), sample.draws))

    def _begin(self, draw: Draw, checks: Checks, noise: Noise) -> None:
        """What the first batch settles."""
        (sample, twins, _), trail = draw, checks.trail
        weights = _of_common_paths(torch.ones_like(sample.values), sample.draws)
        self.typical = float(mean_over_ranks(_of_common_paths(sample.values, sample.draws).sum() / weights.sum()))
        self.remainder = Remainder(self.equation, trail, sample.draws and sample.draws.log_weights.exp(), noise)
        self.step_returned = 0.0
        if checks.martingale_effects is not None:  # its mean is zero, so any share of it may be taken out
            effects, changes = (weighted(part, sample.draws) for part in (checks.step_effects, checks.martingale_effects))
            cross, square = mean_over_ranks(torch.stack([effects @ changes, changes @ changes]))
            self.step_returned = float((-cross / square).nan_to_num(0.0, 0.0, 0.0).clamp(0, 1))
        # Undoing a strong tilt takes weights so uneven that no sample shows their variance.
        twins = twins if self.remainder.tilt_energy < 1 else None
        nodes, values = self.sampler.nodes(self.level), self.weighting.estimates(sample)
        self.mean = ControlledMean(values, twins, nodes, self.driverless, self.own_value)

    def _paths_for(self, points: int) -> int:
        return max(self.sampler.paths_for(points, self.level), _FEWEST_PATHS)

    def _batch(self) -> int:
        return max(16, self.sampler.batch(self.level) * (1 if self.equation.device.type == "cpu" else 32))

    def _is_finite(self) -> bool:
        return all(
            m.is_finite for m in (self.values, self.mean.adjusted, self.step_effects, self.probe_squares)
        )


def _of_common_paths(values: Tensor, draws: Draws | None) -> Tensor:
    """Weighted, and without the rare paths, whose errors the weighting has measured."""
    if draws is None:
        return values
    return weighted(values, draws).where(draws.log_weights >= math.log(RARE_WEIGHT), 0.0)
