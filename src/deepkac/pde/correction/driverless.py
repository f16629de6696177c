"""E g(X_T), the value with f = 0, by Monte Carlo with no network."""

import itertools

import torch
from torch import Tensor

from deepkac.core.chunks import paths_at_once
from deepkac.core.estimate import Estimate
from deepkac.core.moments import Moments
from deepkac.core.noise import Noise
from deepkac.core.ranks import rank, world_size
from deepkac.dynamics.grids import Grid, even_times, subdivided
from deepkac.dynamics.importance import Proposal, proposed
from deepkac.dynamics.rollout import simulate
from deepkac.dynamics.step_bias import step_bias
from deepkac.pde.correction.weighting import Sample, learn_weighting, weighted
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import Pilot

_FIRST_NUMBERS = 2**22


class Driverless:
    """Draws of g(X_T) from X_t = x. For an inexact process, two step lengths are extrapolated to zero."""

    @torch.no_grad()
    def __init__(self, equation: Equation, pilot: Pilot, t: float, x: Tensor, seed: int) -> None:
        self.equation, self.x, self.irregular = equation, x, pilot.process_jumps
        even = even_times(equation, t, pilot.process_steps)
        self.times = even
        if not equation.process.exact:
            self.times = subdivided(equation.timeline.merged(even[:, None])[:, 0].unique(), 2)
        self.numbers = (len(self.times) - 1) * equation.dim
        self.noises = (equation.noise(seed, "f = 0", rank(), batch) for batch in itertools.count())
        paths, trial = max(256, min(2**16, _FIRST_NUMBERS // self.numbers)), equation.noise(seed, "f = 0")
        self.weighting = learn_weighting(
            lambda proposal: self._draw(max(256, paths // 16), trial, proposal)[0],
            pilot.findings.proposal,
            gain=8,
        )
        self.draws, self.step_effects = Moments(self.weighting.centre), Moments()
        self.extend(paths)

    @torch.no_grad()
    def extend(self, paths: int) -> None:
        """Draw until there are `paths` in all."""
        most = max(16, paths_at_once(16 * self.numbers, self.equation.device))
        while (missing := paths - self.draws.count) > 0:
            count = min(most, -(-missing // world_size()))
            sample, grid = self._draw(count, next(self.noises), self.weighting.proposal)
            self.draws.add(self.weighting.estimates(sample))
            if len(grid.dw) > 1:
                self.step_effects.add(weighted(sample.values - self._g(grid.coarsened()), sample.draws))

    @property
    def estimate(self) -> Estimate:
        draws = self.draws
        if not self.step_effects.count:
            return Estimate.around(draws.mean, draws.stderr, quantile=draws.quantile)
        bias = step_bias(self.step_effects, None, irregular=self.irregular, resolved=True, exact=False)
        return Estimate.around(
            draws.mean + bias.correction,
            draws.stderr + bias.stderr,
            quantile=draws.quantile,
            bias=bias.allowance,
        )

    def _draw(self, paths: int, noise: Noise, proposal: Proposal | None) -> tuple[Sample, Grid]:
        grid = Grid.stepping(self.equation, self.times[:, None].expand(-1, paths), noise)
        grid, draws = proposed(grid, proposal, noise)
        return Sample(g := self._g(grid), 0 * g, draws), grid

    def _g(self, grid: Grid) -> Tensor:
        start = self.x.expand(grid.dw.shape[1], -1)
        return self.equation.g(simulate(self.equation, start, grid.times, grid.dw)[-1]).double()
