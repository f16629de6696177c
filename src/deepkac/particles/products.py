"""Sums of products of tensors that broadcast against each other: the inner loop of a fit."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_MOST_PAIRS = 40
_LEAST_NUMBERS = 2**15


def products(
    rows: Sequence[Tensor], columns: Sequence[Tensor], shape: Sequence[int], *, by_time: bool
) -> Tensor:
    """Σ row·column over `shape` as (1, rows, columns), or for each time as (T, rows, columns)."""
    groups = shape[0] if by_time else 1
    if len(rows) * len(columns) > _MOST_PAIRS or math.prod(shape) < _LEAST_NUMBERS:
        left, right = (
            torch.stack([part.expand(*shape) for part in side]).view(len(side), groups, -1)
            for side in (rows, columns)
        )
        return left.transpose(0, 1) @ right.permute(1, 2, 0)
    # For few, long tensors, copying them side by side would cost more than all the products.
    found: dict[frozenset[int], Tensor] = {}
    pairs = [(frozenset((id(row), id(column))), row, column) for row in rows for column in columns]
    for key, row, column in pairs:
        if key not in found:
            found[key] = _product(row, column, tuple(shape), groups)
    return torch.stack([found[key] for key, _, _ in pairs], dim=-1).view(groups, len(rows), len(columns))


def _product(a: Tensor, b: Tensor, shape: tuple[int, ...], groups: int) -> Tensor:
    if a.shape == b.shape == shape and groups <= 16:
        parts = zip(a.reshape(groups, -1), b.reshape(groups, -1), strict=True)
        return torch.stack([left.dot(right) for left, right in parts])
    small, large = sorted((a, b), key=Tensor.numel)
    if small.numel() == small.shape[0]:  # the same for every unit, as a constant diffusion is
        sums = small.flatten() * large.flatten(1).sum(1) * (math.prod(shape[1:]) / large[0].numel())
    else:
        sums = (a * b).expand(shape).flatten(1).sum(1)
    return sums.expand(shape[0]).view(groups, -1).sum(1)
