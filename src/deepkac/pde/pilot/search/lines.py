"""The directions in which the noise most quickly reaches a feature, and what lies along them."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.core.calculus import dot, gradients
from deepkac.dynamics.rollout import simulate
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.search.rays import between

_FAR = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 20, 25, 32, 40)  # knots of ξ, in standard deviations
_KNOTS = (*(-far for far in reversed(_FAR)), 0, *_FAR)
_POINTS = 16  # from one knot to the next
_SAME = 0.98  # the cosine from which two lines count as one
_MOST_BUMPS = 24


class Bump(NamedTuple):
    """A place on a line that is worth sampling. `mass` is about the log of what it adds to u."""

    mass: float
    centre: float
    width: float


@dataclass(eq=False)
class Line:
    """The noise ξ·profile(t)·direction·dt, with the `states` (knots, d) that it gives at a grid's `date`."""

    profile: Tensor
    direction: Tensor
    date: int
    states: Tensor = field(init=False)
    bumps: list[Bump] = field(default_factory=list)
    feature_mass: float = -math.inf  # that of its greatest sharp feature beyond three standard deviations
    far_mass: float = 0.0  # what lies beyond four, not as a log

    @property
    def drifts(self) -> Tensor:
        """(N, m), for ξ = 1."""
        return self.profile[:, None] * self.direction

    def points(self, equation: Equation) -> tuple[Tensor, Tensor]:
        """Values of ξ (P,), with 0 at P // 2, and their states (P, d)."""
        knots, shares = self.states.new_tensor(_KNOTS), torch.arange(_POINTS).to(self.states) / _POINTS
        x = between(equation, self.states[:-1], self.states[1:], shares).flatten(0, 1)
        return torch.lerp(knots[:-1, None], knots[1:, None], shares).flatten().double(), x

    def crossing(self, equation: Equation, normal: Tensor, place: Tensor) -> float | None:
        """The ξ nearest to 0 at which the state crosses the plane through `place`."""
        chart = equation.process.chart
        sides = (chart(self.states) - chart(place)).double() @ normal.double()
        knots = sides.new_tensor(_KNOTS)
        crossings = torch.lerp(knots[:-1], knots[1:], sides[:-1] / -sides.diff())
        crossings = crossings[(sides[:-1] * sides[1:] <= 0) & (sides.diff() != 0)]
        return min(crossings.tolist(), key=abs, default=None)

    def add(self, bump: Bump) -> None:
        is_known = any(
            old.width == bump.width and abs(old.centre - bump.centre) < bump.width for old in self.bumps
        )
        if not is_known and len(self.bumps) < _MOST_BUMPS:
            self.bumps.append(bump)


class Atlas:
    """The lines found so far, for paths from `start` (d,) over the grid `times` (N + 1,)."""

    def __init__(self, equation: Equation, start: Tensor, times: Tensor) -> None:
        self.equation, self.start, self.times = equation, start, times
        self.lines: list[Line] = []

    def across(self, normals: Tensor, dates: Tensor) -> list[Line | None]:
        """For each normal (B, d) in the process's chart, the line that crosses it at its date, if any."""
        return self.along(*self.steepest(normals, dates), dates)

    def along(self, profiles: Tensor, directions: Tensor, dates: Tensor) -> list[Line | None]:
        known, found = len(self.lines), list[Line | None]()
        for line in map(Line, profiles, directions, dates.tolist(), strict=True):
            found.append(self._entered(line) if line.profile.isfinite().all() else None)
        if new := self.lines[known:]:
            knots = profiles.new_tensor(_KNOTS)[:, None]
            states = self.reached(
                torch.cat([line.profile.expand(len(knots), -1) for line in new]),
                torch.cat([knots * line.direction for line in new]),
                dates.new_tensor([line.date for line in new]).repeat_interleave(len(knots)),
            )
            for line, own in zip(new, states.split(len(knots)), strict=True):
                line.states = own
        return found

    def reached(self, profiles: Tensor, eta: Tensor, dates: Tensor) -> Tensor:
        """The states (B, d) at `dates` (B,) under the noise profile(t)·η·dt, for rows (B, N) and (B, m)."""
        weights = profiles.T * self.times.diff()[:, None]
        if self.equation.process.exact and not self.equation.process.has_own_step:
            begin, start = self.times[0].expand(len(eta)), self.start.expand(len(eta), -1)
            return self.equation.process.step(
                begin, start, self.times[dates] - begin, weights.sum(0)[:, None] * eta
            )
        return self._paths(weights[..., None] * eta)[dates, torch.arange(len(dates), device=dates.device)]

    def steepest(self, normals: Tensor, dates: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient of normal·X in the noise, as the nearest product of a profile and a direction."""
        roots, rows = self.times.diff().sqrt()[:, None], torch.arange(len(dates), device=dates.device)
        with torch.enable_grad():
            dw = normals.new_zeros(len(roots), len(dates), self.equation.noise_dim).requires_grad_()
            heights = dot(self.equation.process.chart(self._paths(dw)[dates, rows]), normals)
        slopes = gradients(heights, [dw])[0].double()
        directions = torch.linalg.svd((slopes * roots[..., None]).transpose(0, 1), full_matrices=False).Vh[
            :, 0
        ]
        profiles = dot(slopes, directions)
        return (profiles / (profiles * roots).norm(dim=0)).T.to(normals), directions.to(normals)

    def _entered(self, line: Line) -> Line:
        """The line itself, once it is in the atlas, or a known one that is much the same."""
        if rivals := [known for known in self.lines if known.date == line.date]:
            in_time = torch.stack([known.profile for known in rivals]) @ (line.profile * self.times.diff())
            in_space = torch.stack([known.direction for known in rivals]) @ line.direction
            overlap, index = (in_time * in_space).abs().max(0)
            if overlap > _SAME:
                return rivals[int(index)]
        self.lines.append(line)
        return line

    def _paths(self, dw: Tensor) -> Tensor:
        return simulate(self.equation, self.start.expand(dw.shape[1], -1), self.times, dw)
