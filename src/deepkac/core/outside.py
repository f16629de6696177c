"""Naming a user's own functions and classes, in messages and in records. A name is never imported."""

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
