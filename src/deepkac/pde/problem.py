"""The mathematics of a semilinear PDE, and nothing about how to solve it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields

import torch
from torch import Tensor
from torch.distributions import Distribution

from deepkac.core.checks import positive_number
from deepkac.core.contract import as_numbers
from deepkac.core.errors import InputError
from deepkac.dynamics.forward import Box
from deepkac.dynamics.processes import Process
from deepkac.pde.arguments import MAX_DIM


@dataclass(frozen=True, kw_only=True, eq=False)
class PDE:
    """−∂ₜu − ½ Tr(σσᵀ∇²u) − μ·∇u = f(t, x, u, σᵀ∇u) on [0, horizon), with u(horizon, ·) = g.

    `process` gives μ and σ. `terminal(x)` is g. `driver(t, x, y, z)` is f, with z = σᵀ∇u; an f written in ∇u
    goes in `gradient_driver(t, x, y, gradient)` instead, and with neither f is zero. They take t (B,),
    x (B, d), y (B,) and z (B, m) in x0's dtype, or in float64 where float32 would lose the step, and
    return (B,). The solution's `value` is u(0, x0);
    `region`, a `Box` or a torch distribution, asks for accuracy at other starting points too.
    """

    process: Process
    terminal: Callable[[Tensor], Tensor]
    x0: Tensor
    horizon: float
    driver: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None = None
    gradient_driver: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None = None
    region: Box | Distribution | None = None
    unrounded_x0: Tensor = field(init=False, repr=False)  # in float64, with all the digits that were given

    def __post_init__(self) -> None:
        x0 = torch.atleast_1d(as_numbers("x0", self.x0)).clone()
        object.__setattr__(
            self, "unrounded_x0", as_numbers("x0", self.x0, torch.float64).reshape(x0.shape).clone()
        )
        object.__setattr__(self, "x0", x0)
        object.__setattr__(self, "horizon", positive_number("horizon", self.horizon))
        if x0.ndim != 1 or not 1 <= len(x0) <= MAX_DIM:
            raise InputError(
                f"x0 has shape {tuple(x0.shape)}; it must be one point (d,), with d from 1 to {MAX_DIM:,}. "
                "For many starting points give `region`."
            )
        if x0.dtype not in (torch.float32, torch.float64):
            raise InputError(f"x0 has dtype {x0.dtype}, which is too coarse. Use float32 or float64.")
        if isinstance(self.process, type) and issubclass(self.process, Process):
            raise InputError(f"process is a class. Call it to make one: {self.process.__name__}(…).")
        if not isinstance(self.process, Process):
            raise InputError(
                f"process must be a Brownian, GeometricBrownian, CIR, Heston, Diffusion or other dk.Process; "
                f"got {self.process!r}."
            )
        for name in ("terminal", "driver", "gradient_driver"):
            if not callable(function := getattr(self, name)) and (function is not None or name == "terminal"):
                raise InputError(
                    f"{name} must be a function; got {function!r}. For a constant, return "
                    "torch.full_like(x[:, 0], value)."
                )
        if self.driver is not None and self.gradient_driver is not None:
            raise InputError("Give either `driver` (f written in z) or `gradient_driver` (in ∇u), not both.")
        if not isinstance(self.region, Box | Distribution | None):
            raise InputError(f"region must be a Box or a torch distribution; got {self.region!r}.")

    @property
    def dim(self) -> int:
        """d, the number of coordinates."""
        return len(self.x0)

    @property
    def terms(self) -> list[str]:
        """The names of what the problem holds besides its process. A solver must handle them all."""
        keywords = (each.name for each in fields(PDE) if each.init and getattr(self, each.name) is not None)
        return [
            name.removeprefix("gradient_") for name in keywords if name not in ("process", "x0", "horizon")
        ]
