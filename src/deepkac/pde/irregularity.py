"""What could hide from the error bar: kinks and jumps of g and f, and payoffs that few paths meet.

Each function takes paths (N + 1, B, ·).
"""

import torch
from torch import Tensor

from deepkac.pde.equation import Equation
from deepkac.pde.smoothness import Smoothness, smoothness


def terminal_irregularity(equation: Equation, x: Tensor) -> tuple[Smoothness, float]:
    """How smooth g is, and its size beyond the paths if it is constant on them, or rougher there."""
    g = equation.g(x[-1])
    beyond = _stretched(x[-1], 4.0 if _is_rare(g) else 1.6)  # a kink that no path met must not be missed
    # At the very start a smooth g may be sharp enough to pass for a kink, so only jumps count there.
    near, far = _one_step_each(torch.cat([torch.lerp(x[:1], x[1:2], 0.3), x[1:]]))
    met = smoothness(equation.g, (torch.cat([near, x[-2]]), torch.cat([far, x[-1]])))
    if smoothness(equation.g, (x[0, ::4], x[1, ::4])) == Smoothness.JUMPS:
        met = Smoothness.JUMPS
    found = max(met, smoothness(equation.g, (x[-1], beyond)))
    return found, _size_beyond(g, equation.g(beyond)) * (_is_rare(g) or found > met)


def driver_irregularity(equation: Equation, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> tuple[bool, float]:
    """Whether f jumps, and T times its size beyond the paths if it is constant on nearly all of them."""
    times = _one_step_each(t)[1]
    found = smoothness(lambda *state: equation.f(times, *state), *map(_one_step_each, (x, y, z)))
    on_paths, beyond = (equation.f(t[-2], place, y[-2], z[-2]) for place in (x[-2], _stretched(x[-2], 4.0)))
    return found == Smoothness.JUMPS, equation.horizon * _size_beyond(on_paths, beyond) * _is_rare(on_paths)


def _one_step_each(values: Tensor) -> tuple[Tensor, Tensor]:
    """The two ends of one step of each path, spread evenly over the dates."""
    paths = torch.arange(values.shape[1], device=values.device)
    dates = paths % (len(values) - 1)
    return values[dates, paths], values[dates + 1, paths]


def _is_rare(values: Tensor) -> bool:
    return int((values != values.median()).sum()) < 10


def _size_beyond(on_paths: Tensor, beyond: Tensor) -> float:
    return float((beyond - on_paths.median()).nan_to_num(0.0, 0.0, 0.0).abs().max())


def _stretched(x: Tensor, factor: float) -> Tensor:
    """The cloud x (B, d), widened about its centre. A coordinate that is always positive stays so."""
    logs = x.abs().log()
    in_logs = torch.lerp(logs.median(0).values, logs, factor).exp().minimum(factor * x.amax(0))
    return torch.where((x > 0).all(0), in_logs, torch.lerp(x.mean(0), x, factor))
