"""Checks of the plain values that users pass."""

import math
from inspect import isfunction
from numbers import Integral, Real
from typing import Any

from deepkac.core.errors import InputError


def positive_number(name: str, value: Any) -> float:
    try:
        number = math.nan if isinstance(value, str | bool) else float(value)
    except TypeError, ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{name} must be a positive, finite number; got {value!r}.")
    return number


def whole_number(name: str, value: Any, *, least: int = 1, most: float = math.inf) -> int:
    """Accept 1e4 as well as 10000, because that is how counts are typed on a command line."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not is_whole or isinstance(value, bool) or not least <= value <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {int(most):,}"
        raise InputError(f"{name} must be a whole number, {bounds}; got {value!r}.")
    return int(value)


def finite_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number; got {value!r}.")
    return float(value)


def require_instance(name: str, value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        hint = f" Call it to make one: {value.__name__}()." if isfunction(value) else ""
        raise InputError(f"{name} must be a deepkac.{kind.__name__}; got {type(value).__name__}.{hint}")


def require_factory(name: str, value: Any, wanted: str) -> None:
    """A module or an optimizer cannot stand in for its factory: each attempt and each seed needs its own."""
    if not callable(value) or (hasattr(value, "state_dict") and not isinstance(value, type)):
        raise InputError(
            f"{name} must be a name or a factory, called as {wanted}; got a {type(value).__name__}. "
            "Give the class or function that builds it, with any settings bound by functools.partial."
        )
