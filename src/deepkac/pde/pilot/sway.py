"""Spreads the starting points along a coordinate that has no noise, such as a rate held as a constant.

Paths alone would show a network one value of it at each time, and so nothing of u's slope in it.
"""

from contextlib import suppress

import torch
from torch import Tensor

from deepkac.core.calculus import dot, gradients
from deepkac.dynamics.rollout import advance
from deepkac.pde.equation import Equation

_SHARE = 0.3  # of their own spread, by which the paths and their payoffs are moved
_DATES, _PATHS, _MOST_SHRINKS = 4, 128, 12


def sway_of(equation: Equation, process_steps: int, seed: int) -> Tensor | None:
    """The least and the greatest shift (2, d) of a starting point, or None if every coordinate has noise."""
    equation.sway, x0 = None, equation.x0
    start = equation.starts(_PATHS, equation.noise(seed, "sway"))
    if not _is_silent(equation, 0 * start[:, 0], start).any():
        return None
    with torch.enable_grad():
        start = start.clone().requires_grad_()
        t, x, payoff = _trial(equation, start, process_steps, seed)
        is_silent = _is_silent(equation, t.flatten(), x.detach().flatten(0, 1)) & (start == x0).all(0)
        is_spread = (x[-1] != x[-1, 0]).any(0)
        if not (is_silent.any() and payoff.isfinite().all()):
            return None
        spreads = _spreads(x[-1].detach(), payoff.detach())
        gains = (1 / spreads).nan_to_num(0.0, 0.0) * torch.cat([is_spread, is_spread.new_ones(1)])
        signs = equation.noise(seed, "sway signs").normal(_PATHS, equation.dim).sign_()
        moves = dot(x[-1], signs * gains[:-1]) / max(1, int(is_spread.sum())) ** 0.5 + payoff * gains[-1]
    sensitivity = gradients(moves, [start])[0].square().mean(0).sqrt()

    # A jump hides its slope, and then only the coordinate's own size and travel are known.
    size = torch.maximum(x0.abs() / 2, (x[-1, 0].detach() - x0).abs() / 4)
    size = size + (size == 0)
    reach = (_SHARE / sensitivity).minimum(100 * size).where(sensitivity > 0, size)
    reach = reach * is_silent / is_silent.sum().sqrt()
    for _ in range(_MOST_SHRINKS):
        inwards = reach.minimum(x0.abs() / 2).where(x0 != 0, reach)  # a coordinate keeps its sign
        both_ways = torch.stack([-inwards.where(x0 >= 0, reach), reach.where(x0 >= 0, inwards)])
        for sway in (both_ways, both_ways.where(x0 != 0, both_ways.clamp(min=0))):
            if _is_mild(equation, start.detach(), sway, spreads * (gains > 0), process_steps, seed):
                return sway
        reach = reach / 3
    return None


def _is_silent(equation: Equation, t: Tensor, x: Tensor) -> Tensor:
    """Whether each coordinate has no noise at any of these points: (d,)."""
    probe = equation.noise(0, "sway").normal(len(x), equation.noise_dim)
    return (equation.process.dispersion(t, x).times(probe) == 0).all(0)


def _trial(equation: Equation, start: Tensor, process_steps: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Times (N + 1, B), paths (N + 1, B, d), and g + ∫f on each, with g standing in for u."""
    noise, states = equation.noise(seed, "sway paths"), [start]
    t = torch.linspace(0, equation.horizon, _DATES + 1).to(start)[:, None].repeat(1, len(start))
    for date in range(_DATES):
        states.append(advance(equation, states[-1], t[date], t[date + 1], -(-process_steps // _DATES), noise))
    x = torch.stack(states)
    times, points = t[1:].flatten(), x[1:].flatten(0, 1)
    g, slope = equation.g.linearised(points)
    f = equation.f(times, points, g, equation.z(times, points, slope)).view(_DATES, -1)
    return t, x, equation.g(x[-1]) + equation.horizon * f.mean(0)


def _spreads(ends: Tensor, payoff: Tensor) -> Tensor:
    return torch.cat([ends, payoff[:, None]], 1).std(0)


def _is_mild(equation: Equation, start: Tensor, sway: Tensor, spreads: Tensor, steps: int, seed: int) -> bool:
    """Whether starts at the ends of the `sway` stay in every function's domain, and keep the `spreads`."""
    is_high = equation.noise(seed, "sway ends").uniform(*start.shape) < 0.5
    with suppress(Exception):  # a function may refuse a parameter outside its range
        _, x, payoff = _trial(
            equation, equation.process.confine(start + sway[1].where(is_high, sway[0])), steps, seed
        )
        new = _spreads(x[-1], payoff)
        return bool(new.isfinite().all() and ((new < 1.5 * spreads) | (spreads == 0)).all())
    return False
