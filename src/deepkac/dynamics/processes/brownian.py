"""Arithmetic and geometric Brownian motion."""

from typing import Any

import torch
from torch import Tensor

from deepkac.core.contract import as_numbers, per_coordinate
from deepkac.core.errors import InputError
from deepkac.dynamics.dispersion import Dispersion
from deepkac.dynamics.processes.base import Process
from deepkac.dynamics.processes.coefficients import cholesky_factor, non_negative


class BrownianMotion(Process):
    """What the arithmetic and the geometric motion share."""

    def __init__(self, drift: Any = 0.0, volatility: Any = 1.0, *, correlation: Any = None) -> None:
        self.drift = as_numbers("drift", drift, torch.float64)
        if as_numbers("volatility", volatility).ndim > 1:
            raise InputError(
                "volatility is one number, or one for each coordinate. For a matrix give `correlation` as "
                "well, or use Diffusion."
            )
        self.volatility = non_negative("volatility", volatility)
        self.correlation = (
            None if correlation is None else as_numbers("correlation", correlation, torch.float64)
        )

    def fit_to(self, x0: Tensor) -> None:
        self.drift = per_coordinate("drift", self.drift, x0)
        self.volatility = per_coordinate("volatility", self.volatility, x0)
        self.factor = (
            None
            if self.correlation is None
            else cholesky_factor("correlation", self.correlation, len(x0)).to(x0)
        )
        self.inverse = None if self.factor is None else self.factor.inverse()


class Brownian(BrownianMotion):
    """dX = drift·dt + diag(volatility)·L dW, sampled exactly.

    `drift` and `volatility` are numbers or have one value a coordinate. L is the lower Cholesky factor of
    `correlation`, which is a (d, d) matrix or one number for all pairs.
    """

    exact = True

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        return self.drift.expand_as(x)

    def sigma(self, t: Tensor, x: Tensor) -> Dispersion:
        return Dispersion(self.volatility, self.factor, self.inverse)


class GeometricBrownian(BrownianMotion):
    """dX = drift·X dt + diag(volatility·X)·L dW, sampled exactly. The arguments are `Brownian`'s."""

    exact = True
    multiplicative = True

    def fit_to(self, x0: Tensor) -> None:
        super().fit_to(x0)
        if (x0 <= 0).any():
            raise InputError(
                "GeometricBrownian needs positive starting points. Change them, or use Brownian."
            )

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        return self.drift * x

    def sigma(self, t: Tensor, x: Tensor) -> Dispersion:
        return Dispersion(self.volatility * x, self.factor, self.inverse)

    def step(self, t: Tensor, x: Tensor, h: Tensor, dw: Tensor) -> Tensor:
        shock = Dispersion(self.volatility, self.factor).times(dw)
        return x * torch.addcmul(shock, self.drift - self.volatility.square() / 2, h[:, None]).exp()

    def confine(self, x: Tensor) -> Tensor:
        return x.clamp(min=torch.finfo(x.dtype).tiny)
