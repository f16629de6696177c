"""E g(X_T), the value with f = 0, which shows how much of an answer is due to the non-linearity."""

import torch

from deepkac.core.estimate import Estimate
from deepkac.core.ranks import rank
from deepkac.pde.equation import Equation
from deepkac.pde.error_bar.moments import Moments
from deepkac.pde.paths import Grid

_NUMBERS = 2**22
_BATCHES = 4


@torch.no_grad()
def driverless_value(equation: Equation, process_steps: int, seed: int) -> Estimate:
    """By plain Monte Carlo. If the process is not exact, two step lengths are extrapolated to zero."""
    steps = 1 if equation.process.exact else 2 * process_steps
    paths = max(32, min(2**14, _NUMBERS // _BATCHES // (steps * equation.dim)))
    start, values = equation.x0.expand(paths, -1), Moments()
    for batch in range(_BATCHES):
        grid = Grid.even(
            equation, start.new_zeros(paths), 1, steps, equation.noise(seed, "f = 0", rank(), batch)
        )
        g = equation.g(grid.cross(equation, 0, start, start.new_zeros(())))
        if steps > 1:
            g = 2 * g - equation.g(grid.coarsened().cross(equation, 0, start, start.new_zeros(())))
        values.add(g)
    return Estimate.around(values.mean, values.stderr)
