"""How many steps a process needs over the horizon."""

import torch

from deepkac.core.errors import NumericalError
from deepkac.core.noise import Noise
from deepkac.pde.equation import Equation
from deepkac.pde.paths import increments, simulate

_MAX_PROCESS_STEPS = 2048


def steps_needed(equation: Equation, noise: Noise) -> int:
    """Double the steps until halving them moves each coordinate by a small part of its spread."""
    if equation.process.exact:
        return 1
    count = max(16, min(128, 20_000 // equation.dim))
    start, steps = equation.starts(count, noise), 8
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
