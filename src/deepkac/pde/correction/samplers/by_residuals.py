"""The sharper of the two samplers: it integrates the PDE's residual at random times."""

import torch
from torch import Tensor

from deepkac.core.calculus import dot
from deepkac.core.noise import Noise
from deepkac.dynamics.grids import Grid
from deepkac.dynamics.importance import Proposal, proposed
from deepkac.pde.answer import SmoothAnswer
from deepkac.pde.correction.residual import Walk, examine, probe_time, walk
from deepkac.pde.correction.samplers.base import Checks, Draw, Sampler, Trail
from deepkac.pde.correction.weighting import Sample

_PROBE_SHARE = 2e-6


class ByResiduals(Sampler):
    """It needs a smooth û, and an equation that does not change abruptly from one node to the next."""

    answer: SmoothAnswer
    most_stiffness = 256.0

    @property
    def has_twins(self) -> bool:  # type: ignore[override]
        return self.equation.process.exact and not self.pilot.steered

    @property
    def blind_spot(self) -> float:  # type: ignore[override]
        """An answer that holds g has its kinks, at which the residual is infinite and is never met."""
        far_kinks = 0.0 if self.answer.rough else 4 * self.pilot.findings.far_kinks
        return far_kinks + float(getattr(self.answer, "unseen", 0.0))

    def nodes(self, level: int) -> int:
        return 16 << level

    def paths_for(self, points: int, level: int) -> int:
        return points // self.nodes(level)

    def numbers_a_path(self, level: int) -> int:
        steps = self.nodes(level) * max(1, self.pilot.process_steps // 16)
        return max(4096, 8 * steps * max(self.equation.dim, self.equation.noise_dim))

    def corrections(self, t: Tensor, x: Tensor, level: int, noise: Noise) -> Tensor:
        grid = Grid.lattice(self.equation, t, self.nodes(min(level, 2)), self.pilot.process_steps, noise)
        return self._walk(x, grid, self._signs(grid, noise)).terms.sum(0)

    def _signs(self, grid: Grid, noise: Noise) -> Tensor:
        return noise.normal(len(grid.weighted), grid.dw.shape[1], self.equation.noise_dim + 1).sign_()

    def _walk(self, start: Tensor, grid: Grid, signs: Tensor, stretch: float = 1.0) -> Walk:
        return walk(
            self.answer, start, grid, signs, stretch * probe_time(self.answer, _PROBE_SHARE), self.pilot
        )

    def draw(self, paths: int, level: int, noise: Noise, proposal: Proposal | None, *, checked: bool) -> Draw:
        nodes, steps = self.nodes(level), self.pilot.process_steps
        begin = self.x.new_full((paths,), self.t)
        grid = Grid.lattice(self.equation, begin, nodes, 1 if steps == 1 else steps << level, noise)
        grid, draws = proposed(grid, proposal, noise)
        start, signs = self.x.expand(paths, -1), self._signs(grid, noise)
        fine = self._walk(start, grid, signs)
        values = fine.nodes[0].y.double() + fine.terms.sum(0, dtype=torch.float64)
        sample = Sample(values, nothing := torch.zeros_like(values), draws)
        twins = _twins(fine, grid) if self.has_twins and draws is None else None
        if not checked:
            return Draw(sample, twins, None)
        coarse = self._walk(start, grid.coarsened(), signs[1::2], stretch=2)
        t, x, y, z = map(fine.stacked, ("t", "x", "y", "z"))
        trail = Trail(t, x, y, z, fine.discounts[:-1], grid.weights, fine.terms)
        other_signs, delta = self._signs(grid, noise), probe_time(self.answer, _PROBE_SHARE)
        again = [
            examine(self.answer, n.t, n.x, s, delta).residual
            for n, s in zip(fine.nodes[1:], other_signs, strict=True)
        ]
        gaps = torch.stack(again) * (trail.discounts * grid.weights)[1:] - fine.terms[1:-1]
        probe_squares = gaps.double().square().sum(0) / 2
        # The fine paths summed at the coarse nodes tell the step's effect from the quadrature's noise.
        thinned = (2 * fine.terms[:-1:2].sum(0) + fine.terms[-1]).double()
        # Quadrature on half the nodes has at least four times the variance.
        quadrature_squares = ((fine.terms.sum(0) - thinned).square() - probe_squares) / 3
        checks = Checks(trail, thinned - coarse.terms.sum(0), nothing, probe_squares, quadrature_squares)
        return Draw(sample, twins, checks)


def _twins(trip: Walk, grid: Grid) -> Tensor:
    """The same sum with f = 0, reweighted to undo the tilt. The process is exact, so a node is a step."""
    h, tilts = grid.times.diff(dim=0), torch.stack(trip.tilts)
    untilt = (-dot(tilts, torch.addcmul(grid.dw, tilts, h[..., None], value=0.5))).cumsum(0).exp()
    linear_parts = (trip.stacked("residual") - trip.stacked("f")) * grid.weights
    # The first node has no weight.
    terms = torch.cat([linear_parts[1:], trip.terms[-1:] / trip.discounts[-1:]])
    return trip.nodes[0].y.double() + (untilt * terms).sum(0, dtype=torch.float64)
