"""The forward processes dX = μ(t, X) dt + σ(t, X) dW."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.pde.contract import as_numbers, call_checked, per_coordinate
from deepkac.pde.loading import Loading


class Process(ABC):
    """Its methods take t (B,) and x (B, d), and work on the copy that `started_at` returns."""

    exact = False  # whether `step` samples the true transition at any step length
    multiplicative = False  # whether log X is the natural coordinate
    noise_dim: int

    def started_at(self, x0: Tensor) -> Self:
        """A copy that was checked against x0, with its coefficients in x0's dtype and on its device."""
        process = copy.copy(self)
        process.noise_dim = len(x0)
        process._fit_to(x0)
        return process

    @abstractmethod
    def _fit_to(self, x0: Tensor) -> None: ...

    @abstractmethod
    def mu(self, t: Tensor, x: Tensor) -> Tensor: ...

    @abstractmethod
    def sigma(self, t: Tensor, x: Tensor) -> Loading: ...

    def step(self, t: Tensor, x: Tensor, h: Tensor, dw: Tensor) -> Tensor:
        """X at t + h, given h (B,) and the Brownian increment dw (B, m). By default, Euler's step."""
        return torch.addcmul(x, self.mu(t, x), h[:, None]) + self.sigma(t, x).times(dw)

    def confine(self, x: Tensor) -> Tensor:
        """The nearest states that the process can take."""
        return x

    def chart(self, x: Tensor) -> Tensor:
        """The coordinates in which paths spread most evenly."""
        return x.log() if self.multiplicative else x


class BrownianMotion(Process):
    """What the arithmetic and the geometric motion share."""

    exact = True

    def __init__(self, drift: Any = 0.0, volatility: Any = 1.0, *, correlation: Any = None) -> None:
        self.drift = as_numbers("drift", drift, torch.float64)
        if as_numbers("volatility", volatility).ndim > 1:
            raise InputError(
                "volatility is one number, or one for each coordinate. For a matrix give `correlation` as "
                "well, or use Diffusion."
            )
        self.volatility = _non_negative("volatility", volatility)
        self.correlation = (
            None if correlation is None else as_numbers("correlation", correlation, torch.float64)
        )

    def _fit_to(self, x0: Tensor) -> None:
        self.drift = per_coordinate("drift", self.drift, x0)
        self.volatility = per_coordinate("volatility", self.volatility, x0)
        self.factor = None if self.correlation is None else _cholesky_factor(self.correlation, len(x0)).to(x0)
        self.inverse = None if self.factor is None else self.factor.inverse()


class Brownian(BrownianMotion):
    """dX = drift·dt + diag(volatility)·L dW, sampled exactly.

    `drift` and `volatility` are numbers or have one value a coordinate. L is the lower Cholesky factor of
    `correlation`, which is a (d, d) matrix or one number for all pairs.
    """

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        return self.drift.expand_as(x)

    def sigma(self, t: Tensor, x: Tensor) -> Loading:
        return Loading(self.volatility, self.factor, self.inverse)


class GeometricBrownian(BrownianMotion):
    """dX = drift·X dt + diag(volatility·X)·L dW, sampled exactly. The arguments are `Brownian`'s."""

    multiplicative = True

    def _fit_to(self, x0: Tensor) -> None:
        super()._fit_to(x0)
        if (x0 <= 0).any():
            raise InputError(
                "GeometricBrownian needs positive starting points. Change them, or use Brownian."
            )

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        return self.drift * x

    def sigma(self, t: Tensor, x: Tensor) -> Loading:
        return Loading(self.volatility * x, self.factor, self.inverse)

    def step(self, t: Tensor, x: Tensor, h: Tensor, dw: Tensor) -> Tensor:
        shock = Loading(self.volatility, self.factor).times(dw)
        return x * torch.addcmul(shock, self.drift - self.volatility.square() / 2, h[:, None]).exp()

    def confine(self, x: Tensor) -> Tensor:
        return x.clamp(min=torch.finfo(x.dtype).tiny)


