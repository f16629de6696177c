"""Kinks and jumps of g, f and the process, on and near the pilot's paths.

Each function takes paths (N + 1, B, ·).
"""

from collections.abc import Callable

import torch
from torch import Tensor

from deepkac.core.calculus import dot
from deepkac.core.noise import Noise
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.smoothness import Smoothness, smoothness


def terminal_smoothness(equation: Equation, x: Tensor) -> Smoothness:
    beyond = _stretched(x[-1], 4.0 if _is_rare(equation.g(x[-1])) else 1.6)
    # At the very start a smooth g may be sharp enough to pass for a kink, so only jumps count there.
    near, far = _one_step_each(torch.cat([torch.lerp(x[:1], x[1:2], 0.3), x[1:]]))
    met = smoothness(equation.g, (torch.cat([near, x[-2]]), torch.cat([far, x[-1]])))
    if smoothness(equation.g, (x[0, ::4], x[1, ::4])) == Smoothness.JUMPS:
        met = Smoothness.JUMPS
    return max(met, smoothness(equation.g, (x[-1], beyond)))


def smoothness_on_paths(function: Callable[[Tensor, Tensor], Tensor], t: Tensor, x: Tensor) -> Smoothness:
    """That of a function of (t, x), on every step of the paths and from their later points outwards."""
    steps = ((part[:-1].flatten(0, 1), part[1:].flatten(0, 1)) for part in (t, x))
    return max(
        smoothness(function, *steps), smoothness(function, (t[-3], t[-2]), (x[-3], _stretched(x[-2], 2.0)))
    )


def driver_jumps(equation: Equation, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> bool:
    times = _one_step_each(t)[1]
    found = smoothness(lambda *state: equation.f(times, *state), *map(_one_step_each, (x, y, z)))
    return found == Smoothness.JUMPS


def process_jumps(equation: Equation, t: Tensor, x: Tensor, noise: Noise) -> bool:
    """Whether μ or σσᵀ jumps in x, which leaves a time step a bias of order √h."""
    if (process := equation.process).exact:
        return False
    times, spread = _one_step_each(t)[0], x.std(1).amax(0)
    across = noise.normal(*x.shape[1:]) / (spread + (spread == 0))

    def coefficients(x: Tensor) -> Tensor:
        return dot(process.mu(times, x), across) + process.dispersion(times, x).transposed_times(
            across
        ).square().sum(-1)

    return smoothness(coefficients, _one_step_each(x)) == Smoothness.JUMPS


def _one_step_each(values: Tensor) -> tuple[Tensor, Tensor]:
    """The two ends of one step of each path, spread evenly over the dates."""
    paths = torch.arange(values.shape[1], device=values.device)
    dates = paths % (len(values) - 1)
    return values[dates, paths], values[dates + 1, paths]


def _is_rare(values: Tensor) -> bool:
    return int((values != values.median()).sum()) < 10


def _stretched(x: Tensor, factor: float) -> Tensor:
    """The cloud x (B, d), widened about its centre. A coordinate that is always positive stays so."""
    logs = x.abs().log()
    in_logs = torch.lerp(logs.median(0).values, logs, factor).exp().minimum(factor * x.amax(0))
    return torch.where((x > 0).all(0), in_logs, torch.lerp(x.mean(0), x, factor))
