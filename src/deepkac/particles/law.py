"""The empirical law of the particles."""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.particles.parameters import NO_PARAMETERS, Memo, Parameters

_TILE_BYTES = {"cpu": 2**19}  # a kernel's temporaries should stay in the cache; other devices want more


class Law:
    """The `s.law` of a model's functions. Every statistic broadcasts against `s.x`, which is (..., N, d).

    With gaps in the data the law is that of the units present, whose `weights` (..., N, 1) sum to one.
    """

    def __init__(self, x: Tensor, weights: Tensor | None = None, *, remember: bool = False) -> None:
        self._x, self._viewpoint, self._weights = x, x, weights
        self._memos: dict[Any, Memo] | None = defaultdict(Memo) if remember else None

    @cached_property
    def mean(self) -> Tensor:
        """(..., 1, d)."""
        return self.expect(self._x)

    @cached_property
    def variance(self) -> Tensor:
        """(..., 1, d), with divisor N."""
        return self.expect((self._x - self.mean).square())

    @cached_property
    def std(self) -> Tensor:
        return self.variance.sqrt()

    def expect(self, f: Callable[[Tensor], Tensor] | Tensor) -> Tensor:
        """The mean over particles of `f(x)`, or of a tensor such as a memory: (..., N, k) to (..., 1, k)."""
        if callable(f):
            return self._recall("expect", f, lambda: self.expect(f(self._x)))
        if f.shape[:-2] != self._x.shape[:-2] or f.ndim != self._x.ndim:
            raise InputError(
                f"law.expect needs values of shape (..., N, k), here {(*self._x.shape[:-1], 'k')}; got "
                f"{tuple(f.shape)}. Keep the last axis, as in x[..., :1] or sum(-1, keepdim=True)."
            )
        if self._weights is not None:
            return (f * self._weights).sum(-2, keepdim=True)
        return (f if f.is_floating_point() else f.to(self._x.dtype)).mean(-2, keepdim=True)

    def pairwise(self, kernel: Callable[[Tensor, Tensor], Tensor], of: Tensor | None = None) -> Tensor:
        """For each particle x, the mean of `kernel(x, y)` over all particles y, itself included.

        x is (..., N, d) and y is a tile (J, ..., 1, d); the kernel returns (J, ..., N, k). So it may use
        anything that broadcasts against `s.x`. `of` (..., N, k) takes the place of the state.
        """
        if of is not None:
            return self._sum_tiles(kernel, of, of)
        return self._recall("pairwise", kernel, lambda: self._sum_tiles(kernel, self._viewpoint, self._x))

    def seen_from(self, x: Tensor) -> "Law":
        """The same law, with pairwise kernels evaluated at the points `x`."""
        law = copy.copy(self)
        law._viewpoint, law._memos = x, None
        return law

    def _sum_tiles(self, kernel: Callable[[Tensor, Tensor], Tensor], x: Tensor, others: Tensor) -> Tensor:
        # Storing each coordinate apart lets torch vectorise over particles, not over a short last axis.
        x = x.movedim(-1, 0).contiguous().movedim(0, -1)
        others = others.movedim(-2, 0).unsqueeze(-2).movedim(-1, 0).contiguous().movedim(0, -1)
        budget = _TILE_BYTES.get(x.device.type, 2**27) * min(torch.get_num_threads(), 8)
        size = max(1, budget // x.nbytes)
        weights = None if self._weights is None else self._weights.movedim(-2, 0).unsqueeze(-2).split(size)
        total = None
        for number, tile in enumerate(others.split(size)):
            values = kernel(x, tile)
            if values.ndim != tile.ndim or values.shape[0] != len(tile):
                raise InputError(
                    f"A pairwise kernel given x {tuple(x.shape)} and y {tuple(tile.shape)} must return "
                    f"{(len(tile), *x.shape[:-1], 'k')}; got {tuple(values.shape)}. Keep the last axis, "
                    "as in sum(-1, keepdim=True)."
                )
            if weights is not None:
                values = values * weights[number]
            part = values.movedim(-1, 0).sum(1, dtype=x.dtype)
            total = part if total is None else total.add_(part)
        assert total is not None
        return (total / len(others) if weights is None else total).movedim(0, -1)

    def _recall(self, kind: str, function: Callable[..., Tensor], compute: Callable[[], Tensor]) -> Tensor:
        """Reuse a result during a fit, if the function can reach the parameters through `p` alone."""
        if self._memos is None or not isinstance(function, FunctionType):
            return compute()
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        if function.__defaults__ or function.__kwdefaults__ or len(captured) > 1:
            return compute()
        p = captured[0] if captured else NO_PARAMETERS
        if not isinstance(p, Parameters):
            return compute()
        return self._memos[kind, function.__code__].get(p, compute)
