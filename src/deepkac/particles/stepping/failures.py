"""The check that simulated paths stay finite and in their domain."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from deepkac.particles.model.sde import MeanFieldSDE
from deepkac.particles.model.state import State
from deepkac.particles.stepping.boundary import Boundary

_CHECK_EVERY = 64  # steps between two looks at the checks, each of which waits for the device


@dataclass(frozen=True)
class Failure:
    left: Literal["the finite numbers", "the model's domain"]
    time: float


class FailureCheck:
    """Finds the first step at which a path is not finite, or leaves the domain in spite of a `boundary`."""

    def __init__(self, model: MeanFieldSDE, h: float, boundary: Boundary | None) -> None:
        self._model, self._h, self._boundary = model, h, boundary
        self._means: list[Tensor] = []
        self._inside: list[Tensor] = []
        self._first = 1

    def add(self, s: State, *, last: bool) -> Failure | None:
        self._means.append(s.law.mean)  # finite only if every particle is, and most models need it anyway
        if self._boundary is not None:
            self._inside.append(~self._boundary.leaks)
        elif self._model.domain is not None:
            self._inside.append(self._model.verdicts(s.x).all())
        if last or len(self._means) == _CHECK_EVERY:
            finite = torch.stack(self._means).isfinite().flatten(1).all(1)
            sound = finite & torch.stack(self._inside) if self._inside else finite
            # The first few paths at a boundary may go deeper by chance; a leak lasts.
            if not (sound if self._boundary is None else sound[-1] & finite).all():
                index = int(sound.byte().argmin())
                time = (self._first + index) * self._h
                return Failure("the model's domain" if finite[index] else "the finite numbers", time)
            self._first += len(self._means)
            self._means, self._inside = [], []
        return None
