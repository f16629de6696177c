"""How much halving the step changes the particles' law, on the same Brownian paths."""

import math

import torch
from torch import Tensor

from deepkac.particles.stepping.bias_gauge import spread_over

_PARTICLES = 4096
_CROWD = 32  # particles that are enough to compare at each time; fewer are pooled over time
_BATCHES = 16
_MOST_CHANCE = 0.2


class Snapshots:
    """Some of the particles at evenly spread steps, and all of them at the last."""

    def __init__(self, x: Tensor, steps: int) -> None:
        self._steps, self._is_crowd = steps, x.shape[:-1].numel() >= _CROWD
        self._stride = math.ceil(steps / (16 if self._is_crowd else 4096))
        self._most = max(_CROWD * 2, _PARTICLES // x.shape[-1])
        self._taken: list[Tensor] = []

    def add(self, step: int, x: Tensor) -> None:
        if (self._steps - step) % self._stride == 0:
            self._taken.append(spread_over(x, self._most).clone() if self._is_crowd else x)
            self._last = x

    def change_from(self, coarse: Snapshots) -> float:
        """The largest change of a mean or a standard deviation, in standard deviations, beyond chance."""
        before, after = (torch.stack(run._taken).flatten(1, -2).double() for run in (coarse, self))
        if not self._is_crowd:
            return _change(before.flatten(0, 1)[None], after.flatten(0, 1)[None], after.new_zeros(()))
        widest, overall = after.std(1).amax(0), after.flatten(0, 1).std(0)
        floor = torch.where(widest > 1e-6 * overall, 0.01 * widest, 0.1 * overall)  # the second without noise
        first, second = (run._last.flatten(0, -2)[None].double() for run in (coarse, self))
        return max(_change(before, after, floor), _change(first, second, floor))


def _change(coarse: Tensor, fine: Tensor, floor: Tensor) -> float:
    """The runs are (times, samples, d). Paths may part for good, as chaotic ones do, so chance counts."""
    scale = fine.std(1, correction=0, keepdim=True) + floor + 1e-6 * fine.abs().amax((0, 1)) + 1e-150
    squares = [((run - run.mean(1, keepdim=True)) / scale).square() for run in (coarse, fine)]
    changes = torch.stack([(coarse - fine) / scale, (squares[0] - squares[1]) / 2])
    batches = torch.stack([part.mean(2) for part in changes.tensor_split(min(_BATCHES, fine.shape[1]), 2)])
    chance = 3 * batches.std(0, correction=0) / len(batches) ** 0.5
    return float((changes.mean(2).abs() - chance.clamp(max=_MOST_CHANCE)).nan_to_num(math.inf).max())
