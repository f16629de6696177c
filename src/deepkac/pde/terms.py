"""The terms of an equation. Each has a name, checks the user's function, and linearises it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from deepkac.core.calculus import gradients, value_and_gradient
from deepkac.core.contract import call_checked
from deepkac.core.errors import InputError
from deepkac.dynamics.forward import ForwardSDE

UNBOUNDED = (-math.inf, math.inf)


class Terminal:
    """u(T, x) = g(x)."""

    name = "terminal"

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function = function

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x).to(x.dtype)

    def residual(self, x: Tensor, y: Tensor) -> Tensor:
        """By how much a function that is y at (T, x) falls short."""
        return self(x).detach() - y

    def linearised(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """g (B,) and ∇g (B, d)."""
        return value_and_gradient(self, x)

    def check(self, x: Tensor) -> None:
        call_checked(self.name, self.function, {"x": x}, {"B": len(x)})


class Driver:
    """f(t, x, y, z), from a `function` of z or, if `takes_gradient`, of ∇u. Without a function it is zero."""

    name = "driver"

    def __init__(
        self, function: Callable[..., Tensor] | None, sde: ForwardSDE, *, takes_gradient: bool
    ) -> None:
        self.function, self.sde, self.takes_gradient = function, sde, takes_gradient
        self.bounds = UNBOUNDED  # that u is known to keep, once the pilot has found some
        self.mended: Callable[..., Tensor] | None = None  # with differences where autograd's slopes are wrong

    def __call__(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return (self.mended or self.given)(t, x, y, z)

    def given(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        if self.function is None:
            return torch.zeros_like(y)
        slope = self.sde.process.dispersion(t, x).gradient_from(z) if self.takes_gradient else z
        return self.function(t, x, y, slope).to(x.dtype)

    def bounded(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """f with y held within the bounds, which gives the same solution."""
        return self(t, x, y if self.bounds == UNBOUNDED else y.clamp(*self.bounds), z)

    def linearised(
        self, t: Tensor, x: Tensor, y: Tensor, z: Tensor, strength: float = 1.0
    ) -> tuple[Tensor, Tensor, Tensor]:
        """strength·f, which keeps any graph that x and z have, with its derivatives in y and in z."""
        with torch.enable_grad():
            y, z = y.detach().requires_grad_(), z if z.requires_grad else z.detach().requires_grad_()
            f = strength * self.bounded(t, x, y, z)
        growth, tilt = gradients(f, [y, z], keep_graph=True)
        return f, growth, tilt

    def check(self, t: Tensor, x: Tensor, y: Tensor, gradient: Tensor) -> None:
        if self.function is None:
            return
        name = "gradient_driver" if self.takes_gradient else self.name
        slope = {"gradient": gradient} if self.takes_gradient else {"z": self.sde.z(t, x, gradient)}
        call_checked(name, self.function, {"t": t, "x": x, "y": y} | slope, {"B": len(x)})
        if not self.takes_gradient:
            return
        # ∇g may be zero along a direction on which u comes to depend, so try any gradient.
        spread = x.std(0)
        any_gradient = (
            self.sde.noise(0, "check").normal(*x.shape) * (y.std() or 1.0) / (spread + (spread == 0))
        )
        direct = self.function(t, x, y, any_gradient)
        gaps = (direct - self(t, x, y, self.sde.z(t, x, any_gradient))).abs()
        if (gaps > 1e-2 * direct.to(y).std() + 1e-5 * direct.abs()).float().mean() > 0.5:
            raise InputError(
                "gradient_driver depends on ∇u along a direction that has no noise, so the equation is "
                "not semilinear in z = σᵀ∇u. Move a term linear in ∇u into the drift, or add noise there."
            )
