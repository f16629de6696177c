"""The errors that deepkac raises. Each message names the cause and the remedy."""

from collections.abc import Mapping


class DeepkacError(Exception):
    """Base of every error that the command line reports without a traceback."""


class InputError(DeepkacError, ValueError):
    """A problem, option or file that cannot be used as given."""


class NumericalError(DeepkacError, RuntimeError):
    """A computation diverged, or its result cannot be vouched for."""


class WriteError(DeepkacError, OSError):
    """The file system refused a write. What the file held before is still there."""


def choose[Option](kind: str, name: str, options: Mapping[str, Option]) -> Option:
    """Return `options[name]`, or say which names exist."""
    if not isinstance(name, str) or name not in options:
        raise InputError(f"Unknown {kind} {name!r}. Choose one of: {', '.join(options)}.")
    return options[name]


def written_above(value: float, limit: float) -> str:
    """`value` with enough digits for a reader to see that it is over `limit`."""
    texts = (f"{value:.{digits}g}" for digits in range(4, 17))
    return next((text for text in texts if float(text) > limit), repr(value))
