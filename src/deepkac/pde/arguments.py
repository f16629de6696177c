"""The arguments of catalogue equations, checked by their names."""

from collections.abc import Sequence
from typing import Any

from deepkac.core.checks import finite_number, positive_number, whole_number
from deepkac.core.errors import choose

MAX_DIM = 20_000
_POSITIVE = {"horizon", "volatility", "strike", "exponent"}


def plain_argument(name: str, value: Any) -> Any:
    """The value as a recipe stores it: a number, a list of numbers, or the name of a dtype."""
    if name == "dtype":
        return choose(name, str(value).removeprefix("torch."), {"float32": "float32", "float64": "float64"})
    if name == "dim":
        return whole_number(name, value, most=MAX_DIM)
    if name in _POSITIVE:
        return positive_number(name, value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if name == "x0" and isinstance(value, Sequence) and not isinstance(value, str) and value:
        return [finite_number(name, number) for number in value]
    return finite_number(name, value)
