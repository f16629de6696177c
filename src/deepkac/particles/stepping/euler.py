"""One particle system, moved by Euler-Maruyama or tamed Euler."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from deepkac.particles.model.interpolation import Interpolator
from deepkac.particles.model.law import Law
from deepkac.particles.model.memory import Follower
from deepkac.particles.model.parameters import Parameters
from deepkac.particles.model.sde import MeanFieldSDE
from deepkac.particles.model.state import Memories, State

_LONG = 2**14  # steps after which rounding would show in a float32 memory
_TICKS = 2**12  # times made at once


def tame(drift: Tensor, h: Tensor | float, dim: int) -> Tensor:
    """b / (1 + h|b|), which moves a particle by less than 1 in a step however large b is."""
    drift = torch.atleast_1d(drift)
    norm = drift.abs() * math.sqrt(dim) if drift.shape[-1] == 1 else drift.norm(dim=-1, keepdim=True)
    return drift / (1 + h * norm)


class Euler:
    """The state `s` of a system that starts at `x` and takes `steps` equal steps to the `horizon`."""

    def __init__(self, model: MeanFieldSDE, x: Tensor, steps: int, horizon: float, *, tamed: bool) -> None:
        self.model, self.h, self.tamed = model, horizon / steps, tamed
        self.p = Parameters(model.space, model.space.values, x.dtype, x.device)
        self._times = _times(steps, horizon, x)
        self._is_long = steps > _LONG
        self._followers: dict[str, Follower] = {}
        self._interpolator = Interpolator()
        self.move_to(x)

    def coefficients(self) -> tuple[Tensor, Tensor]:
        return self.model.drift_at(self.s, self.p), self.model.diffusion_at(self.s, self.p)

    def proposal(self, drift: Tensor, diffusion: Tensor, z: Tensor) -> Tensor:
        """The next positions, which overwrite the normals `z` because fresh memory is slower.

        Drift and noise are summed first: added alone, a small drift would be rounded away.
        """
        x, h = self.s.x, self.h
        drift = tame(drift, h, x.shape[-1]) if self.tamed else drift
        if self.model.dense:
            shock = z @ diffusion.T if diffusion.ndim == 2 else (diffusion * z[..., None, :]).sum(-1)
            velocity = drift.add(shock, alpha=h**-0.5)
        else:
            velocity = torch.addcmul(drift, diffusion, z, value=h**-0.5, out=z)
        return torch.add(x, velocity, alpha=h, out=velocity)

    def move_to(self, x: Tensor) -> None:
        """Go on to the next time, with the memories."""
        values: dict[str, Tensor] = {}
        law = Law(x, interpolator=self._interpolator)
        self.s = State(next(self._times), x, law, Memories(values, values.__getitem__))
        for name, memory in self.model.memory.items():
            observed = memory.observe(self.s, self.p)
            observed = observed.double() if self._is_long else observed
            if name in self._followers:
                value = self._followers[name].send(observed)
            else:
                self._followers[name] = memory.follow(observed, self.h, self.p)
                value = next(self._followers[name])
            values[name] = value.to(x.dtype) if self._is_long else value


def _times(steps: int, horizon: float, like: Tensor) -> Iterator[Tensor]:
    for first in range(0, steps + 1, _TICKS):
        counts = torch.arange(first, min(first + _TICKS, steps + 1), dtype=torch.float64, device=like.device)
        yield from (counts * horizon / steps).to(like.dtype)
