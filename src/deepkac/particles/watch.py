"""The check that simulated paths stay finite and in their domain."""

import torch
from torch import Tensor

from deepkac.core.errors import InputError, NumericalError
from deepkac.particles.model import MeanFieldSDE
from deepkac.particles.state import State

_CHECK_EVERY = 64  # steps between two looks at the checks, each of which waits for the device


class Watch:
    """Finds the first step at which a path is not finite or not in the domain."""

    def __init__(self, model: MeanFieldSDE, h: float, tamed: bool) -> None:
        self._model, self._h, self._tamed = model, h, tamed
        self._means: list[Tensor] = []
        self._inside: list[Tensor] = []
        self._first = 0

    def add(self, s: State, *, last: bool) -> None:
        self._means.append(s.law.mean)  # finite only if every particle is, and most models need it anyway
        if self._model.domain is not None:
            self._inside.append(self._model.inside(s.x).all())
        if last or len(self._means) == _CHECK_EVERY:
            finite = torch.stack(self._means).isfinite().flatten(1).all(1)
            sound = finite & torch.stack(self._inside) if self._inside else finite
            if not sound.all():
                index = int(sound.byte().argmin())
                self._fail(self._first + index, bool(finite[index]))
            self._first += len(self._means)
            self._means, self._inside = [], []

    def _fail(self, step: int, finite: bool) -> None:
        when = f"at time {step * self._h:.6g} (step {step})"
        if step == 0:
            raise InputError("`initial` gives points outside the model's domain. Start inside it.")
        if finite:
            raise NumericalError(
                f"A path left the model's domain {when}. Take more steps, or write the model in "
                "coordinates without a boundary, such as the logarithm."
            )
        taming = "" if self._tamed else ', use scheme="tamed" if the drift grows faster than linearly,'
        raise NumericalError(
            f"A path left the finite numbers {when}. Take more steps{taming} or check that the drift and "
            "diffusion are defined wherever the paths go and that the solution itself does not explode."
        )
