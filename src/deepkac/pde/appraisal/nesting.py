"""One solution inside another equation's functions.

A solver calls those functions far beyond its paths, to learn their shape, and calls g at points of every time.
There an inner solution extrapolates. It is held to its footprint only where the outer value is decided.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.pde.equation import Equation

_is_probing = ContextVar("is_probing", default=False)


class ExtrapolationError(InputError):
    """A solution was evaluated away from where it was trained."""


def is_probing() -> bool:
    return _is_probing.get()


@contextmanager
def probing(on: bool = True) -> Iterator[None]:
    """While deepkac calls an equation's functions, the solutions inside them take any point unchecked."""
    with _is_probing.set(on):
        yield


@torch.no_grad()
def require_inner_footprints(equation: Equation, t: Tensor, x: Tensor) -> None:
    """Call the equation's functions where they count, on paths x (N + 1, B, d) at times t (N + 1,)."""
    x = x[:, x.isfinite().all(-1).all(0)]
    times, points = t[:-1].repeat_interleave(x.shape[1]), x[:-1].flatten(0, 1)
    name = "terminal"
    try:
        with probing(False):
            y, name = equation.g(x[-1]).repeat(len(t) - 1), "process"
            equation.process.mu(times, points)
            z, name = equation.z(times, points, torch.zeros_like(points)), "driver"
            equation.f(times, points, y, z)
    except ExtrapolationError as error:
        raise ExtrapolationError(
            f"This equation's {name} uses another solution, on paths that leave the place where that one was "
            f"trained. For that solution: {error}"
        ) from error
