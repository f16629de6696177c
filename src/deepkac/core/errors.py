"""The errors that deepkac raises. Each message names the cause and the remedy."""

from collections.abc import Mapping
from typing import TypeVar

Option = TypeVar("Option")


class DeepkacError(Exception):
    """Base of every error that the command line reports without a traceback."""


class InputError(DeepkacError, ValueError):
    """A problem, option or file that cannot be used as given."""


class NumericalError(DeepkacError, RuntimeError):
    """A computation diverged, or its result cannot be vouched for."""


def choose(kind: str, name: str, options: Mapping[str, Option]) -> Option:
    """Return `options[name]`, or say which names exist."""
    if not isinstance(name, str) or name not in options:
        raise InputError(f"Unknown {kind} {name!r}. Choose one of: {', '.join(options)}.")
    return options[name]
