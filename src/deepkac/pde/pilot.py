"""A first look at an equation: its scales, how smooth it is, and how short a step its process needs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepkac.core.errors import NumericalError
from deepkac.core.noise import Noise
from deepkac.pde.calculus import value_and_gradient
from deepkac.pde.equation import Equation
from deepkac.pde.paths import advance, increments, simulate
from deepkac.pde.smoothness import Smoothness, smoothness

_DATES = 8
_MAX_PROCESS_STEPS = 2048


@dataclass(frozen=True)
class Pilot:
    """Paths x (N + 1, B, d) at times t (N + 1, B), with g, ∇g and f(t, x, g, σᵀ∇g) at every point."""

    t: Tensor
    x: Tensor
    g: Tensor
    g_gradient: Tensor
    f: Tensor
    terminal_smoothness: Smoothness
    driver_jumps: bool
    process_steps: int  # over [0, T], for paths of about the right law; 1 if the process is exact

    @property
    def u_scale(self) -> float:
        """How much u varies over the paths, roughly."""
        driven = self.t[-1, 0] * self.f.abs().flatten().quantile(0.75)
        return float(torch.hypot(self.g.std(), driven) or self.g.abs().max() or self.f.abs().max() or 1.0)

    @property
    def wild_start(self) -> bool:
        """Whether g moves much faster along the paths just after their start than near their end."""
        moves = self.g.diff(dim=0).square().mean(1).sqrt()
        return bool(moves[0] > 5 * moves[-1])


def run_pilot(equation: Equation, seed: int) -> Pilot:
    """Also the first call of the user's g and f, so that their mistakes are reported before training."""
    noise = equation.noise(seed, "pilot")
    process_steps = 1 if equation.process.exact else _steps_needed(equation, noise)
    count = max(64, min(1024, 100_000 // equation.dim))
    t = torch.linspace(0, equation.horizon, _DATES + 1).to(equation.x0)[:, None].repeat(1, count)
    states = [equation.starts(count, noise)]
    for begin, end in zip(t, t[1:], strict=False):
        states.append(advance(equation, states[-1], begin, end, max(1, process_steps // _DATES), noise))
    x = torch.stack(states)
    flat_t, flat_x = t.flatten(), x.flatten(0, 1)
    g, g_gradient = _first_call(equation, flat_t, flat_x)
    arguments = (flat_t, flat_x, g, equation.z(flat_t, flat_x, g_gradient))

    # Segments join a point to the next on its path; the last few dates hold most of what paths reach.
    first, second = slice(-3 * count, -count), slice(-2 * count, None)

    def between(values: Tensor, s: Tensor) -> Tensor:
        return torch.lerp(values[first], values[second], s.reshape(-1, *[1] * (values.ndim - 1)))

    ends = torch.ones_like(g[first])
    at_second_time = flat_t[second]
    return Pilot(
        t=t,
        x=x,
        g=g.view_as(t),
        g_gradient=g_gradient.view_as(x),
        f=equation.f(*arguments).detach().view_as(t),
        terminal_smoothness=smoothness(lambda s: equation.g(between(flat_x, s)), ends),
        driver_jumps=Smoothness.JUMPS
        == smoothness(lambda s: equation.f(at_second_time, *(between(a, s) for a in arguments[1:])), ends),
        process_steps=process_steps,
    )


def check_functions(equation: Equation) -> None:
    """Call g and f on a few points just off the start, which is far quicker than a pilot."""
    noise = equation.noise(0, "check")
    count = 8 + (equation.dim == 8 or equation.noise_dim == 8) * 3
    t = equation.x0.new_full((count,), equation.horizon / _MAX_PROCESS_STEPS)
    _first_call(equation, t, advance(equation, equation.starts(count, noise), 0 * t, t, 1, noise))


def _first_call(equation: Equation, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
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
        if gap.isfinite().all() and (gap <= 0.1 * fine.std(0) + 1e-6 * fine.abs().amax(0)).all():
            return steps
        steps *= 2
    cause = "has not settled" if gap.isfinite().all() else "leaves the finite numbers"
    raise NumericalError(
        f"The process {cause} with {_MAX_PROCESS_STEPS} Euler steps. If its drift or diffusion takes a root or "
        "a log, clamp the argument; if it explodes or is very stiff, shorten the horizon."
    )
