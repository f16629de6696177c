"""A first look at an equation: its scales, how smooth and non-linear it is, and the step it needs."""

import math
from dataclasses import dataclass, fields
from itertools import pairwise

import torch
from torch import Tensor

from deepkac.core.contract import require_finite
from deepkac.core.noise import Noise
from deepkac.dynamics.grids import even_times
from deepkac.dynamics.rollout import advance
from deepkac.dynamics.step_count import steps_needed
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.comparison import unstable_bounds
from deepkac.pde.pilot.difficulty import Difficulty, exact_curvature
from deepkac.pde.pilot.irregularity import driver_jumps, process_jumps, terminal_smoothness
from deepkac.pde.pilot.preflight import check_functions, checked_call
from deepkac.pde.pilot.search.explore import Typical, explore
from deepkac.pde.pilot.search.findings import Findings, Goal
from deepkac.pde.pilot.search.rays import between
from deepkac.pde.pilot.search.time_scan import scan_time
from deepkac.pde.pilot.slope_check import mend_slopes
from deepkac.pde.pilot.smoothness import Smoothness
from deepkac.pde.pilot.sway import sway_of
from deepkac.pde.terms import UNBOUNDED

_DATES = 8


@dataclass(frozen=True)
class Traits:
    """What it takes to follow an answer's paths, and so what a solution keeps of the pilot."""

    process_steps: int  # over [0, T], for paths of about the right law; 1 if the process is exact
    rough: bool  # whether g has kinks or jumps
    steered: bool  # whether ∂f/∂z changes quickly along a path
    fastest_tilt: float  # the drift of the noise that a far goal may need, beyond the usual limit
    blind: bool  # whether nothing in training shows u's slope along some direction
    abrupt: bool  # whether the equation changes too quickly along a path for a few random times to follow


@dataclass(frozen=True)
class Pilot(Traits):
    """Paths x (N + 1, B, d) at times t (N + 1, B), with g, ∇g and f(t, x, g, σᵀ∇g) at every point."""

    t: Tensor
    x: Tensor
    g: Tensor
    g_gradient: Tensor
    f: Tensor
    labels_by_ratio: bool  # a jump in g or f rules out derivatives along paths
    spread: float  # of g and T·f over the paths' ends
    process_jumps: bool  # whether μ or σ jumps in x
    irregular: bool  # whether the time step's bias may be of order √h
    exact_curvature: float  # c, if f = a(t, x) + b(t, x)·z + c|z|²/2; otherwise 0
    difficulty: Difficulty
    findings: Findings

    @property
    def u_scale(self) -> float:
        """How much u varies over the paths, roughly."""
        driven = self.t[-1, 0] * self.f.abs().flatten().quantile(0.75)
        varying = float(torch.hypot(self.g.double().std(), driven.double()))
        # The network's output moves slowly, so a u that f multiplies must not leave its scale far behind.
        varying *= math.exp(min(max(self.difficulty.growth / 2, 0), 3.5))
        return varying or float(self.g.abs().max() or self.t[-1, 0] * self.f.abs().max() or 1.0)

    @property
    def traits(self) -> Traits:
        return Traits(**{field.name: getattr(self, field.name) for field in fields(Traits)})

    @property
    def wild_start(self) -> bool:
        """Whether g moves much faster along the paths just after their start than near their end."""
        moves = self.g.diff(dim=0).square().mean(1).sqrt()
        return bool(moves[0] > 5 * moves[-1])


@torch.no_grad()
def run_pilot(equation: Equation, seed: int) -> Pilot:
    check_functions(equation)
    noise = equation.noise(seed, "pilot")
    process_steps = steps_needed(equation, noise)
    equation.sway = sway_of(equation, process_steps, seed)
    start = equation.starts(_path_count(equation), noise)
    equation.process.started_at(start.amin(0))  # the whole region must lie in its domain
    return _pilot(equation, 0.0, start, process_steps, noise, seed)


@torch.no_grad()
def pilot_from(equation: Equation, process_steps: int, t: float, x: Tensor, seed: int) -> Pilot:
    """For paths from another point (d,), which may meet parts of g and f that training did not."""
    start = x.expand(_path_count(equation), -1)
    return _pilot(equation, t, start, process_steps, equation.noise(seed, "pilot"), seed)


