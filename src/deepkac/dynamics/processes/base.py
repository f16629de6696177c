"""What every forward process is."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor

from deepkac.dynamics.dispersion import Dispersion


class Process(ABC):
    """Its methods take t (B,) and x (B, d), and work on the copy that `started_at` returns."""

    exact = False  # whether `step` samples the true transition at any step length
    multiplicative = False  # whether log X is the natural coordinate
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
        process._fit_to(x0)
        return process

    @abstractmethod
    def _fit_to(self, x0: Tensor) -> None: ...

    @abstractmethod
    def mu(self, t: Tensor, x: Tensor) -> Tensor: ...

    @abstractmethod
    def sigma(self, t: Tensor, x: Tensor) -> Dispersion: ...

    def step(self, t: Tensor, x: Tensor, h: Tensor, dw: Tensor) -> Tensor:
        """X at t + h, given h (B,) and the Brownian increment dw (B, m). By default, Euler's step.

        It is a differentiable function of its arguments and draws no noise. h may be zero, and solvers add
        the drift σ·tilt by passing dw + tilt·h.
        """
        return torch.addcmul(x, self.mu(t, x), h[:, None]) + self.sigma(t, x).times(dw)

    def check(self, t: Tensor, x: Tensor) -> None:  # noqa: B027
        """Raise an InputError if a function that the user gave breaks its contract at these points."""

    def confine(self, x: Tensor) -> Tensor:
        """The nearest states that the process can take."""
        return x

    def chart(self, x: Tensor) -> Tensor:
        """The coordinates in which paths spread most evenly."""
        return x.log() if self.multiplicative else x


def _is_built_in(part: object) -> bool:
    return getattr(part, "__module__", "").startswith(f"{__package__}.")
