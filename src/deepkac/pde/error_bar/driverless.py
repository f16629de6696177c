"""E g(X_T), the value with f = 0, by plain Monte Carlo."""

import itertools

import torch
from torch import Tensor

from deepkac.core.estimate import Estimate
from deepkac.core.ranks import rank, world_size
from deepkac.pde.equation import Equation
from deepkac.pde.error_bar.moments import Moments
from deepkac.pde.paths import Grid

_FIRST_NUMBERS = 2**22


class Driverless:
    """Draws of g(X_T) from X_t = x. For an inexact process, two step lengths are extrapolated to zero."""

    def __init__(self, equation: Equation, process_steps: int, t: float, x: Tensor, seed: int) -> None:
        self.equation, self.t, self.x = equation, t, x
        self.steps = 1 if equation.process.exact else 2 * process_steps
        self.noises = (equation.noise(seed, "f = 0", rank(), batch) for batch in itertools.count())
        self.draws = Moments(float(equation.g(x[None]).detach().nan_to_num(0.0, 0.0, 0.0)))
        self.extend(max(256, min(2**16, _FIRST_NUMBERS // (self.steps * equation.dim))))

    @torch.no_grad()
    def extend(self, paths: int) -> None:
        """Draw until there are `paths` in all."""
        equation = self.equation
        most = max(16, (2**20 if equation.device.type == "cpu" else 2**26) // (self.steps * equation.dim))
        while (missing := paths - self.draws.count) > 0:
            start = self.x.expand(min(most, -(-missing // world_size())), -1)
            grid = Grid.even(
                equation, start.new_full(start.shape[:1], self.t), 1, self.steps, next(self.noises)
            )
            g = equation.g(grid.cross(equation, 0, start))
            self.draws.add(
                g if self.steps == 1 else 2 * g - equation.g(grid.coarsened().cross(equation, 0, start))
            )

    @property
    def estimate(self) -> Estimate:
        return Estimate.around(self.draws.mean, self.draws.stderr)
