"""What the published solvers refuse, before any training or memory is spent."""

from typing import Any

from deepkac.core.errors import InputError
from deepkac.pde.equation import Equation

_MOST_NUMBERS = 2**28  # in one array of weights or paths; training holds several


def require_room(numbers: int, settings: str) -> None:
    if numbers > _MOST_NUMBERS:
        raise InputError(
            f"This needs arrays of {numbers:,} numbers, and the limit is {_MOST_NUMBERS:,}. Lower {settings}."
        )


def require_weights(shape: dict[str, Any], dim: int, copies: int = 1) -> None:
    each = shape["width"] * (2 * dim + shape["depth"] * shape["width"])
    require_room(copies * each, "the network's `width` or `depth`" + ", or `dates`" * (copies > 1))


def refuse_region(equation: Equation, solver: str) -> None:
    if equation.region is not None:
        raise InputError(
            f"The {solver} solver works from x0 alone, so it cannot serve a region. "
            "Leave `region` out, or use the fixed_point solver."
        )
