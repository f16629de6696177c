"""Spends a budget of paths, and adds up what is known of the error."""

import itertools
import math
from dataclasses import replace
from functools import partial

import torch

from deepkac.core.errors import NumericalError
from deepkac.core.estimate import Estimate
from deepkac.core.moments import Moments
from deepkac.core.noise import Noise
from deepkac.core.ranks import rank, world_size
from deepkac.dynamics.importance import Proposal
from deepkac.dynamics.step_bias import StepBias, step_bias
from deepkac.pde.correction.bar import ErrorBar
from deepkac.pde.correction.driverless import Driverless
from deepkac.pde.correction.samplers.base import Draw, Sampler
from deepkac.pde.correction.samplers.by_increments import ByIncrements
from deepkac.pde.correction.samplers.cole_hopf import Flat
from deepkac.pde.correction.tally import Tally
from deepkac.pde.correction.weighting import Sample, Weighting, far_variance, learn_weighting

_FEWEST_PATHS = 512
_MOST_CONTRACTION = 2.0


class Correction:
    """The paths drawn so far for u(t, x). `extend` draws more, and `error_bar` sums them up."""

    @torch.no_grad()
    def __init__(self, sampler: Sampler, driverless: Driverless, points: int, seed: int) -> None:
        """Halves the steps of a path while their effect would outweigh the sampling error."""
        self.sampler, self.driverless = sampler, driverless
        self.equation, self.pilot = sampler.equation, sampler.pilot
        self.noises = (self.equation.noise(seed, "error bar", rank(), batch) for batch in itertools.count())
        self.weighting = _weighting(sampler, points, self.equation.noise(seed, "trial"))
        self.earlier_effects: Moments | None = None
        self.level = sampler.first_level - 1
        if self.pilot.process_jumps and self.level > 0:  # biases of two orders may cancel in one halving
            self._begin(4 * points)
            self.earlier_effects = self.tally.step_effects if self.tally.is_finite else None
        for level in range(sampler.first_level, sampler.last_level + 1):
            self.level = level
            self._begin(points)
            if not self._step_is_too_long(points):
                self._draw_until(self._paths_for(points // 3))
            if not self._step_is_too_long(points) or not self._may_halve(points):
                break
            self.earlier_effects = self.tally.step_effects if self.tally.is_finite else None
        self.extend(points)
        self.tally.measure_y_error(next(self.noises))

    @torch.no_grad()
    def extend(self, points: int) -> None:
        """Draw paths until they have cost as much as `points` residuals, or only rounding is left to gain."""
        self._draw_until(self._paths_for(points))
        if not self.tally.is_finite:
            raise NumericalError(
                "Some paths gave no finite value, even with short steps. If f, g or the process takes a log "
                "or a root, or divides, clamp the argument. Otherwise try a higher effort."
            )
        self.tally.mean.balance()

    @torch.no_grad()
    def error_bar(self) -> ErrorBar:
        tally, step, rest = self.tally, self._step_bias(), self.tally.linearisation()
        if not rest.contraction < _MOST_CONTRACTION:
            raise NumericalError(
                f"The solver cannot vouch for its answer, {tally.own_value:.6g}: its error, about "
                f"{rest.error:.2g}, is too large for so non-linear an f. Try a higher effort."
            )
        values, effects = tally.mean.adjusted, tally.step_effects
        # A checked path's noise is in its value and in its step's effect alike.
        shared = step.stderr * effects.stderr * effects.count / values.count
        stderr = math.sqrt(tally.mean.stderr**2 + step.stderr**2 + shared)
        mean = tally.mean.mean + step.correction + rest.likely
        bias = rest.allowance + step.allowance + tally.unmet + self.sampler.rounding * abs(mean)
        bar = ErrorBar(
            value=Estimate.around(mean, stderr, quantile=values.quantile, bias=bias),
            driverless=self.driverless.estimate,
            sampling=values.quantile * stderr + tally.unmet,
            linearisation=rest.allowance,
            time_step=step.allowance,
            paths=values.count,
            nodes=self.sampler.nodes(self.level),
        )
        bar = self.sampler.finished(bar)
        lost_in_time = self.equation.timeline.rounding * (abs(bar.value.mean) + self.pilot.spread)
        return replace(bar, value=bar.value.widened(lost_in_time))

    def _begin(self, points: int) -> None:
        paths, noise = max(256, self._paths_for(points) // 16), next(self.noises)
        first = self._draw(paths, noise, checked=True)
        self.tally = Tally(self.sampler, self.level, self.weighting, self.driverless, first, noise)
        while self.tally.is_finite and (missing := paths - self.tally.values.count) > 0:
            self.tally.add(self._draw(missing, next(self.noises), checked=True))
        if self.tally.remainder.stiffness > self.sampler.most_stiffness:
            raise NumericalError("f acts on y too quickly for random times to follow.")

    def _draw_until(self, paths: int) -> None:
        tally, values, effects = self.tally, self.tally.mean.adjusted, self.tally.step_effects
        while tally.is_finite and (missing := paths - values.count) > 0:
            if (
                values.count >= _FEWEST_PATHS
                and values.stderr < self._rounding / 2
                and tally.unmet < self._rounding
            ):
                break
            # As in multilevel Monte Carlo, the correction gets paths in proportion to its spread.
            share = min(1.0, self._step_bias().stderr * math.sqrt(effects.count / (values.variance or 1.0)))
            coming = min(missing, self.sampler.batch(self.level))
            is_due = effects.count < share * (values.count + coming / 2)
            tally.add(self._draw(missing, next(self.noises), checked=is_due))

    def _draw(self, wanted: int, noise: Noise, *, checked: bool) -> Draw:
        paths = min(self.sampler.batch(self.level), -(-max(wanted, 64) // world_size()))
        return self.sampler.draw(paths, self.level, noise, self.weighting.proposal, checked=checked)

    def _step_is_too_long(self, points: int) -> bool:
        tally, effects = self.tally, self.tally.step_effects
        if not tally.is_finite:
            return True
        if self._stiffness_of_a_step > 2 and self.sampler.is_blind_when_stiff(self.level):
            return True  # sums that agree prove little while a step is longer than f takes to act
        effect = abs(effects.mean) - 2 * effects.stderr
        if effect <= math.sqrt(tally.mean.adjusted.variance / self._paths_for(points)) + self._rounding:
            return False
        # Shorter steps cannot mend what the network got wrong, unless it only seems so because of them.
        rest = tally.linearisation()
        is_hopeless = rest.contraction > 3 and self.level >= self.sampler.first_level + 2
        return effect > (rest.high - rest.low + abs(rest.likely)) / 8 and not is_hopeless

    def _may_halve(self, points: int) -> bool:
        halvings = self.level - self.sampler.first_level
        if not self.tally.is_finite:  # shorter steps cure an overshoot at once, or not at all
            return halvings < 2
        is_affordable = not halvings or self.sampler.paths_for(points, self.level + 1) >= _FEWEST_PATHS / 4
        return is_affordable and self.level < self.sampler.last_level

    def _step_bias(self) -> StepBias:
        is_resolved = self._stiffness_of_a_step <= 2
        return step_bias(
            self.tally.step_effects,
            self.earlier_effects,
            irregular=self.pilot.irregular or not is_resolved,
            resolved=is_resolved,
            exact=self.equation.process.exact,
        )

    @property
    def _stiffness_of_a_step(self) -> float:
        in_x = self.pilot.findings.stiffness * self.pilot.findings.sharp_driver
        return max(in_x, self.tally.remainder.stiffness) / self.sampler.nodes(self.level)

    @property
    def _rounding(self) -> float:
        return self.sampler.rounding * abs(self.tally.own_value)

    def _paths_for(self, points: int) -> int:
        return max(self.sampler.paths_for(points, self.level), _FEWEST_PATHS)


def _weighting(sampler: Sampler, points: int, noise: Noise) -> Weighting:
    """Every rank draws the same trial paths, so that they all decide alike."""

    def trial(sampler: Sampler, level: int, proposal: Proposal) -> Sample:
        paths = max(
            _FEWEST_PATHS, 8 * len(proposal.shares), min(4096, sampler.paths_for(points, level) // 16)
        )
        batches = -(-paths // sampler.batch(level))
        draws = [
            sampler.draw(-(-paths // batches), level, noise, proposal, checked=False) for _ in range(batches)
        ]
        return Sample.joined([draw.sample for draw in draws])

    findings = sampler.pilot.findings
    weighting = learn_weighting(
        partial(trial, sampler, sampler.first_level),
        findings.proposal,
        curvature=findings.curvature,
        gain=math.inf if sampler.has_twins else 2.0,
    )
    if not findings.has_barrier or isinstance(sampler.answer, Flat):
        return weighting
    # A poor network's drift may turn paths away from a far gain, so look without it too.
    scout = ByIncrements(sampler.answer, sampler.pilot, sampler.t, sampler.x, tilted=False)
    missed = far_variance(
        trial(scout, max(3, scout.first_level), findings.proposal),
        findings.curvature,
        None if sampler.is_linear else weighting.centre,
    )
    if sampler.is_linear and not missed * findings.curvature**2 < 0.02:
        raise NumericalError("The network's control has missed a far gain. Try a higher effort.")
    return replace(weighting, far_variance=max(missed, weighting.far_variance))
