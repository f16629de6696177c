"""One solution inside another equation's functions.

A solver calls those functions far beyond its paths, and calls g at points of every time. There an inner
solution extrapolates. On the paths that decide the outer value it is held to its support, and its own error
is added to the outer interval.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto

import torch
from torch import Tensor

from deepkac.core.calculus import dot
from deepkac.core.errors import InputError
from deepkac.pde.equation import Equation


class ExtrapolationError(InputError):
    """A solution was evaluated away from where it was trained."""


class Use(Enum):
    """How a solution's `u`, `grad` and `z` answer."""

    CHECKED = auto()
    PROBING = auto()  # at any point, unchecked
    SHAKEN = auto()  # the same, but off by their stated errors


current_use = ContextVar("current_use", default=Use.CHECKED)


@contextmanager
def probing() -> Iterator[None]:
    """For wherever deepkac itself calls an equation's functions."""
    with current_use.set(Use.PROBING):
        yield


def shaken(values: Tensor, relative_error: float) -> Tensor:
    """The signs follow from the values' last digits, so that they do not cancel between two calls."""
    size = values.square().nanmean(0).sqrt()
    return values + relative_error * size * (values / (1e-4 * size)).nan_to_num(0.0).cos().sign()


@torch.no_grad()
def inherited_error(equation: Equation, t: Tensor, x: Tensor) -> float:
    """How far the errors of inner solutions may move the value, on paths x (N + 1, B, d) at t (N + 1,).

    It raises an `ExtrapolationError` if the paths leave their supports.
    """
    x = x[:, x.isfinite().all(-1).all(0)]
    times, points = t[:-1].repeat_interleave(x.shape[1]), x[:-1].flatten(0, 1)
    with probing():
        y, slope = equation.g.linearised(points)
        z = equation.z(times, points, slope)
        growth = equation.f.linearised(times, points, y, z)[1].nan_to_num(0.0, 0.0, 0.0)
    spans = t.diff().repeat_interleave(x.shape[1])
    parts = {
        "terminal": lambda: equation.g(x[-1]),
        "driver": lambda: equation.f(times, points, y, z) * spans,
        "drift": lambda: dot(equation.process.mu(times, points), slope) * spans,
        "diffusion": lambda: (
            equation.z(times, points, slope).norm(dim=-1) * spans / float(t[-1] - t[0]) ** 0.5
        ),
    }
    total = 0.0
    for name, part in parts.items():
        try:
            with current_use.set(Use.CHECKED):
                plain = part()
        except InputError as error:
            raise type(error)(
                f"This equation's {name} uses another solution, on paths that leave the place where that one "
                f"holds. For that solution: {error}"
            ) from error
        with current_use.set(Use.SHAKEN):
            total += float((part() - plain).abs().nan_to_num(0.0, 0.0).sum()) / max(1, x.shape[1])
    return total and total * math.exp(min(max(float(growth @ spans) / x.shape[1], 0.0), 50.0))
