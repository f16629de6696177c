"""The sturdier of the two samplers: it steps the linearised equation itself, on a grid as fine as need be."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.pde.answer import FunctionAnswer, PathAnswer
from deepkac.pde.calculus import dot, exponential_mean
from deepkac.pde.error_bar.samplers import Checks, Draw, Sampler, Trail
from deepkac.pde.error_bar.weighting import Sample
from deepkac.pde.paths import Grid, even_times, increments, subdivided
from deepkac.pde.pilot import Pilot
from deepkac.pde.proposal import Proposal, proposed
from deepkac.pde.residual import limited

_CELLS = 16
_MOST_LOOKS = 128  # at the answer, on one path
_MOST_STEPS = 16_384
_STEP_NUMBERS_A_POINT = 4000  # numbers moved by plain steps, in the time that is allowed for one residual


class Sums(NamedTuple):
    values: Tensor
    martingale: Tensor | None
    trail: Trail
    log_density: Tensor  # of the tilted paths' law over that of these paths


class ByIncrements(Sampler):
    """Sums Γ·(f − y ∂f/∂y − z·∂f/∂z)·h and Γ_T·g, and takes out the martingale Σ Γ·z·ΔW.

    The answer gives only the place of the linearisation and a sum whose mean is zero. So it need not be
    smooth, nor z be y's gradient, and it is consulted at fewer times than f is.
    """

    def __init__(self, answer: FunctionAnswer | PathAnswer, pilot: Pilot, t: float, x: Tensor, *, tilted: bool = True) -> None:
        """Paths that are not `tilted` go where a proposal leads them, whatever the answer's drift, which is weighted in."""
        super().__init__(answer, pilot, t, x)
        self.tilted = tilted
        self.edges, self.fastest_tilt = self._edges(), pilot.fastest_tilt
        cells, steps = len(self.edges) - 1, max(pilot.process_steps, min(pilot.stiffness / 4, 512))
        self.first_level = max(1, math.ceil(math.log2(steps / min(cells, _CELLS))))
        self.last_level = max(self.first_level + 1, int(math.log2(_MOST_STEPS / cells)))

    def _edges(self) -> Tensor:
        """Even cells, cut at the timeline's breaks and, where f acts quickly, towards the start."""
        span = self.equation.horizon - self.t
        if isinstance(self.answer, PathAnswer):
            even = subdivided(self.answer.dates, -(-8 // (len(self.answer.dates) - 1)))
        else:
            even = even_times(self.equation, self.t, _CELLS)
        halvings = int(math.log2(min(max(self.pilot.stiffness, 64), 2**20))) + 2 if self.pilot.irregular else 0
        early = self.x.new_tensor([self.t + span / 2**halving for halving in range(5, halvings)])
        return self.equation.timeline.merged(torch.cat([even, early]).sort().values[:, None])[:, 0].unique()

    def nodes(self, level: int) -> int:
        return (len(self.edges) - 1) << level

    def paths_for(self, points: int, level: int) -> int:
        steps = self.nodes(level)
        numbers = steps * (8 + min(self.equation.dim, 100))
        return min(6 * points // min(steps, 32), _STEP_NUMBERS_A_POINT * points // numbers)

    def batch(self, level: int) -> int:
        return min(8192, 2**24 // (self.nodes(level) * max(self.equation.dim, self.equation.noise_dim)))

    def draw(self, paths: int, level: int, noise: Noise, proposal: Proposal | None, *, checked: bool) -> Draw:
        times = subdivided(self.edges, 1 << level)
        dw, times = increments(self.equation, times, paths, noise), times[:, None].expand(-1, paths)
        grid, draws = proposed(Grid(times, dw, times.diff(dim=0), range(len(dw))), proposal, noise)
        every = 1 << min(level, max(0, math.ceil(math.log2(len(dw) / _MOST_LOOKS))))
        fine = self.sums(grid.times, grid.dw, every)
        if draws is not None and not self.tilted:
            draws = replace(draws, log_weights=draws.log_weights + fine.log_density)
        sample = Sample(fine.values, fine.martingale, draws)
        if not checked:
            return Draw(sample, None, None)
        coarse = self.sums(grid.times[::2], grid.dw[::2] + grid.dw[1::2], max(1, every // 2))
        effects, nothing = fine.values - coarse.values, torch.zeros_like(fine.values)
        changes = None if fine.martingale is None else fine.martingale - coarse.martingale
        checks = Checks(fine.trail, effects, changes, nothing, effects.square())
        return Draw(sample, None, checks)

    def sums(self, times: Tensor, dws: Tensor, every: int) -> Sums:
        """The answer is consulted at `every` so many steps."""
        answer, equation, paths = self.answer, self.equation, dws.shape[1]
        x, y = self.x.expand(paths, -1), self.x.new_full((paths,), self.raw_value())
        gamma = torch.ones_like(y, dtype=torch.float64)
        source, martingale, log_density, rows, memory = 0 * gamma, 0 * gamma, 0 * gamma, [], None
        dates = answer.dates.tolist() if isinstance(answer, PathAnswer) else []
        for step, (now, t, h, dw) in enumerate(zip(times[:, 0].tolist(), times, times.diff(dim=0), dws, strict=False)):
            if looks := step % every == 0:
                if isinstance(answer, FunctionAnswer):
                    y, gradient = answer.evaluate(t, x)
                    z = equation.z(t, x, gradient).nan_to_num(0.0, 0.0, 0.0)
                    y = y.nan_to_num(0.0, 0.0, 0.0)
                elif now >= dates[0]:
                    z, memory = answer.control(len(answer.dates) - len(dates), x, y, memory)
                    dates.pop(0)
                span = times[step + every] - t
            f, growth, tilt = equation.linearised(t + h / 2, x, y, z)
            f, tilt = f.detach(), limited(tilt, h, self.fastest_tilt)
            if looks:
                rows.append((t, x, y, z, gamma, span, gamma * y + source - martingale))
            if not self.tilted:
                dw = dw - tilt * h[:, None]
                log_density += dot(tilt, torch.addcmul(dw, tilt, h[:, None], value=0.5))
            exponent = (growth * h).double()
            rate = f.double() - growth.double() * y - dot(tilt, z)
            source = source + gamma * exponential_mean(exponent) * h * rate
            gamma, shock = gamma * exponent.exp(), dot(z, dw)
            martingale = martingale + gamma * shock
            x = equation.process.step(t, x, h, torch.addcmul(dw, tilt, h[:, None]))
            y = y + shock + (dot(z, tilt) - f) * h / (1 + growth.abs() * span).where(growth.abs() * span > 1, 1)
        values = gamma * equation.g(x).detach() + source - martingale
        t, states, ys, zs, gammas, spans, so_far = (torch.stack(column) for column in zip(*rows, strict=True))
        terms = torch.cat([so_far[:1], so_far, values[None]]).diff(dim=0)
        return Sums(values, martingale, Trail(t, states, ys, zs, gammas.to(t), spans, terms.to(t)), log_density)