class CIR(Process):
    """dX = rate·(level − X) dt + volatility·√X dW in each coordinate, by a step that stays non-negative."""

    def __init__(self, rate: Any, level: Any, volatility: Any) -> None:
        self.rate = _non_negative("rate", rate)
        self.level = _non_negative("level", level)
        self.volatility = _non_negative("volatility", volatility)

    def _fit_to(self, x0: Tensor) -> None:
        self.rate = per_coordinate("rate", self.rate, x0)
        self.level = per_coordinate("level", self.level, x0)
        self.volatility = per_coordinate("volatility", self.volatility, x0)
        if (x0 < 0).any():
            raise InputError(
                "CIR needs starting points that are not negative. Change them, or use Diffusion."
            )

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        return self.rate * (self.level - x)

    def sigma(self, t: Tensor, x: Tensor) -> Loading:
        return Loading(self.volatility * self.confine(x).sqrt())

    def step(self, t: Tensor, x: Tensor, h: Tensor, dw: Tensor) -> Tensor:
        # Strang splitting: half a step of the Stratonovich drift on each side of the exact noise flow.
        inflow = self.rate * self.level - self.volatility.square() / 4
        decay = self.rate * (h[:, None] / 2)
        kept, gained = (-decay).exp(), inflow * (h[:, None] / 2) * (-decay / 2).exp()
        root = self.confine(x * kept + gained).sqrt() + self.volatility / 2 * dw
        return self.confine(root.square() * kept + gained)

    def confine(self, x: Tensor) -> Tensor:
        return x.clamp(min=torch.finfo(x.dtype).tiny)


class Diffusion(Process):
    """dX = drift(t, X) dt + diffusion(t, X) dW, by Euler's step.

    `drift` returns (B, d). `diffusion` returns (B, d) for diagonal noise, or (B, d, m) for dense noise.
    """

    def __init__(
        self, drift: Callable[[Tensor, Tensor], Tensor], diffusion: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        if not (callable(drift) and callable(diffusion)):
            raise InputError(
                "Diffusion takes two functions of (t, x). For constant coefficients use Brownian."
            )
        self.drift, self.diffusion = drift, diffusion

    def _fit_to(self, x0: Tensor) -> None:
        # A batch size unlike d exposes a t that was broadcast along the wrong axis.
        batch, dim = (5 if len(x0) == 3 else 3), len(x0)
        arguments = {"t": x0.new_zeros(batch), "x": x0.repeat(batch, 1)}
        state: dict[str, int | None] = {"B": batch, "d": dim}
        call_checked("drift", self.drift, arguments, state)
        self.noise_dim = call_checked(
            "diffusion", self.diffusion, arguments, state, state | {"m": None}
        ).shape[-1]

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        return self.drift(t, x).to(x.dtype)

    def sigma(self, t: Tensor, x: Tensor) -> Loading:
        value = self.diffusion(t, x).to(x.dtype)
        if value.ndim == 2:
            return Loading(value)
        # An expanded constant is one matrix product rather than B of them.
        return Loading(x.new_ones(x.shape[-1]), value[0] if value.stride(0) == 0 else value)


def _non_negative(name: str, value: Any) -> Tensor:
    numbers = as_numbers(name, value, torch.float64)
    if (numbers < 0).any():
        raise InputError(f"{name} must not be negative; got {numbers.min():g}.")
    return numbers


def _cholesky_factor(correlation: Tensor, dim: int) -> Tensor:
    if correlation.ndim == 0:
        correlation = correlation.repeat(dim, dim).fill_diagonal_(1.0)
    if correlation.shape != (dim, dim):
        raise InputError(
            f"correlation has shape {tuple(correlation.shape)}; give one number or a ({dim}, {dim}) matrix."
        )
    if (correlation - correlation.T).abs().max() > 1e-5 or (correlation.diagonal() - 1).abs().max() > 1e-5:
        raise InputError(
            "correlation must be symmetric with ones on its diagonal. If it is a covariance, divide it by "
            "the volatilities and pass those as `volatility`."
        )
    factor, failure = torch.linalg.cholesky_ex(correlation)
    if failure:
        raise InputError(
            "correlation is not positive definite. Correct it or, for fewer sources of noise than "
            "coordinates, use Diffusion with a (B, d, m) matrix."
        )
    return factor
