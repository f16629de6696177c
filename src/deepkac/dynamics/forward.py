"""A forward SDE: a process, where it starts, and for how long it runs."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from deepkac.core.contract import as_numbers, per_coordinate
from deepkac.core.errors import InputError
from deepkac.core.noise import Noise
from deepkac.dynamics.processes import Process
from deepkac.dynamics.timeline import Timeline


class Box:
    """A region of starting points, spread uniformly between two corners.

    Args:
        low: The lower corner: one number, or one for each coordinate (d,).
        high: The upper corner, likewise.
    """

    def __init__(self, *, low: Any, high: Any) -> None:
        self.low, self.high = as_numbers("low", low, torch.float64), as_numbers("high", high, torch.float64)


class ForwardSDE:
    """It computes in the dtype of `x0` (d,), and on its device."""

    def __init__(
        self, process: Process, x0: Tensor, horizon: float, region: Box | Distribution | None
    ) -> None:
        self.x0, self.horizon, self.region = x0.clone(), horizon, region
        self.dim, self.device, self.dtype = len(x0), x0.device, x0.dtype
        self.process = process.started_at(self.x0)
        self.noise_dim = self.process.noise_dim
        self.timeline = Timeline(self.x0.new_zeros(0))  # until the pilot has scanned it
        self.sway: Tensor | None = None  # set by the pilot: (2, d), the range of shifts of a starting point
        if isinstance(region, Box):
            self.low, self.high = (
                per_coordinate("low", region.low, x0),
                per_coordinate("high", region.high, x0),
            )
            if (self.low > self.high).any():
                raise InputError("The region's `low` is above its `high`. Swap them.")

    def z(self, t: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        """σᵀ∇u (B, m), from t (B,), x (B, d) and ∇u (B, d)."""
        return self.process.dispersion(t, x).transposed_times(gradient)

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


def stretched(sde: ForwardSDE, x: Tensor, factor: Tensor | float) -> Tensor:
    """The cloud x (B, d), widened about its centre. A coordinate that is always positive stays so."""
    logs = x.abs().log()
    in_logs = torch.lerp(logs.median(0).values, logs, factor).exp()
    return sde.process.confine(torch.where((x > 0).all(0), in_logs, torch.lerp(x.mean(0), x, factor)))
