"""What the comparison principle says of u before any training: where it stays, and whether it blows up."""

import math

import torch
from torch import Tensor

from deepkac.core.calculus import exponential_mean
from deepkac.pde.equation import Equation
lazy from deepkac.pde.pilot.survey import Pilot

_STEPS = 128


def unstable_bounds(
    equation: Equation, t: Tensor, x: Tensor, extent: tuple[float, float]
) -> tuple[float, float]:
    """The ends of g's `extent` at which f rests, at all these points, and from which it drives y ever faster.

    u cannot pass such a level, as a population cannot pass zero. A network can, and then its error runs away.
    """
    bounds, z = [-math.inf, math.inf], x.new_zeros(len(x), equation.noise_dim)
    for side, (level, inward) in enumerate(zip(extent, (1, -1), strict=True)):
        if not abs(level) < torch.finfo(t.dtype).max / 2:
            continue
        y, step = torch.full_like(t, level), inward * min(extent[1] - extent[0], 1e30) / 100
        f, growth, _ = equation.f.linearised(t, x, y, z)
        beyond = equation.f.linearised(t, x, y - step, z)[1]
        rests = (inward * f >= 0).all() and (f.abs() <= growth.abs() * abs(step) / 1e4).any()
        if rests and equation.horizon * growth.max() > 1 and (beyond != growth).any():
            bounds[side] = level
    return bounds[0], bounds[1]


@torch.no_grad()
def blow_up_share(equation: Equation, pilot: Pilot) -> float:
    """The share of the paths' ends from which −∂ₜy = f(t, x, y, z) runs away, with x and z held there.

    Diffusion only averages such solutions, so if all of them blow up then u does too.
    """
    t, x, y = pilot.t[-1, :64], pilot.x[-1, :64], pilot.g[-1, :64]
    z, h = equation.z(t, x, pilot.g_gradient[-1, :64]), equation.horizon / _STEPS
    first, ran_away = equation.f.linearised(t, x, y, z)[1], torch.zeros_like(y, dtype=torch.bool)
    for step in range(_STEPS):
        f, growth, _ = equation.f.linearised(t - (step + 0.5) * h, x, y, z)
        # In a blow-up the rate of growth outruns any step, which an exponential's never does.
        is_large = y.abs() > 30 * (pilot.g.abs().max() + pilot.spread)
        ran_away |= is_large & (growth * h > 1) & (growth > 10 * first.abs()) & (f * y > 0)
        y = (y + f.detach() * h * exponential_mean((growth * h).clamp(max=1))).where(~ran_away, y)
    return float(ran_away.float().mean())
