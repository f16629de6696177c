"""A first look at an equation: its scales, how smooth and non-linear it is, and the step it needs."""

import math
from dataclasses import dataclass, fields
from itertools import pairwise

import torch
from torch import Tensor

from deepkac.core.errors import NumericalError
from deepkac.core.noise import Noise
from deepkac.pde.calculus import value_and_gradient
from deepkac.pde.contract import require_finite
from deepkac.pde.difficulty import Difficulty
from deepkac.pde.equation import Equation
from deepkac.pde.irregularity import driver_irregularity, terminal_irregularity
from deepkac.pde.paths import advance, increments, simulate
from deepkac.pde.smoothness import Smoothness
from deepkac.pde.sway import sway_of

_DATES = 8
_MAX_PROCESS_STEPS = 2048


@dataclass(frozen=True)
class Traits:
    """What the error bar needs to know, and so what a solution keeps of the pilot."""

    process_steps: int  # over [0, T], for paths of about the right law; 1 if the process is exact
    rough: bool  # whether g has kinks or jumps
    rare_payoff: float  # the size of g beyond the paths, if they show too little of it; otherwise 0
    rare_driver: float  # the same for T·f, if f is constant on nearly all of them
    steered: bool  # whether ∂f/∂z changes quickly along a path


@dataclass(frozen=True)
class Pilot(Traits):
    """Paths x (N + 1, B, d) at times t (N + 1, B), with g, ∇g and f(t, x, g, σᵀ∇g) at every point."""

    t: Tensor
    x: Tensor
    g: Tensor
    g_gradient: Tensor
    f: Tensor
    labels_by_ratio: bool  # a jump in g or f rules out derivatives along paths
    difficulty: Difficulty

    @property
    def u_scale(self) -> float:
        """How much u varies over the paths, roughly."""
        driven = self.t[-1, 0] * self.f.abs().flatten().quantile(0.75)
        varying = float(torch.hypot(self.g.double().std(), driven.double())) or self.rare_payoff / 100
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
    process_steps = 1 if equation.process.exact else _steps_needed(equation, noise)
    equation.sway = sway_of(equation, process_steps, seed)
    start = equation.starts(_path_count(equation), noise)
    equation.process.started_at(start.amin(0))  # the whole region must lie in its domain
    return _pilot_from(equation, 0.0, start, process_steps, noise)


@torch.no_grad()
def traits_from(equation: Equation, process_steps: int, t: float, x: Tensor, seed: int) -> Traits:
    """The traits for paths from another point (d,), which may meet parts of g and f that training did not."""
    start = x.expand(_path_count(equation), -1)
    return _pilot_from(equation, t, start, process_steps, equation.noise(seed, "pilot")).traits


def _pilot_from(equation: Equation, begin: float, start: Tensor, process_steps: int, noise: Noise) -> Pilot:
    t, x = _paths(equation, begin, start, process_steps, noise)
    flat_t, flat_x = t.flatten(), x.flatten(0, 1)
    g, g_gradient = _checked_call(equation, flat_t, flat_x)
    flat = [flat_t, flat_x, g, equation.z(flat_t, flat_x, g_gradient)]
    arguments, f = [part.unflatten(0, t.shape) for part in flat], equation.f(*flat).view_as(t)

    terminal_smoothness, rare_payoff = terminal_irregularity(equation, x)
    driver_jumps, rare_driver = driver_irregularity(equation, *arguments)
    spread = float(torch.hypot(g.view_as(t)[-1].std(), equation.horizon * f[-1].std()))
    difficulty = Difficulty.of(equation, [part[-2:].flatten(0, 1) for part in arguments], spread, noise)
    return Pilot(
        process_steps=process_steps,
        rough=terminal_smoothness != Smoothness.SMOOTH,
        rare_payoff=rare_payoff,
        rare_driver=rare_driver,
        steered=difficulty.steering > 0.2,
        t=t,
        x=x,
        g=g.view_as(t),
        g_gradient=g_gradient.view_as(x),
        f=f,
        labels_by_ratio=driver_jumps or terminal_smoothness == Smoothness.JUMPS,
        difficulty=difficulty,
    )


def _path_count(equation: Equation) -> int:
    return max(64, min(1024, 60_000 // equation.dim))


def _paths(
    equation: Equation, begin: float, start: Tensor, process_steps: int, noise: Noise
) -> tuple[Tensor, Tensor]:
    t = torch.linspace(begin, equation.horizon, _DATES + 1).to(start)[:, None].repeat(1, len(start))
    states = [start]
    for now, then in pairwise(t):
        states.append(advance(equation, states[-1], now, then, max(1, process_steps // _DATES), noise))
    x = torch.stack(states)
    require_finite("The process", x.flatten(0, 1), {"t": t.flatten()})
    return t, x


def check_functions(equation: Equation) -> None:
    """Call g and f on a few points just off the start, so that a mistake in them is reported at once."""
    noise = equation.noise(0, "check")
    count = min({8, 9, 10} - {equation.dim, equation.noise_dim})  # so that no two axes can be confused
    t = equation.x0.new_full((count,), equation.horizon / _MAX_PROCESS_STEPS)
    _checked_call(equation, t, advance(equation, equation.starts(count, noise), 0 * t, t, 1, noise))


def _checked_call(equation: Equation, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """g and ∇g, once g and f are known to keep their contract at these points."""
    equation.check_g(x)
    g, g_gradient = value_and_gradient(equation.g, x)
    equation.check_f(t, x, g, g_gradient)
    return g, g_gradient


def _steps_needed(equation: Equation, noise: Noise) -> int:
    """Double the steps until halving them moves each coordinate by a small part of its spread."""
    count = max(16, min(128, 20_000 // equation.dim))
    start, steps = equation.starts(count, noise), _DATES
    while steps <= _MAX_PROCESS_STEPS:
        times = torch.linspace(0, equation.horizon, 2 * steps + 1).to(start)
        dw = increments(equation, times, count, noise)
        fine = simulate(equation, start, times, dw)[::2].flatten(0, 1)
        coarse = simulate(equation, start, times[::2], dw[::2] + dw[1::2]).flatten(0, 1)
        gap = (fine - coarse).square().mean(0).sqrt()
        if gap.isfinite().all() and (gap <= 0.15 * fine.std(0) + 1e-6 * fine.abs().amax(0)).all():
            return steps
        steps *= 2
    cause = "has not settled" if gap.isfinite().all() else "leaves the finite numbers"
    raise NumericalError(
        f"The process {cause} with {_MAX_PROCESS_STEPS} Euler steps. If its drift or diffusion takes a root "
        "or a log, clamp the argument; if it explodes or is very stiff, shorten the horizon."
    )
