"""A problem as solvers see it: checked, on its device, and with no name or reference."""

import math

import torch
from torch import Tensor

from deepkac.core.checks import require_instance
from deepkac.core.devices import usable_device
from deepkac.core.errors import InputError
from deepkac.core.noise import Noise
from deepkac.core.calculus import gradients
from deepkac.core.contract import call_checked, per_coordinate
from deepkac.pde.problem import PDE, Box, Driver
from deepkac.pde.pilot.precision import NOTICEABLE, RUINOUS, check_float64, rounding_loss
from deepkac.dynamics.timeline import Timeline

UNBOUNDED = (-math.inf, math.inf)


class Equation:
    def __init__(self, pde: PDE, device: torch.device | str | None = "cpu") -> None:
        """With no `device`, that of x0. It works in x0's dtype, unless float32 would lose too much."""
        require_instance("pde", pde, PDE)
        self.horizon, self.dim, self.given_dtype = pde.horizon, pde.dim, pde.x0.dtype
        self._terminal, self._driver, self._gradient_driver = pde.terminal, pde.driver, pde.gradient_driver
        self.bounds = UNBOUNDED  # until the pilot has found some
        self.mended_driver: Driver | None = None  # f with differences for the slopes that autograd gets wrong
        self._start_at(pde, pde.x0.to(usable_device(device, pde.x0.device)))
        # A subclass transforms another equation, and keeps its precision.
        if self.dtype == torch.float32 and type(self) is Equation:
            self._choose_precision(pde)

    def _choose_precision(self, pde: PDE) -> None:
        try:
            loss, reason = rounding_loss(self)
        except Exception:  # a function that cannot be called is reported, with its cause, by the checks
            return
        if not loss > NOTICEABLE:
            return
        try:
            self._start_at(pde, pde.unrounded_x0.to(self.device))
            check_float64(self)
        except Exception as error:
            self._start_at(pde, pde.x0.to(self.device))
            if loss > RUINOUS:
                raise InputError(
                    f"{reason}, which float32 cannot resolve, and the functions do not work in float64. Give "
                    "x0 as float64, write `weights.to(x)` for the tensors that they hold, and do not cast to "
                    f"float32.\nIn float64: {error}"
                ) from error

    def _start_at(self, pde: PDE, x0: Tensor) -> None:
        self.x0 = x0.clone()
        self.device, self.dtype = self.x0.device, self.x0.dtype
        self.process = pde.process.started_at(self.x0)
        self.noise_dim = self.process.noise_dim
        self.region = pde.region
        self.timeline = Timeline(self.x0.new_zeros(0))  # until the pilot has scanned it
        self.sway: Tensor | None = None  # set by the pilot: (2, d), the range of shifts of a starting point
        if isinstance(self.region, Box):
            self.low = per_coordinate("low", self.region.low, self.x0)
            self.high = per_coordinate("high", self.region.high, self.x0)
            if (self.low > self.high).any():
                raise InputError("The region's `low` is above its `high`. Swap them.")

    def g(self, x: Tensor) -> Tensor:
        return self._terminal(x).to(x.dtype)

    def f(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return (self.mended_driver or self.given_f)(t, x, y, z)

    def given_f(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        if self._gradient_driver is not None:
            return self._gradient_driver(t, x, y, self.process.sigma(t, x).gradient_from(z)).to(x.dtype)
        return torch.zeros_like(y) if self._driver is None else self._driver(t, x, y, z).to(x.dtype)

    def bounded_f(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """f with y held within bounds that u is known to keep, which gives the same solution."""
        return self.f(t, x, y if self.bounds == UNBOUNDED else y.clamp(*self.bounds), z)

    def linearised(
        self, t: Tensor, x: Tensor, y: Tensor, z: Tensor, strength: float = 1.0
    ) -> tuple[Tensor, Tensor, Tensor]:
        """strength·f, which keeps any graph that x and z have, with its derivatives in y and in z."""
        with torch.enable_grad():
            y, z = y.detach().requires_grad_(), z if z.requires_grad else z.detach().requires_grad_()
            f = strength * self.bounded_f(t, x, y, z)
        growth, tilt = gradients(f, [y, z], keep_graph=True)
        return f, growth, tilt

    def z(self, t: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        return self.process.sigma(t, x).transposed_times(gradient)

    def noise(self, seed: int, *keys: int | str) -> Noise:
        return Noise(seed, *keys, device=self.device, dtype=self.dtype)

    def starts(self, count: int, noise: Noise) -> Tensor:
        """Starting points (count, d): x0, or draws from the region and the sway with x0 as every eighth."""
        if self.region is None and self.sway is None:
            return self.x0.expand(count, -1)
        if self.region is None:
            points = self.x0
        elif isinstance(self.region, Box):
            points = torch.lerp(self.low, self.high, noise.uniform(count, self.dim))
        else:
            is_scalar = not (self.region.batch_shape or self.region.event_shape)
            with noise.as_default():
                points = self.region.sample((count, self.dim) if is_scalar else (count,)).to(self.x0)
            if points.shape != (count, self.dim):
                raise InputError(
                    f"The region draws points of shape {tuple(points.shape[1:])}; x0 has shape ({self.dim},)."
                )
        if self.sway is not None:
            shifts = torch.lerp(self.sway[0], self.sway[1], noise.uniform(count, self.dim))
            points = self.process.confine(points + shifts)
        points[::8] = self.x0
        return points

    def check_g(self, x: Tensor) -> None:
        call_checked("terminal", self._terminal, {"x": x}, {"B": len(x)})

    def check_f(self, t: Tensor, x: Tensor, y: Tensor, gradient: Tensor) -> None:
        arguments, z = {"t": t, "x": x, "y": y}, self.z(t, x, gradient)
        if self._driver is not None:
            call_checked("driver", self._driver, arguments | {"z": z}, {"B": len(x)})
        if self._gradient_driver is not None:
            arguments["gradient"] = gradient
            call_checked("gradient_driver", self._gradient_driver, arguments, {"B": len(x)})
            # ∇g may be zero along a direction on which u comes to depend, so try any gradient.
            spread = x.std(0)
            any_gradient = (
                self.noise(0, "check").normal(*x.shape) * (y.std() or 1.0) / (spread + (spread == 0))
            )
            direct = self._gradient_driver(t, x, y, any_gradient)
            gaps = (direct - self.f(t, x, y, self.z(t, x, any_gradient))).abs()
            if (gaps > 1e-2 * direct.to(y).std() + 1e-5 * direct.abs()).float().mean() > 0.5:
                raise InputError(
                    "gradient_driver depends on ∇u along a direction that has no noise, so the equation is "
                    "not semilinear in z = σᵀ∇u. Move a term linear in ∇u into the drift, or add noise there."
                )
