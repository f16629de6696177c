"""The sturdier of the two samplers: it steps the linearised equation itself, on a grid as fine as need be."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.core.calculus import dot, exponential_mean
from deepkac.core.noise import Noise
from deepkac.dynamics.grids import Grid, even_times, subdivided
from deepkac.dynamics.importance import Proposal, proposed
from deepkac.dynamics.rollout import cross
from deepkac.pde.answer import FunctionAnswer, PathAnswer
from deepkac.pde.correction.residual import limited
from deepkac.pde.correction.samplers.base import Checks, Draw, Sampler, Trail
from deepkac.pde.correction.weighting import Sample
from deepkac.pde.pilot.survey import Pilot

_CELLS = 16
_MOST_LOOKS = 128  # at the answer, on one path
_IRREGULAR_STEPS, _MOST_STEPS = 128, 16_384
_STEP_NUMBERS_A_POINT = 2500  # numbers moved by plain steps, in the time that is allowed for one residual


class PathSums(NamedTuple):
    values: Tensor
    martingale: Tensor
    trail: Trail
    log_density: Tensor  # of the tilted paths' law over that of these paths


class ByIncrements(Sampler):
    """Sums Γ·(f − y ∂f/∂y − z·∂f/∂z)·h and Γ_T·g, and takes out the martingale Σ Γ·z·ΔW.

    The answer gives only the place of the linearisation and a sum whose mean is zero. So it need not be
    smooth, nor z be y's gradient, and it is consulted at fewer times than f is. Paths that are not `tilted`
    go where a proposal leads them, and the drift ∂f/∂z enters their weights instead.
    """

    def __init__(
        self, answer: FunctionAnswer | PathAnswer, pilot: Pilot, t: float, x: Tensor, *, tilted: bool = True
    ) -> None:
        super().__init__(answer, pilot, t, x)
        self.tilted, self.fastest_tilt, self.edges = tilted, pilot.fastest_tilt, self._edges()
        steps = max(
            pilot.process_steps,
            min(4 * pilot.process_steps, 256),
            _IRREGULAR_STEPS * pilot.irregular,
            min(pilot.findings.stiffness / 8, 256),
        )
        cells = len(self.edges) - 1
        self.first_level = max(1, math.ceil(math.log2(steps / min(cells, _CELLS))))
        self.last_level = max(self.first_level + 1, int(math.log2(_MOST_STEPS / cells)))

    def _edges(self) -> Tensor:
        """Even cells, cut at the timeline's breaks and, where f acts quickly, towards the start."""
        equation, pilot = self.equation, self.pilot
        if isinstance(self.answer, PathAnswer):
            edges = subdivided(self.answer.dates, -(-8 // (len(self.answer.dates) - 1)))
        else:
            edges = even_times(equation, self.t, _CELLS)
        if pilot.irregular or pilot.findings.stiffness > 32:
            halvings = range(5, int(math.log2(min(max(pilot.findings.stiffness, 64), 2**20))) + 2)
            early = [self.t + (equation.horizon - self.t) / 2**halving for halving in halvings]
            edges = torch.cat([edges, edges.new_tensor(early)]).unique()
        return equation.timeline.merged(edges[:, None]).unique()

    def nodes(self, level: int) -> int:
        return (len(self.edges) - 1) << level

    def paths_for(self, points: int, level: int) -> int:
        steps = self.nodes(level)
        numbers = steps * (8 + min(self.equation.dim, 100))
        return min(6 * points // min(steps, 32), _STEP_NUMBERS_A_POINT * points // numbers)

    def numbers_a_path(self, level: int) -> int:
        return max(2048, self.nodes(level) * max(self.equation.dim, self.equation.noise_dim))

    def is_blind_when_stiff(self, level: int) -> bool:
        """Each step is exact for a constant rate, so one halving shows at what order the sums converge."""
        return level == self.first_level

    def draw(self, paths: int, level: int, noise: Noise, proposal: Proposal | None, *, checked: bool) -> Draw:
        times = subdivided(self.edges, 1 << level)[:, None].expand(-1, paths)
        grid, draws = proposed(Grid.stepping(self.equation, times, noise), proposal, noise)
        start, every = self.x.expand(paths, -1), self._steps_a_look(level)
        fine = self.sums(start, grid, every)
        if draws is not None and not self.tilted:
            draws = draws._replace(log_weights=draws.log_weights + fine.log_density)
        sample = Sample(fine.values, fine.martingale, draws)
        if not checked:
            return Draw(sample, None, None)
        coarse = self.sums(start, grid.coarsened(), max(1, every // 2))
        effects, changes = fine.values - coarse.values, fine.martingale - coarse.martingale
        return Draw(sample, None, Checks(fine.trail, effects, changes, 0 * effects, effects.square()))

    def corrections(self, t: Tensor, x: Tensor, level: int, noise: Noise) -> Tensor:
        if isinstance(self.answer, PathAnswer):
            return torch.full_like(t, math.nan)
        found, times = [], subdivided(self.edges, 1 << level)[:, None]
        for begin, start in zip(t.split(self.batch(level)), x.split(self.batch(level)), strict=True):
            grid = Grid.stepping(self.equation, times.maximum(begin), noise)
            found.append(self.sums(start, grid, self._steps_a_look(level)).trail.terms.sum(0))
        return torch.cat(found)

    def _steps_a_look(self, level: int) -> int:
        return 1 << min(level, max(0, math.ceil(math.log2(self.nodes(level) / _MOST_LOOKS))))

    def sums(self, x: Tensor, grid: Grid, every: int) -> PathSums:
        """From x (B, d), with the answer consulted at `every` so many steps."""
        answer, equation, y = self.answer, self.equation, x.new_full(x.shape[:1], self.raw_value())
        gamma = torch.ones_like(y, dtype=torch.float64)
        source, martingale, log_density = torch.zeros_like(gamma).repeat(3, 1)
        rows, memory = [], None
        dates = self._dates(grid.times[:-1, 0])
        for step, (t, h, dw) in enumerate(zip(grid.times, grid.times.diff(dim=0), grid.dw, strict=False)):
            if step % every == 0:
                if isinstance(answer, FunctionAnswer):
                    y, gradient = answer.evaluate(t, x)
                    y, z = (part.nan_to_num(0.0, 0.0, 0.0) for part in (y, equation.z(t, x, gradient)))
                elif step == 0 or dates[step] > dates[step - every]:
                    z, memory = answer.control(dates[step], x, y, memory)
                span = grid.times[step + every] - t
                rows.append((t, x, y, z, gamma, span, gamma * y + source - martingale))
            f, growth, tilt = equation.f.linearised(t + h / 2, x, y, z)
            tilt = limited(tilt, h, self.fastest_tilt)
            if not self.tilted:
                dw = dw - tilt * h[:, None]
                log_density = log_density + dot(tilt, torch.addcmul(dw, tilt, h[:, None], value=0.5))
            exponent, shock, running = (growth * h).double(), dot(z, dw), f.detach().double() - dot(tilt, z)
            source = source + gamma * exponential_mean(exponent) * h * (running - growth.double() * y)
            gamma = gamma * exponent.exp()
            martingale = martingale + gamma * shock
            x = cross(equation, grid, step, x, tilt if self.tilted else None)
            # Between two looks y follows its own equation, which runs away where f is stiff unless damped.
            y = y + shock - running.to(y) * h / (growth.abs() * span).clamp(min=1)
        values = gamma * equation.g(x).detach() + source - martingale
        t, states, ys, zs, gammas, spans, so_far = map(torch.stack, zip(*rows, strict=True))
        terms = torch.cat([so_far[:1], so_far, values[None]]).diff(dim=0)
        return PathSums(
            values, martingale, Trail(t, states, ys, zs, gammas.to(t), spans, terms.to(t)), log_density
        )

    def _dates(self, times: Tensor) -> list[int]:
        """For an answer that is tied to dates, the last of them at or before each time."""
        if isinstance(self.answer, FunctionAnswer):
            return []
        return torch.bucketize(times.contiguous(), self.answer.dates[1:], right=True).tolist()
