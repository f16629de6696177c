"""The empirical law of the particles."""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.particles.model.captures import Captures
from deepkac.particles.model.interpolation import Interpolator
from deepkac.particles.model.pairwise import Kernel, sum_tiles
from deepkac.particles.model.parameters import NO_PARAMETERS, Memo


class Law:
    """The `s.law` of a model's functions. Every statistic broadcasts against `s.x`, which is (..., N, d).

    With gaps in the data the law is that of the units present, whose `weights` (..., N, 1) sum to one.
    """

    def __init__(
        self,
        x: Tensor,
        weights: Tensor | None = None,
        *,
        remember: bool = False,
        interpolator: Interpolator | None = None,
    ) -> None:
        self._interpolator = interpolator or Interpolator()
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
            return self._recall("expect", f, lambda: self.expect(f(self._x.clone())))
        if f.shape[:-2] != self._x.shape[:-2] or f.ndim != self._x.ndim:
            raise InputError(
                f"law.expect needs values of shape (..., N, k), here {(*self._x.shape[:-1], 'k')}; got "
                f"{tuple(f.shape)}. Keep the last axis, as in x[..., :1] or sum(-1, keepdim=True)."
            )
        if self._weights is not None:
            return (f * self._weights).sum(-2, keepdim=True)
        return (f if f.is_floating_point() else f.to(self._x.dtype)).mean(-2, keepdim=True)

    def pairwise(self, kernel: Kernel, of: Tensor | None = None, *, compiled: bool = False) -> Tensor:
        """For each particle x, the mean of `kernel(x, y)` over all particles y, itself included.

        x is (..., N, d) and y is a tile (J, ..., 1, d); the kernel returns (J, ..., N, k). So it may use
        anything that broadcasts against `s.x`. `of` (..., N, k) takes the place of the state. `compiled`
        fuses the kernel and the sum with torch.compile, which needs a compiler and takes up to a minute.
        """
        if of is not None:
            return self._pair_mean(kernel, of, of, compiled)
        if self._viewpoint is not self._x:
            return self._moved_pair_mean(kernel, compiled)
        return self._recall("pairwise", kernel, lambda: self._pair_mean(kernel, self._x, self._x, compiled))

    def last(self) -> Law:
        return Law(self._x[-1], None if self._weights is None else self._weights[-1])

    def of(self, x: Tensor) -> Law:
        """The law of other values, with the same units present."""
        return Law(x, self._weights)

    def seen_from(self, x: Tensor) -> Law:
        """The law as each particle finds it if it alone moves to its point in `x`."""
        law = copy.copy(self)
        law._viewpoint, law._memos = x, None
        return law

    def _pair_mean(self, kernel: Kernel, x: Tensor, others: Tensor, compiled: bool) -> Tensor:
        mean = self._interpolator.mean(kernel, x, self._weights) if x is others else None
        return sum_tiles(kernel, x, others, self._weights, compiled) if mean is None else mean

    def _moved_pair_mean(self, kernel: Kernel, compiled: bool) -> Tensor:
        """A particle that has moved is paired with itself, and not with the place that it left."""
        x, others = self._viewpoint, self._x
        itself, left = (kernel(x.clone(), y[None].clone())[0].to(x.dtype) for y in (x, others))
        share = 1 / x.shape[-2] if self._weights is None else self._weights
        return self._pair_mean(kernel, x, others, compiled) + share * (itself - left)

    def _recall(self, kind: str, function: Callable[..., Tensor], compute: Callable[[], Tensor]) -> Tensor:
        """Reuse a result during a fit, while all that the function can read stays the same."""
        if self._memos is None:
            return compute()
        found = Captures(function)
        if found.values is None or len(found.parameters) > 1:
            return compute()
        p = found.parameters[0] if found.parameters else NO_PARAMETERS
        return self._memos[kind, getattr(function, "__code__", type(function))].get(p, found.values, compute)
