"""Turns what rays have sighted into lines through the noise, and finds the places on them that matter."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from deepkac.core.errors import NumericalError
from deepkac.core.noise import Noise
from deepkac.pde.calculus import dot, gradients, unit
from deepkac.pde.equation import Equation
from deepkac.pde.paths import simulate
from deepkac.pde.proposal import Lines, Proposal
from deepkac.pde.search.rays import Field, Sightings, between, cast_rays, normals, sight

_FAR = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 20, 25, 32, 40)  # knots of ξ, in standard deviations
_POINTS = 16  # from one knot to the next
_RARE = 2.0  # plain paths are common within this many standard deviations
_ROUND = 16  # sightings are followed up this many at a time
_LEAST_GAIN = -4.0  # the log of the odds at which a control's goal is worth training for
_MOST_LINES = 256


@dataclass(frozen=True)
class Goal:
    """A far place that a control may prefer, `distance` standard deviations away.

    The noise gets there with the drift `drifts` (K, m) between `times` (K + 1,).
    """

    times: Tensor
    drifts: Tensor
    distance: float

    def tilt(self, paths: int, noise: Noise) -> Callable[[Tensor], Tensor]:
        """A drift (B, m) for times (B,) that leads half of the paths towards it, some further than others."""
        shares = (1.2 * noise.uniform(paths, 1).sqrt()) * (noise.uniform(paths, 1) < 0.5)
        return lambda t: shares * self.drifts[torch.bucketize(t, self.times[1:-1], right=True)]


@dataclass(frozen=True)
class Findings:
    proposal: Proposal  # a first mixture, which tries every place that may matter
    rough: bool  # whether g has a kink, a jump or a spike that may matter
    sharp_driver: bool  # the same for f
    thin: bool  # whether f has a spike, far narrower than the paths' spread
    stiffness: float  # the greatest −T·∂f/∂y within the reach of paths
    curvature: float  # of f in z, over long distances
    goal: Goal | None
    has_barrier: bool  # whether a control's far gain lies beyond places that are worse than staying
    rare_mass: float  # about how much of E|g| + E∫|f| comes from beyond four standard deviations
    extent: tuple[float, float]  # the least and the greatest g on any ray
    places: tuple[Tensor, Tensor]  # t (B,) and x (B, d) of the features


@dataclass(eq=False)
class _Line:
    """A direction, with the states (knots, d) that it leads to at `date`."""

    profile: Tensor
    direction: Tensor
    states: Tensor
    date: int
    far_mass: float = 0.0
    rare_mass: float = -math.inf  # the log of the most that a rare, sharp feature on it may add
    bumps: list[tuple[float, float, float]] = field(default_factory=list)  # log of the mass, centre, width


class Search:
    """From `start` (d,) over the grid `times`. f is called with `y` and `z` (m,), and `scale` is that of u."""

    def __init__(
        self, equation: Equation, start: Tensor, times: Tensor, y: float, z: Tensor, scale: float, noise: Noise
    ) -> None:
        self.equation, self.start, self.times, self.y, self.z = equation, start, times, y, z
        self.scale, self.noise, self.span = scale, noise, float(times[-1] - times[0])
        self.knots = start.new_tensor([*(-far for far in reversed(_FAR)), 0, *_FAR])
        self.lines: list[_Line] = []
        self.places: list[tuple[Tensor, Tensor]] = [(times[:0], start[None][:0])]
        self.goal: Goal | None = None
        self.has_barrier, self.best_gain = False, _LEAST_GAIN
        self.curvature = 0.0

    def findings(self) -> Findings:
        equation, last = self.equation, len(self.times) - 1
        rays = cast_rays(equation, self.start, self.times, self.noise)
        spread = equation.process.chart(rays[:, 0]).std(1).amax(0)
        self.spread = spread.where(spread > 0, 1.0)
        indices = torch.arange(rays.shape[2], device=rays.device)
        rough, g = self._follow(lambda t, x: equation.g(x), rays, torch.full_like(indices, last))
        dates = self._driver_dates(len(indices))
        sharp, values = self._follow(self._driver(self.y), rays, dates)
        change = 1e-2 * (abs(self.y) + self.scale)
        moved, other = self._follow(self._driver(self.y + change), rays, dates, only_look=True)
        stiffness = float(((values - other)[:2] / change).nan_to_num(0.0, 0.0, 0.0).max())
        t, x = (torch.cat(column) for column in zip(*self.places, strict=True))
        return Findings(
            self._proposal(), rough, sharp or moved, _has_spike(values[:2]), stiffness, self.curvature, self.goal, self.has_barrier, sum(line.far_mass for line in self.lines), tuple(map(float, g.nan_to_num(0.0).aminmax())), (t, x)
        )

    def _driver(self, y: float) -> Field:
        return lambda t, x: self.span * self.equation.f(t, x, torch.full_like(t, y), self.z.expand(len(t), -1))

    def _driver_dates(self, count: int) -> Tensor:
        """Half are the last date, where paths reach furthest. Short steps get as many as long ones."""
        steps = (self.times.diff() > 0).nonzero()[:, 0]
        shares = (2 * self.noise.uniform(count)).clamp(0.1, 1)
        return steps[(shares * len(steps)).long().clamp(max=len(steps) - 1)]

    def _follow(self, field: Field, rays: Tensor, dates: Tensor, *, only_look: bool = False) -> tuple[bool, Tensor]:
        """Add the lines across the field's features. Say whether a sharp one matters, and give its values."""
        found, values = sight(self.equation, field, self.times, rays, dates)
        found = found[found.size > 1e-9 * self.scale].by_interest()
        matters = bool((found.sharp & (found.level <= 1)).any())
        for first in range(0, 0 if only_look else len(found), _ROUND):
            known = self._rare_features()
            matters |= self._follow_up(field, found[first : first + _ROUND])
            if self._rare_features() == known < _ROUND // 4 or known > _MOST_LINES:
                break
            found = found[torch.cat([found.sharp[: first + _ROUND] | True, found.sharp[first + _ROUND :]])]
            if len(found) <= first + _ROUND:
                break
        return matters, values

    def _rare_features(self) -> int:
        """How many lines cross a sharp feature that is rare, and not far smaller than another one."""
        masses = [line.rare_mass for line in self.lines if line.rare_mass > math.log(self.scale) - 25]
        return sum(mass > max(masses) - 7 for mass in masses)

    def _follow_up(self, field: Field, found: Sightings) -> bool:
        stretch = found.near if self.equation.process.multiplicative else torch.ones_like(found.near)
        t = self.times[found.dates]
        normal, place = normals(field, t, found, self.spread * stretch)
        normal = unit((normal * stretch).double()).to(normal)  # in the chart, where features are straightest
        self.places.append((t.repeat(2), torch.cat([found.near, found.far])))
        matters = False
        for row, line in enumerate(self._lines_across(field, normal, found.dates)):
            if line is not None and found.sharp[row]:
                matters |= self._add_feature(line, normal[row], place[row], float(found.size[row]))
        return matters

    def _lines_across(self, field: Field, normal: Tensor, dates: Tensor) -> list[_Line | None]:
        """For each normal, the line along which the noise moves the state across it most quickly."""
        equation, times, chart = self.equation, self.times, self.equation.process.chart
        rows, roots = torch.arange(len(dates), device=dates.device), times.diff().sqrt()[:, None, None]
        with torch.enable_grad():
            dw = normal.new_zeros(len(times) - 1, len(dates), equation.noise_dim).requires_grad_()
            x = simulate(equation, self.start.expand(len(dates), -1), times, dw)[dates, rows]
            (adjoint,) = gradients(dot(chart(x), normal), [dw])
        adjoint = adjoint.double()
        directions = torch.linalg.svd((adjoint * roots).transpose(0, 1), full_matrices=False).Vh[:, 0]
        profiles = dot(adjoint, directions)
        profiles = (profiles / (profiles * roots[..., 0]).norm(dim=0)).T.to(normal)
        found: list[_Line | None] = []
        new: list[_Line] = []
        for profile, direction, date in zip(profiles, directions.to(normal), dates.tolist(), strict=True):
            line = self._like(profile, direction, date, self.lines + new)
            if line is None and profile.isfinite().all():
                new.append(line := _Line(profile, direction, normal, date))
            found.append(line)
        self._travel(field, new, {id(line): line for line in found if line}.values())
        self.lines += new
        return found

    def _like(self, profile: Tensor, direction: Tensor, date: int, lines: list[_Line]) -> _Line | None:
        if not (lines := [line for line in lines if line.date == date]):
            return None
        overlaps = (torch.stack([line.profile for line in lines]) @ (profile * self.times.diff())) * (
            torch.stack([line.direction for line in lines]) @ direction
        )
        overlap, index = overlaps.abs().max(0)
        return lines[int(index)] if overlap > 0.98 else None

    def _travel(self, field: Field, new: list[_Line], lines) -> None:
        if new:
            drifts = torch.stack([line.profile[:, None] * line.direction for line in new], 1)
            dw = (drifts * self.times.diff()[:, None, None])[:, :, None] * self.knots[:, None]
            x = simulate(self.equation, self.start.expand(dw[0, ..., 0].numel(), -1), self.times, dw.flatten(1, 2))
            for line, states in zip(new, x.unflatten(1, (len(new), -1)).unbind(1), strict=True):
                line.states = states[line.date].clone()
        for line in lines:
            self._climb(field, line)

    def _climb(self, field: Field, line: _Line) -> None:
        """Add a bump wherever the field's excess times the density peaks, or a control would go."""
        shares = torch.arange(_POINTS).to(self.knots) / _POINTS
        x = between(self.equation, line.states[:-1], line.states[1:], shares).flatten(0, 1)
        xi = torch.lerp(self.knots[:-1, None], self.knots[1:, None], shares).flatten().double()
        t = self.times[line.date].expand(len(x))
        values, middle = field(t, x).double(), len(xi) // 2
        masses = ((values - values[middle]).abs().log() - xi.square() / 2).nan_to_num(-math.inf, math.inf, -math.inf)
        overflows = (values[1:].isinf() != values[:-1].isinf()) & (masses[1:].minimum(masses[:-1]) > masses[values.isfinite()].max() - 10)
        if overflows.any():
            raise NumericalError(
                f"g or f overflows {self.equation.dtype} on rare paths that decide the value, or the value is "
                "infinite. Give x0 as float64, or state the equation in other units."
            )
        masses = masses.where(values.isfinite(), -math.inf)
        line.far_mass = max(line.far_mass, float(masses[xi.abs() > 4].exp().sum()) / _POINTS)
        for peak in _peaks(masses):
            if abs(xi[peak]) > _RARE:
                self._add(line, float(masses[peak]), float(xi[peak]), 1.0)
        curvature = self._curvature(t[:1], x[middle, None], line.direction, values)
        self.curvature = max(self.curvature, curvature, key=abs)
        gains = (curvature * (values - values[middle]) - xi.square() / 2).nan_to_num(-math.inf, -math.inf, -math.inf)
        for peak in _peaks(gains) if curvature else []:
            gain, centre = float(gains[peak]), float(xi[peak])
            is_barred = gains[min(middle, peak) : max(middle, peak) + 1].min() < min(0.0, gain) - 2
            if abs(centre) < 3 or gain < -15:
                continue
            self.has_barrier |= bool(is_barred)
            for width in (1.0, 0.3, 0.1) if is_barred else ():
                self._add(line, math.log(self.scale), centre, width)
            if gain > self.best_gain:
                drifts = line.profile[:, None] * line.direction * centre
                self.best_gain, self.goal = gain, Goal(self.times, drifts, abs(centre))
                self._add(line, math.log(self.scale), centre, 1.0)

    def _curvature(self, t: Tensor, x: Tensor, direction: Tensor, values: Tensor) -> float:
        """f's second difference in z along `direction`, over a slope that the field could give u."""
        near = values[len(values) // 4 : -len(values) // 4].nan_to_num(0.0, 0.0, 0.0)
        reach = (float(near.max() - near.min()) + self.scale) / math.sqrt(self.span)
        z = self.z + reach * t.new_tensor([[-1.0], [0.0], [1.0]]) * direction
        times = torch.full_like(z[:, 0], float(self.times[0] + self.span / 2))
        low, middle, high = self.equation.f(times, x.expand(3, -1), torch.full_like(times, self.y), z).tolist()
        bend = low - 2 * middle + high
        is_real = math.isfinite(bend) and abs(bend) > 1e-4 * (abs(low) + abs(high))
        return bend / reach**2 if is_real else 0.0

    def _add_feature(self, line: _Line, normal: Tensor, place: Tensor, size: float) -> bool:
        """Add bumps where the line crosses a sharp feature, and say whether that may matter."""
        chart = self.equation.process.chart
        sides = (chart(line.states) - chart(place)).double() @ normal.double()
        crossings = torch.lerp(self.knots[:-1].double(), self.knots[1:].double(), sides[:-1] / -sides.diff())
        if not len(crossings := crossings[(sides[:-1] * sides[1:] <= 0) & (sides.diff() != 0)]):
            return False
        centre = float(crossings[crossings.abs().argmin()])
        mass = math.log(size) - centre**2 / 2
        if abs(centre) > _RARE:
            self._add(line, mass, centre, 0.6)
        if abs(centre) > 3:
            line.rare_mass = max(line.rare_mass, mass)
        if line in self.lines[:3]:  # a feature may be thin, and then it is rare anywhere
            self._add(line, mass, centre, 0.05)
        return mass > math.log(self.scale) - 20

    def _add(self, line: _Line, mass: float, centre: float, width: float) -> None:
        is_known = any(w == width and abs(c - centre) < width for _, c, w in line.bumps)
        if not is_known and len(line.bumps) < 24 and mass > math.log(self.scale) - 40:
            line.bumps.append((mass, centre, width))

    def _proposal(self) -> Proposal:
        """The bumps that were found and, since a drift may move them, a row of others on the best lines."""
        best = max((mass for line in self.lines for mass, _, _ in line.bumps), default=0.0)
        rows = [
            (index, centre, width)
            for index, line in enumerate(self.lines)
            for mass, centre, width in line.bumps
            if mass > best - 14
        ]
        ranked = sorted(
            range(len(self.lines)), key=lambda index: -max(self.lines[index].bumps, default=[-math.inf])[0]
        )
        rows += [(index, centre, 1.0) for index in ranked[:2] for centre in (-6.5, -4.5, -2.5, 2.5, 4.5, 6.5)]
        profiles, directions = self.times.new_zeros(0, len(self.times) - 1), self.z[None][:0]
        if self.lines:
            profiles = torch.stack([line.profile for line in self.lines])
            directions = torch.stack([line.direction for line in self.lines])
        bumps = self.times.new_tensor(rows, dtype=torch.float64).view(-1, 3)
        return Proposal.over(Lines(self.times, profiles, directions), bumps)


def _has_spike(values: Tensor) -> bool:
    """Whether, along the last axis, the values leave their trend and return to it within a few points."""
    middle, sides = values[..., 3:-3], (values[..., :-6], values[..., 6:])
    heights = torch.minimum(*((middle - side).abs() for side in sides)).nan_to_num(0.0, 0.0)
    usual = values.diff().abs().nan_to_num(0.0, 0.0).median(-1, keepdim=True).values
    return bool((heights > 3 * (sides[0] - sides[1]).abs() + 100 * usual + 1e-5 * middle.abs()).any())


def _peaks(values: Tensor) -> list[int]:
    """The four highest local maxima."""
    is_peak = (values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])
    peaks = is_peak.nonzero()[:, 0] + 1
    return peaks[values[peaks].argsort(descending=True)[:4]].tolist()
