"""The Cox–Ingersoll–Ross process, by Andersen's quadratic-exponential step."""

from typing import Any

import torch
from torch import Tensor

from deepkac.core.contract import per_coordinate
from deepkac.core.errors import InputError
from deepkac.dynamics.dispersion import Dispersion
from deepkac.dynamics.processes.base import Process
from deepkac.dynamics.processes.coefficients import non_negative
from deepkac.dynamics.processes.square_root import capped_root, least_mean, quadratic_exponential


class CIR(Process):
    """dX = rate·(level − X) dt + volatility·√X dW in each coordinate, with or without Feller's condition.

    A step of any length has the true mean and variance, and is never negative. The arguments are numbers, or
    have one value a coordinate.
    """

    def __init__(self, rate: Any, level: Any, volatility: Any) -> None:
        self.rate = non_negative("rate", rate)
        self.level = non_negative("level", level)
        self.volatility = non_negative("volatility", volatility)

    def fit_to(self, x0: Tensor) -> None:
        # A shared coefficient stays one number, so that what follows from it is worked out once a path.
        self.rate, self.level, self.volatility = (
            per_coordinate(name, value := getattr(self, name), x0)[: value.numel()]
            for name in ("rate", "level", "volatility")
        )
        if (x0 < 0).any():
            raise InputError(
                "CIR needs starting points that are not negative. Change them, or use Diffusion."
            )
        self.reaches_zero = bool((self.volatility.square() > 2 * self.rate * self.level).any())
        self.resolution = self.confine(1e-5 * (self.level + x0))

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        return self.rate * (self.level - x)

    def sigma(self, t: Tensor, x: Tensor) -> Dispersion:
        return Dispersion(self.volatility * self.root(x))

    def root(self, x: Tensor) -> Tensor:
        """√X. Where paths rest at zero, its unbounded slope would magnify rounding errors."""
        return capped_root(self.confine(x), self.resolution) if self.reaches_zero else self.confine(x).sqrt()

    def step(self, t: Tensor, x: Tensor, h: Tensor, dw: Tensor) -> Tensor:
        mean, shock = self.transition(x, h[:, None], dw)
        return self.confine(torch.addcmul(mean, self.volatility, shock))

    def transition(self, x: Tensor, h: Tensor, dw: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of X after a time h (B, 1), and its departure from that mean over the volatility."""
        decay = self.rate * h
        inflow = -self.level * (-decay).expm1()
        mean = torch.addcmul(inflow, x, (-decay).exp()).clamp(min=least_mean(x))
        share = (1 - inflow / 2 / mean) * mean_decay(decay)
        return mean, quadratic_exponential(
            mean, share, self.volatility, h, dw, reaches_zero=self.reaches_zero
        )

    def confine(self, x: Tensor) -> Tensor:
        return x.clamp(min=torch.finfo(x.dtype).tiny)


def mean_decay(decay: Tensor) -> Tensor:
    """The mean of e⁻ˢ for s from 0 to `decay`, which may be zero."""
    decay = decay.clamp(min=torch.finfo(decay.dtype).eps ** 2)
    return -(-decay).expm1() / decay
