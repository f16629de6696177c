"""Sums of products of tensors that broadcast against each other: the inner loop of a fit."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_MOST_PAIRS = 40
_MOST_PAIRS_BY_TIME = 512
_LEAST_NUMBERS = 2**15


def products(
    rows: Sequence[Tensor], columns: Sequence[Tensor], shape: Sequence[int], lengths: Sequence[int] = ()
) -> Tensor:
    """Σ row·column over `shape` as (1, rows, columns), or for each run of times with these `lengths`."""
    if len(rows) * len(columns) > _MOST_PAIRS_BY_TIME:
        return _of_many(rows, columns, shape, lengths or shape[:1])
    if len(lengths) <= 1:
        return _of_few(rows, columns, shape, 1)
    by_time = _of_few(rows, columns, shape, shape[0])
    runs = torch.as_tensor(np.repeat(np.arange(len(lengths)), lengths), device=by_time.device)
    return by_time.new_zeros(len(lengths), *by_time.shape[1:]).index_add_(0, runs, by_time)


def _of_many(
    rows: Sequence[Tensor], columns: Sequence[Tensor], shape: Sequence[int], lengths: Sequence[int]
) -> Tensor:
    """Each tensor is copied once, and only in the coordinates that it moves: a matrix's entry moves one."""
    parts = {id(part): part.expand(*shape) for part in (*rows, *columns)}
    places = {key: place for place, key in enumerate(parts)}
    tensors, count = list(parts.values()), len({id(row) for row in rows})
    moves = torch.stack([part.abs().flatten(0, -2).sum(0) for part in tensors]).ne(0).cpu().numpy()
    sums = rows[0].new_zeros(len(lengths), count, len(tensors))
    for pick in range(shape[-1]) if moves.mean() < 0.3 else [slice(None)]:
        active = np.flatnonzero(moves[:, pick].reshape(len(moves), -1).any(1))
        if leading := int((active < count).sum()):
            stack = torch.stack([tensors[place][..., pick] for place in active])
            runs = [run.flatten(1) for run in stack.split(list(lengths), 1)]
            index = torch.as_tensor(active, device=sums.device)
            sums[:, index[:leading, None], index] += torch.stack([run[:leading] @ run.T for run in runs])
    return sums[:, [places[id(row)] for row in rows]][..., [places[id(column)] for column in columns]]


def _of_few(rows: Sequence[Tensor], columns: Sequence[Tensor], shape: Sequence[int], groups: int) -> Tensor:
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