class _Look:
    """g and f on fresh paths. `arguments` are f's (t, x, g, σᵀ∇g), each (N + 1, B, ·)."""

    def __init__(self, equation: Equation, t: Tensor, x: Tensor) -> None:
        flat_t, flat_x = t.flatten(), x.flatten(0, 1)
        g, g_gradient = checked_call(equation, flat_t, flat_x)
        flat = [flat_t, flat_x, g, equation.z(flat_t, flat_x, g_gradient)]
        self.hides_slope = mend_slopes(equation, *flat)
        self.arguments = [part.unflatten(0, t.shape) for part in flat]
        self.t, self.x, self.g, self.g_gradient = t, x, g.view_as(t), g_gradient.view_as(x)
        self.f = equation.f(*flat).view_as(t)
        self.spread = float(
            torch.hypot(self.g[-1].double().std(), equation.horizon * self.f[-1].double().std())
        )

    def typical(self, equation: Equation, noise: Noise) -> Typical:
        """Neither y nor z is zero, so that terms in them show."""
        scale = self.spread or float(self.g.abs().max() or equation.horizon * self.f.abs().max()) or 1.0
        y = float(self.g[-1].median()) + math.copysign(scale / 2, float(self.g[-1].mean()))
        slope = scale / 10 / math.sqrt(equation.horizon * equation.noise_dim)
        return Typical(y, slope * noise.normal(equation.noise_dim), scale)

    def varied_ends(self, equation: Equation) -> Tensor:
        """The paths' ends, after a few that lie far out or at which g is least, middling and greatest."""
        ends, order = self.x[-1], self.g[-1].argsort()
        middle, least, greatest = ends[order[[len(order) // 2, 0, -1]]]
        corners = torch.stack([ends.amax(0), ends.amin(0), least, greatest])
        far = between(equation, middle.expand_as(corners), corners, ends.new_tensor([2.5]))[:, 0]
        return torch.cat([middle[None], equation.process.confine(far), least[None], greatest[None], ends])


def _pilot(equation: Equation, begin: float, start: Tensor, steps: int, noise: Noise, seed: int) -> Pilot:
    """It also sets the equation's timeline and bounds."""
    equation.f.bounds = UNBOUNDED
    probing, look = (
        equation.noise(seed, "search"),
        _Look(equation, *_paths(equation, begin, start, steps, noise)),
    )
    typical = look.typical(equation, probing)
    equation.timeline = scan_time(equation, look.varied_ends(equation), typical, probing)
    if equation.timeline.brief and not equation.process.exact:  # the paths stepped over something
        look = _Look(equation, *_paths(equation, begin, start, steps, noise))
        typical = look.typical(equation, probing)
    times = equation.timeline.with_brief(even_times(equation, begin, max(_DATES, steps))[:, None]).unique()
    findings = explore(equation, start[0], times, typical, probing)
    if findings.goal:
        look = _Look(equation, *_paths(equation, begin, start, steps, noise, findings.goal))

    kind = Smoothness.JUMPS if look.hides_slope else terminal_smoothness(equation, look.x)
    f_jumps, jumps = driver_jumps(equation, *look.arguments), process_jumps(equation, look.t, look.x, probing)
    difficulty = Difficulty.of(
        equation, [part[-2:].flatten(0, 1) for part in look.arguments], look.spread, noise
    )
    t, x = (
        torch.cat([part.flatten(0, 1)[::4], found])
        for part, found in zip((look.t, look.x), findings.places, strict=True)
    )
    least, greatest = findings.extent
    extent = min(least, float(look.g.min())), max(greatest, float(look.g.max()))
    equation.f.bounds = unstable_bounds(equation, t, x, extent)
    return Pilot(
        process_steps=steps,
        rough=kind != Smoothness.SMOOTH or findings.rough,
        fastest_tilt=8 * findings.goal.distance / equation.horizon**0.5 if findings.goal else 0.0,
        steered=difficulty.steering > 0.2,
        t=look.t,
        x=look.x,
        g=look.g,
        g_gradient=look.g_gradient,
        f=look.f,
        spread=look.spread,
        labels_by_ratio=(by_ratio := f_jumps or kind == Smoothness.JUMPS),
        blind=by_ratio and _is_flat(equation.process.chart(look.x[-1])),
        process_jumps=jumps,
        irregular=jumps or findings.abrupt_driver,
        abrupt=equation.timeline.brief or findings.abrupt_driver,
        exact_curvature=exact_curvature(equation, t, x, typical.y, typical.scale, probing),
        difficulty=difficulty,
        findings=findings,
    )


def _is_flat(x: Tensor) -> bool:
    """Whether the points (B, d) lie in a plane. Too few of them tell nothing."""
    centred = (x - x.mean(0)).double()
    shares = torch.linalg.svdvals(centred / centred.norm(dim=0).clamp(min=1e-150))
    return len(x) > 2 * x.shape[1] and bool(shares[-1] < 1e-4 * shares[0])


def _path_count(equation: Equation) -> int:
    return max(64, min(1024, 60_000 // equation.dim))


def _paths(
    equation: Equation,
    begin: float,
    start: Tensor,
    process_steps: int,
    noise: Noise,
    goal: Goal | None = None,
) -> tuple[Tensor, Tensor]:
    t = even_times(equation, begin, _DATES)[:, None].repeat(1, len(start))
    states, lead = [start], goal.tilt(len(start), noise) if goal else None
    for now, then in pairwise(t):
        states.append(advance(equation, states[-1], now, then, max(1, process_steps // _DATES), noise, lead))
    x = torch.stack(states)
    require_finite("The process", x.flatten(0, 1), {"t": t.flatten()})
    return t, x
