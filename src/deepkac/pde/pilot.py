"""A first look at an equation: its scales, how smooth and non-linear it is, and the step it needs."""

import math
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.pde.contract import require_finite
from deepkac.pde.difficulty import Difficulty, exact_curvature
from deepkac.pde.equation import Equation
from deepkac.pde.irregularity import driver_jumps, process_jumps, terminal_smoothness
from deepkac.pde.paths import advance
from deepkac.pde.preflight import check_functions, checked_call
from deepkac.pde.search.findings import Findings, Goal, Search
from deepkac.pde.search.time_scan import scan_time
from deepkac.pde.slope_check import mend_slopes
from deepkac.pde.smoothness import Smoothness
from deepkac.pde.step_count import steps_needed
from deepkac.pde.sway import sway_of

_DATES = 8


@dataclass(frozen=True)
class Traits:
    """What the error bar needs to know, and so what a solution keeps of the pilot."""

    process_steps: int  # over [0, T], for paths of about the right law; 1 if the process is exact
    rough: bool  # whether g has kinks or jumps
    rare_payoff: float  # the size of g beyond the paths, if they show too little of it; otherwise 0
    rare_driver: float  # the same for T·f, if f is constant on nearly all of them
    steered: bool  # whether ∂f/∂z changes quickly along a path

    @property
    def fastest_tilt(self) -> float:
        return 0.0

    @property
    def abrupt(self) -> bool:
        return False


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
    driver_jumps: bool
    process_jumps: bool
    brief: bool
    difficulty: Difficulty
    findings: Findings

    @property
    def stiffness(self) -> float:
        """The greatest −T·∂f/∂y."""
        return self.findings.stiffness

    @property
    def fastest_tilt(self) -> float:
        goal = self.findings.goal
        return 0.0 if goal is None else 8 * goal.distance / float(self.t[-1, 0]) ** 0.5

    @property
    def irregular(self) -> bool:
        """Whether the time step's bias may be of order √h."""
        return self.process_jumps or (self.findings.sharp_driver and (self.stiffness > 16 or self.findings.thin))

    @property
    def abrupt(self) -> bool:
        """Whether the equation changes too quickly along a path for a few random times to follow."""
        return self.brief or self.irregular or self.stiffness > 64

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
    return _pilot(equation, 0.0, start, process_steps, noise, equation.noise(seed, "search"))


@torch.no_grad()
def pilot_from(equation: Equation, process_steps: int, t: float, x: Tensor, seed: int) -> Pilot:
    """For paths from another point (d,), which may meet parts of g and f that training did not."""
    start = x.expand(_path_count(equation), -1)
    return _pilot(equation, t, start, process_steps, equation.noise(seed, "pilot"), equation.noise(seed, "search"))


def _pilot(
    equation: Equation, begin: float, start: Tensor, process_steps: int, noise: Noise, searching: Noise, findings: Findings | None = None
) -> Pilot:
    """It also sets the equation's timeline."""
    was_brief = equation.timeline.brief
    t, x = _paths(equation, begin, start, process_steps, noise, findings and findings.goal)
    flat_t, flat_x = t.flatten(), x.flatten(0, 1)
    g, g_gradient = checked_call(equation, flat_t, flat_x)
    flat = [flat_t, flat_x, g, equation.z(flat_t, flat_x, g_gradient)]
    hides_slope = mend_slopes(equation, *flat)
    arguments, f = [part.unflatten(0, t.shape) for part in flat], equation.f(*flat).view_as(t)
    g = g.view_as(t)
    spread = float(torch.hypot(g[-1].double().std(), equation.horizon * f[-1].double().std()))
    size = spread or float(g.abs().max() or equation.horizon * f.abs().max()) or 1.0
    y = float(g[-1].median()) + math.copysign(size / 2, float(g[-1].mean()))
    z = searching.normal(equation.noise_dim) * (0.1 * size / (equation.horizon * equation.noise_dim) ** 0.5)

    order = g[-1].argsort()
    varied = x[-1, order[(torch.tensor([0.5, 1, 0, 0.9, 0.1, 0.7, 0.3, 0.99]) * (len(order) - 1)).long()]]
    equation.timeline = scan_time(equation, torch.cat([varied, x[-1]]), y, z, size, searching)
    if equation.timeline.brief and not was_brief and not equation.process.exact:  # paths stepped over it
        return _pilot(equation, begin, start, process_steps, noise, searching)
    even = torch.linspace(begin, equation.horizon, max(_DATES, process_steps) + 1, dtype=torch.float64).to(x)
    times = equation.timeline.with_brief(even[:, None])[:, 0].unique()
    if findings is None:
        findings = Search(equation, start[0], times, y, z, size, searching).findings()
        if findings.goal:
            return _pilot(equation, begin, start, process_steps, noise, searching, findings)

    kind, f_jumps = terminal_smoothness(equation, x), driver_jumps(equation, *arguments)
    kind = Smoothness.JUMPS if hides_slope else kind
    difficulty = Difficulty.of(equation, [part[-2:].flatten(0, 1) for part in arguments], spread, noise)
    anywhere = (torch.cat([part[::4], found]) for part, found in zip((flat_t, flat_x), findings.places, strict=True))
    difficulty = replace(difficulty, exact_curvature=exact_curvature(equation, *anywhere, y, size, searching))
    return Pilot(
        process_steps=process_steps,
        rough=kind != Smoothness.SMOOTH or findings.rough,
        rare_payoff=0.0,
        rare_driver=0.0,
        steered=difficulty.steering > 0.2,
        t=t,
        x=x,
        g=g,
        g_gradient=g_gradient.view_as(x),
        f=f,
        spread=spread,
        labels_by_ratio=f_jumps or kind == Smoothness.JUMPS,
        driver_jumps=f_jumps,
        process_jumps=process_jumps(equation, t, x, searching),
        brief=equation.timeline.brief,
        difficulty=difficulty,
        findings=findings,
    )


def _path_count(equation: Equation) -> int:
    return max(64, min(1024, 60_000 // equation.dim))


def _paths(
    equation: Equation, begin: float, start: Tensor, process_steps: int, noise: Noise, goal: Goal | None
) -> tuple[Tensor, Tensor]:
    t = torch.linspace(begin, equation.horizon, _DATES + 1).to(start)[:, None].repeat(1, len(start))
    states, lead = [start], goal and goal.tilt(len(start), noise)
    for now, then in pairwise(t):
        states.append(advance(equation, states[-1], now, then, max(1, process_steps // _DATES), noise, lead))
    x = torch.stack(states)
    require_finite("The process", x.flatten(0, 1), {"t": t.flatten()})
    return t, x
