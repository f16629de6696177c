"""A user's own functions, classes and modules. Messages and records name them; a name is never imported."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


def name_of(part: Any) -> str:
    if isinstance(part, partial):
        return name_of(part.func)
    return getattr(part, "__name__", type(part).__name__)


def is_plain(value: Any, *kinds: type) -> bool:
    """Whether it is made of numbers, text, None and the other `kinds`, which a file holds without code."""
    if type(value) in (list, tuple, dict):
        return all(is_plain(item, *kinds) for item in (value.items() if type(value) is dict else value))
    return type(value) in (bool, int, float, str, type(None), *kinds)


def plain_keywords(part: Any) -> dict[str, Any]:
    """The settings that were bound to a factory by `functools.partial`."""
    return {key: value for key, value in getattr(part, "keywords", {}).items() if is_plain(value)}


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Look at a module in training without its dropout, and without moving its batch statistics."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode
