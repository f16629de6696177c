"""Full truncation (Lord, Koekkoek and van Dijk), for any domain that a predicate describes.

A step may overshoot a boundary that the true process only touches. The particle then waits at the boundary,
where the model is evaluated, until its later moves have made up the overshoot. Dropping or reflecting the
overshoot would add to the drift.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from deepkac.particles.model.sde import MeanFieldSDE

_BISECTIONS = 16
_MOST_LEAK = 0.2  # outward moves from the boundary, as a share of the overshoots
_MOST_PUSH = 4  # mean moves by which a singular drift may throw a particle off the boundary


class Boundary:
    def __init__(self, model: MeanFieldSDE, x: Tensor) -> None:
        self._model, self._excess = model, torch.zeros_like(x)
        self._is_box = model.verdicts(x).shape == x.shape
        self._depth = self._depth_of(self._excess)
        self._mean_move = x.new_zeros(x.shape[-1])
        self._leak = self._overshoot = self._waiting = x.new_zeros((), dtype=torch.float64)
        self._steps = 0

    @property
    def leaks(self) -> Tensor:
        """Whether the coefficients at the boundary carry paths across it, so that the true process leaves."""
        return (self._leak > _MOST_LEAK * self._overshoot).any()

    @property
    def waiting_share(self) -> float:
        return float(self._waiting) / self._steps

    def limited(self, x: Tensor, drift: Tensor, h: float) -> Tensor:
        """A drift such as 1/x is huge at the boundary, but only for a tiny part of a step."""
        if not self._steps:
            return drift
        behind, most = x.sub(drift, alpha=h), self._mean_move * (_MOST_PUSH / h)
        is_clear = self._model.verdicts(behind) if self._is_box else self._model.inside(behind)[..., None]
        return drift.where(is_clear, drift.clamp(-most, most))

    def confine(self, start: Tensor, end: Tensor) -> Tensor:
        """The point of the domain that stands for a step from `start` to `end`."""
        move = end - start
        self._mean_move = self._mean_move.maximum(_by_coordinate(move.abs()).mean(0))
        target = start + (move + self._excess)
        point = self._nearest(start, target).where(target.isfinite(), target)
        self._excess = target - point
        was_waiting, depth = self._depth > 0, self._depth_of(self._excess)
        deeper = (depth - self._depth).clamp_(min=0)
        self._leak = self._leak + _by_coordinate(deeper * was_waiting).sum(0)
        self._overshoot = self._overshoot + _by_coordinate(deeper * ~was_waiting).sum(0)
        self._waiting = self._waiting + was_waiting.sum() / was_waiting.numel()
        self._depth, self._steps = depth, self._steps + 1
        return point

    def _depth_of(self, excess: Tensor) -> Tensor:
        return excess.abs() if self._is_box else excess.abs().sum(-1, keepdim=True)

    def _nearest(self, start: Tensor, target: Tensor) -> Tensor:
        """Each coordinate goes as far as it may, so that one at its bound does not hold back the others."""

        def inside(x: Tensor) -> Tensor:
            return self._model.inside(x)[..., None]

        if self._is_box:
            point = _bisect(self._model.verdicts, start, target)
            return point.where(inside(point), start)
        axes = torch.eye(start.shape[-1], dtype=torch.bool, device=start.device)
        point = target.where(inside(target), start)
        for axis in axes:
            trial = target.where(axis, point)
            point = trial.where(inside(trial), point)
        for axis in axes:
            point = _bisect(inside, point, target.where(axis, point))
        return point


def _bisect(inside: Callable[[Tensor], Tensor], start: Tensor, target: Tensor) -> Tensor:
    """`target` where it is inside, and elsewhere the last point inside on the way there from `start`."""
    point, gap = start.clone(), target - start
    for halvings in range(1, _BISECTIONS + 1):
        trial = point.add(gap, alpha=0.5**halvings)
        point.lerp_(trial, inside(trial).to(trial.dtype))  # several times as fast as `where` on a CPU
    return target.where(inside(target), point)


def _by_coordinate(values: Tensor) -> Tensor:
    return values.flatten(0, -2)
