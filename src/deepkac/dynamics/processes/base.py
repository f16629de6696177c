"""What every forward process is."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from deepkac.core.contract import call_checked
from deepkac.dynamics.dispersion import Dispersion

type Coefficient = Callable[[Tensor, Tensor], Tensor]


class Process(ABC):
    """The base of a forward process dX = μ(t, X) dt + σ(t, X) dW, with X in d dimensions and W in m.

    A subclass writes `mu` and `sigma` in torch, and is then sampled by Euler's step. It may also bring a
    better `step`, and `confine` if it has a domain. All of these are checked before any training.

    Attributes:
        exact: Whether `step` samples the true transition, however long the step.
        multiplicative: Whether X is positive and log X is its natural coordinate.
    """

    exact = False
    multiplicative = False
    noise_dim: int

    def __init_subclass__(cls) -> None:
        """What a parent knew of its own μ, σ and step does not hold for a subclass that changes them."""

        def depth(name: str) -> int:
            return next(index for index, parent in enumerate(cls.__mro__) if name in vars(parent))

        coefficients = min(depth("mu"), depth("sigma"))
        if min(coefficients, depth("step")) < depth("exact"):
            cls.exact = False
        if coefficients < depth("step") and cls.step is not Process.step and _is_built_in(cls.step):
            # Euler's step reads the new coefficients, but may leave the parent's domain.
            for name in ("step", "confine", "multiplicative"):
                if coefficients < depth(name):
                    setattr(cls, name, getattr(Process, name))

    @property
    def has_own_step(self) -> bool:
        """Whether a user wrote the step, or claims that it is exact, so that it must be checked."""
        return not _is_built_in(self.step) or (self.exact and not _is_built_in(type(self)))

    def started_at(self, x0: Tensor) -> Self:
        """A copy that was checked against x0, with its coefficients in x0's dtype and on its device."""
        process = copy.copy(self)
        process.noise_dim = len(x0)
        process.fit_to(x0)
        batch = (
            5 if len(x0) == 3 else 3
        )  # a size unlike d exposes a t that was broadcast along the wrong axis
        process.check(x0.new_zeros(batch), x0.repeat(batch, 1))
        return process

    def fit_to(self, x0: Tensor) -> None:  # noqa: B027
        """Called on a copy before use, to check x0 (d,) and move coefficients to its dtype and device."""

    @abstractmethod
    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        """The drift (B, d), at t (B,) and x (B, d)."""

    @abstractmethod
    def sigma(self, t: Tensor, x: Tensor) -> Tensor | Dispersion:
        """σ at t (B,) and x (B, d): its diagonal (B, d), or the matrices (B, d, m)."""

    def dispersion(self, t: Tensor, x: Tensor) -> Dispersion:
        """σ, as an object that multiplies vectors."""
        sigma = self.sigma(t, x)
        return sigma if isinstance(sigma, Dispersion) else Dispersion.of(sigma.to(x.dtype))

    def step(self, t: Tensor, x: Tensor, h: Tensor, dw: Tensor) -> Tensor:
        """X at t + h, given h (B,) and the Brownian increment dw (B, m). By default, Euler's step.

        It is a differentiable function of its arguments and draws no noise. h may be zero, and solvers add
        the drift σ·tilt by passing dw + tilt·h.
        """
        return torch.addcmul(x, self.mu(t, x), h[:, None]) + self.dispersion(t, x).times(dw)

    def check(self, t: Tensor, x: Tensor) -> None:
        """Raise an InputError if μ or σ, as a user wrote them, breaks its contract at these points."""
        if not _is_built_in(self.mu):
            self._check_drift(f"{type(self).__name__}.mu", self.mu, t, x)
        if not _is_built_in(self.sigma):
            self._check_noise(f"{type(self).__name__}.sigma", self._sigma_as_tensor, t, x)

    def _check_drift(self, name: str, drift: Coefficient, t: Tensor, x: Tensor) -> None:
        call_checked(name, drift, {"t": t, "x": x}, {"B": len(x), "d": x.shape[1]})

    def _check_noise(self, name: str, sigma: Coefficient, t: Tensor, x: Tensor) -> None:
        diagonal: dict[str, int | None] = {"B": len(x), "d": x.shape[1]}
        self.noise_dim = call_checked(name, sigma, {"t": t, "x": x}, diagonal, diagonal | {"m": None}).shape[
            -1
        ]

    def _sigma_as_tensor(self, t: Tensor, x: Tensor) -> Tensor:
        if not isinstance(sigma := self.sigma(t, x), Dispersion):
            return sigma
        scale = sigma.scale.expand_as(x)
        return scale if sigma.matrix is None else scale[..., None] * sigma.matrix

    def confine(self, x: Tensor) -> Tensor:
        """The states (B, d) nearest to x (B, d) that the process can take."""
        return x

    def chart(self, x: Tensor) -> Tensor:
        """The coordinates in which paths spread most evenly."""
        return x.log() if self.multiplicative else x


def _is_built_in(part: object) -> bool:
    return getattr(part, "__module__", "").startswith(f"{__package__}.")
