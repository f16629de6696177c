"""Telling one computation from another, up to the rounding of another processor or torch release."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform

from deepkac.core.outside import name_of, plain_keywords

type Part = Tensor | str | dict[str, Tensor]
type Parts = dict[str, Part]

_ROUNDING = 2e-5
_ROUNDING_OF_A_POINT = 3e-4
_CACHES = ("_validate_args", "_cached_x_y", "_inv")  # of distributions; they change with use


@dataclass(frozen=True)
class Fingerprint:
    """Named `parts`, of which some may be a function's values at the `probes`.

    A file keeps its probes, so a comparison does not rely on drawing the same random points again.
    """

    parts: Parts
    probes: list[Tensor] = field(default_factory=list)


def first_difference(saved: Mapping[str, Part], new: Parts) -> str | None:
    """The name of the first part that both have, and in which they differ."""
    return next((name for name in new if name in saved and not _agree(saved[name], new[name])), None)


def part_name(part: str) -> str:
    """As a message names it."""
    whole, *details = part.split(".")
    return f"{whole} ({details[-1]})" if details else whole


def point_by_point(values: Tensor) -> Part:
    """A part in which each of the `values` (B,) must agree, however much larger the others are."""
    return {"each": values.detach().cpu().clone()}


def described(name: str, value: Any) -> Parts:
    """A part for each number, text, array and function's name in a setting or a distribution."""
    return dict(_leaves(name, value))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Tensor | str]]:
    if isinstance(value, Tensor | np.ndarray):
        yield name, torch.as_tensor(value).detach().cpu().clone()
    elif isinstance(value, str | int | float | None):
        yield name, str(value)
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{name}.{key}", item)
    elif isinstance(value, Distribution | Transform) or is_dataclass(value):
        yield name, type(value).__name__
        yield from _leaves(name, {key: item for key, item in vars(value).items() if key not in _CACHES})
    elif callable(value):
        yield name, name_of(value)
        yield from _leaves(name, plain_keywords(value))


def _agree(saved: Part, new: Part) -> bool:
    if isinstance(saved, dict) and isinstance(new, dict):
        old, now = _finite(saved["each"]), _finite(new["each"])
        typical = old[old != 0].abs().median() if old.any() else 0.0
        return now.shape == old.shape and bool(
            ((now - old).abs() <= _ROUNDING_OF_A_POINT * (old.abs() + typical)).all()
        )
    if isinstance(saved, Tensor) and isinstance(new, Tensor):
        old, now = _finite(saved), _finite(new)
        return now.shape == old.shape and bool((now - old).norm() <= _ROUNDING * old.norm())
    return type(saved) is type(new) and saved == new


def _finite(values: Tensor) -> Tensor:
    return values.double().nan_to_num(0.0, 0.0, 0.0)
