"""The mean of a kernel over all pairs of particles, summed in tiles so that memory stays O(N)."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.particles.model.copies import version

type Kernel = Callable[[Tensor, Tensor], Tensor]


def sum_tiles(kernel: Kernel, x: Tensor, others: Tensor, weights: Tensor | None, compiled: bool) -> Tensor:
    """For each x, the mean of kernel(x, y) over the `others`, which have these `weights` or equal ones."""
    is_cached = x.device.type == "cpu" and not compiled
    budget = 2**19 * min(torch.get_num_threads(), 8) if is_cached else 2**27  # bytes in a tile
    size = max(1, budget // x.nbytes)
    tiles = _by_coordinate(as_others(others)).split(size)
    shares = [None] * len(tiles) if weights is None else as_others(weights).split(size)
    own, add_up = _by_coordinate(x), _compiled_sum() if compiled else _sum
    if compiled:  # checks shapes, and notes the parameters that the kernel reads
        _sum(kernel, own.clone(), tiles[0][:1].clone(), None)
    total: Tensor | None = None
    for tile, share in zip(tiles, shares, strict=True):
        own = _by_coordinate(x) if version(own) else own  # the kernel wrote to it
        part = add_up(kernel, own, tile, share)
        total = part if total is None else total.add_(part)
    assert total is not None
    return (total / others.shape[-2] if weights is None else total).movedim(0, -1)


def as_others(values: Tensor) -> Tensor:
    """(..., J, d) as the y of a kernel: (J, ..., 1, d)."""
    return values.movedim(-2, 0).unsqueeze(-2)


def _by_coordinate(values: Tensor) -> Tensor:
    """A copy with each coordinate stored apart, so that torch vectorises over particles."""
    return values.movedim(-1, 0).clone(memory_format=torch.contiguous_format).movedim(0, -1)


def _sum(kernel: Kernel, x: Tensor, tile: Tensor, weights: Tensor | None) -> Tensor:
    values = kernel(x, tile)
    if values.ndim != tile.ndim or values.shape[0] != tile.shape[0]:
        raise InputError(
            f"A pairwise kernel given x {tuple(x.shape)} and y {tuple(tile.shape)} must return "
            f"{(len(tile), *x.shape[:-1], 'k')}; got {tuple(values.shape)}. Keep the last axis, as in "
            "sum(-1, keepdim=True)."
        )
    return (values if weights is None else values * weights).movedim(-1, 0).sum(1, dtype=x.dtype)


@cache
def _compiled_sum() -> Callable[..., Tensor]:
    return torch.compile(_sum)
