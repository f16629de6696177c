"""Paths on a fixed grid of dates, for the methods that are tied to one."""

import math

from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.pde.equation import Equation
from deepkac.dynamics.grids import increments, simulate, subdivided


def paths_on(
    equation: Equation, start: Tensor, dates: Tensor, substeps: int, noise: Noise
) -> tuple[Tensor, Tensor]:
    """x (N + 1, B, d) from `start` (B, d) at `dates[0]`, and the Brownian increments dw (N, B, m)."""
    times = subdivided(dates, substeps)
    dw = increments(equation, times, len(start), noise)
    x = simulate(equation, start, times, dw)[::substeps]
    return x, dw if substeps == 1 else dw.unflatten(0, (-1, substeps)).sum(1)


def substeps_for(dates: int, process_steps: int) -> int:
    """The process's steps from one date to the next, if it needs `process_steps` over the whole horizon."""
    return math.ceil(process_steps / dates)
