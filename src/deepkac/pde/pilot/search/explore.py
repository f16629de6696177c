"""The search in space: rays sight features of g and f, and lines through the noise show which ones matter."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.core.calculus import unit
from deepkac.core.errors import NumericalError
from deepkac.core.noise import Noise
from deepkac.dynamics.importance import Clouds, Lines, Proposal
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.search.findings import Findings, Goal, Witnesses
from deepkac.pde.pilot.search.lines import Atlas, Bump, Line
from deepkac.pde.pilot.search.rays import Field, Sightings, cast_rays, has_spike, normals, sight
from deepkac.pde.pilot.search.sweep import Chains, sweep

_COMMON = 2.0  # plain paths are common within this many standard deviations
_ROUND = 16  # sightings are followed up this many at a time
_WITNESSES = 8  # of each start's draws
_MOST_FEATURES = 256
_NEGLIGIBLE = 1e-5  # of the spread of g
_TRAINED_GAIN, _CHECKED_GAIN = -4.0, -15.0  # logs of the odds from which a control's goal is heeded
_SPARE_CENTRES = (-6.5, -4.5, -2.5, 2.5, 4.5, 6.5)


class Typical(NamedTuple):
    """The y and z (m,) with which f is called before anything is learned, and how much u varies."""

    y: float
    z: Tensor
    scale: float

    def driver(self, equation: Equation, span: float, shift: float = 0.0) -> Field:
        """span·f at these values, with y moved by `shift`."""
        return lambda t, x: (
            span * equation.f(t, x, torch.full_like(t, self.y + shift), self.z.expand(len(t), -1))
        )


def explore(equation: Equation, start: Tensor, times: Tensor, typical: Typical, noise: Noise) -> Findings:
    """For paths from `start` (d,) over the grid `times`."""
    rays, span = cast_rays(equation, start, times, noise), float(times[-1] - times[0])
    explorer = _Explorer(Atlas(equation, start, times), rays, typical)

    def terminal(t: Tensor, x: Tensor) -> Tensor:
        return equation.g(x)

    # Half of f's rays are read at the last date, where they reach furthest.
    shares = (2 * noise.uniform(rays.shape[2])).clamp(0.1, 1)
    dates = (shares * (len(times) - 1)).long().clamp(max=len(times) - 2)
    change = 1e-2 * (abs(typical.y) + typical.scale)
    in_g, g = sight(equation, terminal, times, rays, torch.full_like(dates, len(times) - 1))
    in_f, f = sight(equation, driver := typical.driver(equation, span), times, rays, dates)
    moved = sight(equation, typical.driver(equation, span, change), times, rays, dates)[1]
    rough, needle = explorer.follow(terminal, in_g), explorer.needle
    far_kinks = explorer.negligible_mass(in_g, spread=float(g[0, :, 0].std()))
    sharp_driver = explorer.follow(driver, in_f)
    has_corners = explorer.adopt(
        terminal, sweep(explorer.atlas, terminal, dates.new_tensor([len(times) - 1]), noise), 1.0
    )
    swept = _swept_dates(times)
    sharp_driver |= explorer.adopt(driver, sweep(explorer.atlas, driver, swept, noise), 1 / len(swept))
    briefness = times.diff()[dates] / times.diff().max()  # a brief window gets short steps of its own
    least, greatest = g.nan_to_num(0.0).aminmax()
    t, x = (torch.cat(column) for column in zip(*explorer.places, strict=True))
    return Findings(
        proposal=explorer.proposal(),
        places=(t, x),
        witnesses=tuple(explorer.witnesses),
        far_mass=sum(line.far_mass for line in explorer.atlas.lines),
        extent=(float(least), float(greatest)),
        rough=has_corners or (rough and not far_kinks),
        far_kinks=far_kinks,
        needle=needle,
        sharp_driver=sharp_driver,
        thin_driver=has_spike(f[:2]),
        stiffness=float(((f - moved)[:2] / change * briefness[:, None]).nan_to_num(0.0, 0.0, 0.0).max()),
        curvature=explorer.curvature,
        goal=explorer.goal,
        has_barrier=explorer.has_barrier,
    )


def _swept_dates(times: Tensor) -> Tensor:
    """Eight steps of the grid, which end with the last, and as many of the brief ones."""
    steps, lengths = torch.arange(len(times) - 1, device=times.device).flip(0), times.diff().flip(0)
    brief = steps[lengths < lengths.max() / 8]
    return torch.cat([steps[:: -(-len(steps) // 8)][:7], brief[:: -(-len(brief) // 8) or 1]]).unique().flip(0)


class _Explorer:
    def __init__(self, atlas: Atlas, rays: Tensor, typical: Typical) -> None:
        self.atlas, self.equation, self.times, self.typical = atlas, atlas.equation, atlas.times, typical
        spread = self.equation.process.chart(rays[:, 0]).std(1).amax(0)
        self.spread, self.log_scale = spread.where(spread > 0, 1.0), math.log(typical.scale)
        self.places = [(self.times[:0], atlas.start[None][:0])]
        self.clouds, self.witnesses = list[Clouds](), list[Witnesses]()
        self.goal: Goal | None = None
        self.sharp_masses: list[float] = []
        self.best_gain, self.has_barrier, self.curvature, self.needle = _TRAINED_GAIN, False, 0.0, 0.0

    def follow(self, field: Field, found: Sightings) -> bool:
        """Enter lines across the field's features while new rare ones turn up. Say if a sharp one matters."""
        found = found[found.size > 1e-9 * self.typical.scale].by_interest()
        matters = bool((found.sharp & (found.level <= 1)).any())
        while len(found):
            known = self._rare_features()
            matters |= self._follow_up(field, found[:_ROUND])
            if self._rare_features() == known < _ROUND // 4 or known > _MOST_FEATURES:
                break
            found = found[_ROUND:][found.sharp[_ROUND:]]
        return matters

    def negligible_mass(self, found: Sightings, spread: float) -> float:
        """About what the sharp features followed so far add to u, if that is next to nothing; otherwise 0.

        A clamp that guards a log or a root is such a feature, and should not cost the smooth network.
        """
        is_near = (found.sharp & (found.level == 0)).any() or self.goal or self.has_barrier or self.needle
        mass = sum(map(math.exp, self.sharp_masses))
        return mass if mass < _NEGLIGIBLE * spread and not is_near else 0.0

    def adopt(self, field: Field, chains: Chains | None, share: float) -> bool:
        """Clouds for each date and for half of the starts. Say if a region is sharp.

        A date stands for a `share` of the time. The other starts show how well unseen regions are covered.
        """
        if chains is None:
            return False
        for date in chains.dates.unique():
            rows = chains.dates == date
            self.clouds.append(_cloud(chains.profiles[rows][:1], chains.noises[rows].flatten(0, 1), 0.8))
        kept: list[tuple[int, Clouds]] = []
        for row, date in enumerate(chains.dates.tolist()[: -(-len(chains.dates) // 2)]):
            cloud = _cloud(chains.profiles[row, None], chains.noises[row], 0.1)
            if all(date != other or (cloud.means - old.means).norm() > 2 for other, old in kept):
                kept.append((date, cloud))
        self.clouds += [cloud for _, cloud in kept]
        profiles, means, _ = map(torch.cat, zip(*(cloud for _, cloud in kept), strict=True))
        lines = self.atlas.along(profiles, unit(means), chains.dates.new_tensor([date for date, _ in kept]))
        for line in dict.fromkeys(filter(None, lines)):
            self._climb(field, line)
        steps = self.times.diff()
        dw = (chains.profiles.T * steps[:, None])[..., None, None] * chains.noises[:, -_WITNESSES:]
        briefness = (steps / steps.max())[chains.dates.clamp(max=len(steps) - 1), None] if share < 1 else 1
        self.witnesses.append(Witnesses(dw.flatten(1, 2), share * briefness * chains.excess[:, -_WITNESSES:]))
        return chains.sharp

    def proposal(self) -> Proposal:
        """The bumps that were found and, since a drift may move them, a row of others on the best lines."""
        lines, drifts = self.atlas.lines, self.times.new_zeros(0, len(self.times) - 1)
        masses = [max((bump.mass for bump in line.bumps), default=-math.inf) for line in lines]
        least = max(max(masses, default=0.0) - 14, self.log_scale - 60)
        rows = [
            (index, *bump[1:]) for index, line in enumerate(lines) for bump in line.bumps if bump.mass > least
        ]
        best = sorted(range(len(lines)), key=lambda index: -masses[index])[:2]
        rows += [(index, centre, 1.0) for index in best for centre in _SPARE_CENTRES]
        profiles = torch.cat([drifts, *(line.profile[None] for line in lines)])
        directions = torch.cat([self.typical.z[None][:0], *(line.direction[None] for line in lines)])
        bumps = self.times.new_tensor(rows, dtype=torch.float64).view(-1, 3)
        return Proposal.over(self.times, Lines(profiles, directions), bumps, self.clouds)

    def _rare_features(self) -> int:
        """How many lines cross a sharp feature that is rare, and not far smaller than another one."""
        masses = [line.feature_mass for line in self.atlas.lines if line.feature_mass > self.log_scale - 25]
        return sum(mass > max(masses) - 7 for mass in masses)

    def _follow_up(self, field: Field, found: Sightings) -> bool:
        t, stretch = self.times[found.dates], found.near ** float(self.equation.process.multiplicative)
        normal, place = normals(field, t, found, self.spread * stretch)
        normal = unit((normal * stretch).double()).to(normal)  # in the chart, where features are straightest
        self.places.append((t.repeat(2), torch.cat([found.near, found.far])))
        lines, matters = self.atlas.across(normal, found.dates), False
        for known in dict.fromkeys(filter(None, lines)):
            self._climb(field, known)
        for row, line in enumerate(lines):
            if line and found.sharp[row]:
                centre = line.crossing(self.equation, normal[row], place[row])
                matters |= self._mark(line, centre, float(found.size[row]), bool(found.thin[row]))
        return matters

    def _mark(self, line: Line, centre: float | None, size: float, thin: bool) -> bool:
        """Add bumps where the line crosses a sharp feature, and say whether that may matter."""
        if centre is None:
            return False
        mass = math.log(size) - centre**2 / 2
        self.sharp_masses.append(mass)
        widths = [0.6] if abs(centre) > _COMMON else []
        if line in self.atlas.lines[:3]:  # what looks like a jump may be the edge of a spike
            widths += [0.05, 0.006, 0.001] if thin else [0.05]
        for width in widths:
            line.add(Bump(mass, centre, width))
        if thin:
            self.needle = max(self.needle, math.exp(mass) / 6)  # a fourth difference is six times a spike
        if abs(centre) > 3:
            line.feature_mass = max(line.feature_mass, mass)
        return mass > self.log_scale - 20

    def _climb(self, field: Field, line: Line) -> None:
        """Add a bump wherever the field's excess times the density peaks."""
        xi, x = line.points(self.equation)
        values = field(self.times[line.date].expand(len(x)), x).double()
        excess, is_finite = values - values[len(xi) // 2], values.isfinite()
        masses = (excess.abs().log() - xi.square() / 2).where(excess.isfinite(), -math.inf)
        overflows = values.isinf() | (
            ~x.isfinite().all(-1) if self.equation.process.exact else values.isinf()
        )
        before_overflow = is_finite & (overflows.roll(1) | overflows.roll(-1))
        if (before_overflow & (masses > masses.max() - 10)).any():
            raise NumericalError(
                f"g or f overflows {self.equation.dtype} on rare paths that decide the value, or the value "
                "is infinite. Give x0 as float64, or state the equation in other units."
            )
        line.far_mass = max(line.far_mass, float(torch.trapezoid(masses.exp() * (xi.abs() > 4), xi)))
        for peak in _peaks(masses):
            if abs(xi[peak]) > _COMMON:
                line.add(Bump(float(masses[peak]), float(xi[peak]), 1.0))
        near = excess[(xi.abs() <= 8) & excess.isfinite()]
        if len(near) and (
            curvature := self._curvature(x[len(xi) // 2], line, float(near.max() - near.min()))
        ):
            self.curvature = max(self.curvature, curvature, key=abs)
            self._seek_goals(
                line, xi, (curvature * excess - xi.square() / 2).where(excess.isfinite(), -math.inf)
            )

    def _curvature(self, x: Tensor, line: Line, rise: float) -> float:
        """f's second difference in z along the line, over a slope that such a `rise` could give u."""
        reach = (rise + self.typical.scale) / math.sqrt(self.times[-1] - self.times[0])
        z = self.typical.z + reach * x.new_tensor([[-1.0], [0.0], [1.0]]) * line.direction
        t, y = ((self.times[0] + self.times[-1]) / 2).expand(3), x.new_full((3,), self.typical.y)
        low, middle, high = self.equation.f(t, x.expand(3, -1), y, z).tolist()
        bend = low - 2 * middle + high
        return bend / reach**2 if 1e-4 * (abs(low) + abs(high)) < abs(bend) < math.inf else 0.0

    def _seek_goals(self, line: Line, xi: Tensor, gains: Tensor) -> None:
        """`gains` are the logs of the odds with which the best control goes to each ξ rather than to 0."""
        for peak in _peaks(gains):
            gain, centre = float(gains[peak]), float(xi[peak])
            if abs(centre) < 3 or gain < _CHECKED_GAIN:
                continue
            if gains[(xi * centre >= 0) & (xi.abs() <= abs(centre))].min() < min(0.0, gain) - 2:
                self.has_barrier = True
                for width in (1.0, 0.3, 0.1):
                    line.add(Bump(self.log_scale, centre, width))
            if gain > self.best_gain:
                self.best_gain, self.goal = gain, Goal(self.times, centre * line.drifts, abs(centre))
                line.add(Bump(self.log_scale, centre, 1.0))


def _cloud(profile: Tensor, eta: Tensor, narrowest: float) -> Clouds:
    """The normal law of draws (B, m). Coordinates that differ by no more than noise are treated alike."""
    spread, means = torch.std_mean(eta, dim=0)
    is_alike = (means - means.median()).abs() < 5 * spread / len(eta) ** 0.5
    means = means[is_alike].mean().where(is_alike, means)
    scales = (1.3 * spread).clamp(min=narrowest).where((spread - 1).abs() > 0.2 + 2 / len(eta) ** 0.5, 1.0)
    return Clouds(profile, means[None], scales.minimum(spread.clamp(min=1))[None])


def _peaks(values: Tensor) -> list[int]:
    """The four highest local maxima."""
    is_peak = (values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])
    peaks = is_peak.nonzero()[:, 0] + 1
    return peaks[values[peaks].argsort(descending=True)[:4]].tolist()
