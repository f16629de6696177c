"""Paths on each of which an answer, corrected by one Newton step, gives an estimate of u at the start."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.pde.answer import FunctionAnswer, PathAnswer, SmoothAnswer
from deepkac.pde.calculus import dot
from deepkac.pde.paths import Grid
from deepkac.pde.pilot import Traits
from deepkac.pde.residual import Walk, discounts, examine, limited, probe_time, walk

_PROBE_SHARE = 2e-6


@dataclass(frozen=True)
class Trail:
    """Where f was (nodes, B, ·), with Γ, the quadrature `weights` and the correction's `terms`."""

    t: Tensor
    x: Tensor
    y: Tensor
    z: Tensor
    discounts: Tensor
    weights: Tensor
    terms: Tensor  # (nodes + 1, B): the last is that of T


@dataclass(frozen=True)
class Checks:
    """For each path: what halving the steps changed, and squares that estimate two kinds of noise."""

    trail: Trail
    step_effects: Tensor
    probe_squares: Tensor
    quadrature_squares: Tensor


class Draw(NamedTuple):
    """Estimates of u (B,) and, where they can be had, twins on the same paths whose mean is E g(X_T)."""

    values: Tensor
    twins: Tensor | None
    checks: Checks | None


class Sampler(ABC):
    """Draws estimates of u(t, x), for one number t and one point x (d,)."""

    first_nodes: int
    nodes_a_point = 1  # of the budget

    def __init__(self, answer: FunctionAnswer | PathAnswer, traits: Traits, t: float, x: Tensor) -> None:
        self.equation, self.traits, self.t, self.x = answer.equation, traits, t, x
        self.answer = answer

    @staticmethod
    def of(answer: FunctionAnswer | PathAnswer, traits: Traits, t: float, x: Tensor) -> Sampler:
        is_smooth = isinstance(answer, SmoothAnswer) and (answer.rough or not traits.rough)
        return (_Residuals if is_smooth else _Increments)(answer, traits, t, x)

    @abstractmethod
    def draw(self, paths: int, nodes: int, noise: Noise, *, checked: bool) -> Draw: ...

    def own_value(self) -> float:
        """The answer's uncorrected u(t, x)."""
        if isinstance(self.answer, PathAnswer):
            return self.answer.raw_value()
        return float(self.answer.evaluate(self.x.new_full((1,), self.t), self.x[None])[0])

    def _process_steps(self, nodes: int) -> int:
        """What the process needs, and more as the nodes are doubled."""
        steps = self.traits.process_steps
        return 1 if steps == 1 else max(2, steps * nodes // self.first_nodes)


class _Residuals(Sampler):
    """Integrates the PDE's residual."""

    first_nodes = 16
    answer: SmoothAnswer

    def draw(self, paths: int, nodes: int, noise: Noise, *, checked: bool) -> Draw:
        grid = Grid.lattice(
            self.equation, self.x.new_full((paths,), self.t), nodes, self._process_steps(nodes), noise
        )
        signs = noise.normal(nodes - 1, paths, self.equation.noise_dim + 1).sign_()
        delta = probe_time(self.answer, _PROBE_SHARE)
        start, steered = self.x.expand(paths, -1), self.traits.steered
        fine = walk(self.answer, start, grid, signs, delta, steered=steered)
        values = fine.nodes[0].y.double() + fine.terms.sum(0, dtype=torch.float64)
        twins = _twins(fine, grid) if self.equation.process.exact and not steered else None
        if not checked:
            return Draw(values, twins, None)
        coarse = walk(self.answer, start, grid.coarsened(), signs[1::2], 2 * delta, steered=steered)
        t, x, y, z = map(fine.stacked, ("t", "x", "y", "z"))
        trail = Trail(t, x, y, z, fine.discounts[:-1], grid.weights, fine.terms)
        other_signs = noise.normal(*signs.shape).sign_()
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
        return Draw(
            values, twins, Checks(trail, thinned - coarse.terms.sum(0), probe_squares, quadrature_squares)
        )


def _twins(trip: Walk, grid: Grid) -> Tensor:
    """The same sum with f = 0, reweighted to undo the tilt. The process is exact, so a node is a step."""
    h = grid.times.diff(dim=0)
    tilts = torch.stack([limited(node.tilt, step) for node, step in zip(trip.nodes, h, strict=True)])
    untilt = (-dot(tilts, torch.addcmul(grid.dw, tilts, h[..., None], value=0.5))).cumsum(0).exp()
    linear_parts = (trip.stacked("residual") - trip.stacked("f")) * grid.weights
    terms = torch.cat(
        [linear_parts[1:], trip.terms[-1:] / trip.discounts[-1:]]
    )  # the first node has no weight
    return trip.nodes[0].y.double() + (untilt * terms).sum(0, dtype=torch.float64)


class _Increments(Sampler):
    """Sums Γ·(Δy + f·h − z·ΔW) over equal steps, which needs neither smoothness nor z to be y's gradient."""

    nodes_a_point = 6  # each is cheaper than a residual, and noisier

    def __init__(self, answer: FunctionAnswer | PathAnswer, traits: Traits, t: float, x: Tensor) -> None:
        super().__init__(answer, traits, t, x)
        dates = len(answer.dates) - 1 if isinstance(answer, PathAnswer) else 16
        self.first_nodes = 2 * dates * -(-8 // dates)

    def draw(self, paths: int, nodes: int, noise: Noise, *, checked: bool) -> Draw:
        grid = Grid.even(
            self.equation, self.x.new_full((paths,), self.t), nodes, self._process_steps(nodes), noise
        )
        values, trail = self._sum(grid)
        if not checked:
            return Draw(values, None, None)
        step_effects = values - self._sum(grid.coarsened())[0]
        return Draw(
            values, None, Checks(trail, step_effects, torch.zeros_like(values), step_effects.square())
        )

    def _sum(self, grid: Grid) -> tuple[Tensor, Trail]:
        answer, equation, times = self.answer, self.equation, grid.times[:: grid.stride]
        nodes, paths = grid.weights.shape
        x, y = self.x.expand(paths, -1), self.x.new_full((paths,), self.own_value())
        rows, forecasts, memory = [], [], None
        for node, (t, h) in enumerate(zip(times, grid.weights, strict=False)):
            if isinstance(answer, FunctionAnswer):
                y, gradient = answer.evaluate(t, x)
                z = equation.z(t, x, gradient)
            elif node % (per_date := nodes // (len(answer.dates) - 1)) == 0:
                z, memory = answer.control(node // per_date, x, y, memory)
            f, growth, tilt = equation.linearised(t, x, y, z)
            rows.append((t, x, y, z, growth))
            tilt = limited(tilt, h)
            dw = grid.dw[node * grid.stride : (node + 1) * grid.stride].sum(0) + tilt * h[:, None]
            x, y = grid.cross(equation, node, x, tilt), y - f.detach() * h + dot(z, dw)
            forecasts.append(y)
        t, states, ys, zs, growths = (torch.stack(column) for column in zip(*rows, strict=True))
        gamma = discounts(growths, times)
        surprises = torch.cat([ys[1:], equation.g(x)[None]]) - torch.stack(forecasts)
        terms = torch.cat([0 * ys[:1], gamma[1:] * surprises])
        values = ys[0].double() + terms.sum(0, dtype=torch.float64)
        return values, Trail(t, states, ys, zs, gamma[:-1], grid.weights, terms)
