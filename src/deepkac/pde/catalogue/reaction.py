"""The Allen–Cahn equation, and its solution as a function of the remaining time τ and r = |x|²."""

import math
from functools import cached_property

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor
lazy from scipy.integrate import solve_ivp

from deepkac.core.errors import NumericalError
from deepkac.dynamics.processes import Brownian
from deepkac.pde.catalogue.entries import Start, entry, starting_point
from deepkac.pde.reference import Benchmark, Reference

_LONGEST_HORIZON = 5.0  # later, a front that runs outwards as exp(τ) outgrows the grids
_LARGEST_SPREAD = 2e4  # of dim·horizon


@entry
def allen_cahn(*, dim: int = 100, horizon: float = 0.3, x0: Start = 0.0, dtype: str = "float32") -> Benchmark:
    """σ = √2, f = y − y³, g = 1/(2 + 0.4|x|²). The reference needs horizon ≤ 5 and dim·horizon ≤ 20,000."""
    resolved = horizon <= _LONGEST_HORIZON and dim * horizon <= _LARGEST_SPREAD
    return Benchmark(
        process=Brownian(drift=0.0, volatility=math.sqrt(2)),
        driver=lambda t, x, y, z: y - y**3,
        terminal=lambda x: 1 / (2 + 0.4 * x.square().sum(-1)),
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
        reference=Reference(u=_RadialSolution(dim, horizon)) if resolved else None,
    )


class _RadialSolution:
    """Solves u_τ = 4r·u_rr + 2d·u_r + u − u³ by Chebyshev collocation, when first called.

    Space is p = (r − L)/(r + L) in [−1, 1]. The equation degenerates at both ends, so it needs no boundary
    condition. Time is stretched by a logarithm, because u(τ, 0) falls like 1/(5 + 2dτ).
    """

    def __init__(self, dim: int, horizon: float) -> None:
        self.dim, self.horizon = dim, horizon
        self.length = math.sqrt(5 * (5 * math.exp(horizon) + 2 * dim * horizon))
        self.pace = 2 * dim / 5
        self.log_span = math.log1p(self.pace * horizon)

    def __call__(self, t: Tensor, x: Tensor) -> Tensor:
        square = x.square().sum(-1)
        time = 2 * (self.pace * (self.horizon - t)).log1p() / self.log_span - 1
        space = (square - self.length) / (square + self.length)
        in_time, in_space = self._coefficients.shape
        return ((_polynomials(time, in_time) @ self._coefficients) * _polynomials(space, in_space)).sum(-1)

    @cached_property
    def _coefficients(self) -> Tensor:
        for size in (48, 96, 192):
            coefficients = self._solve(size)
            if max(np.abs(coefficients[-2:]).max(), np.abs(coefficients[:, -2:]).max()) < 1e-11:
                return torch.from_numpy(coefficients)
        raise NumericalError("The Allen–Cahn reference did not converge. Shorten the horizon.")

    def _solve(self, size: int) -> np.ndarray:
        p = chebyshev.chebpts1(size)
        values = chebyshev.chebvander(p, size - 1)
        to_coefficients = np.linalg.inv(values)
        slope = (1 - p) ** 2 / (2 * self.length)
        by_r = slope[:, None] * (values[:, :-1] @ chebyshev.chebder(to_coefficients))
        by_pp = values[:, :-2] @ chebyshev.chebder(to_coefficients, 2)
        by_rr = slope[:, None] ** 2 * by_pp - ((1 - p) / self.length)[:, None] * by_r
        r = self.length * (1 + p) / (1 - p)
        linear = 4 * r[:, None] * by_rr + 2 * self.dim * by_r + np.eye(size)
        solved = solve_ivp(
            lambda _, u: linear @ u - u**3,
            (0, self.horizon),
            1 / (2 + 0.4 * r),
            method="LSODA",
            t_eval=np.expm1(self.log_span * (p + 1) / 2) / self.pace,
            jac=lambda _, u: linear - np.diag(3 * u**2),
            rtol=1e-12,
            atol=1e-14,
        )
        return to_coefficients @ solved.y.T @ to_coefficients.T


def _polynomials(p: Tensor, count: int) -> Tensor:
    """The first Chebyshev polynomials, (B, count), by the recurrence: torch's own have no derivative."""
    columns = [torch.ones_like(p), p]
    for _ in range(count - 2):
        columns.append(2 * p * columns[-1] - columns[-2])
    return torch.stack(columns, -1)
