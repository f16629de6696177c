"""Finds where autograd misjudges a user's function, and differentiates that by finite differences instead.

`detach`, `no_grad`, a trip through NumPy or a wrong backward hide part of a slope, and the branch that
`torch.where` does not take can turn one into NaN. The error bar relies on these slopes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from deepkac.core.calculus import dot
from deepkac.core.noise import Noise

_WIDTHS = (0.04, 0.04 / 3, 0.04 / 9)  # of the differences that test a slope, in the argument's scale


def misleads(
    function: Callable[[Tensor], Tensor], x: Tensor, scale: Tensor, noise: Noise, *, nan_too: bool
) -> bool:
    """Whether autograd's slope differs from the function's within a `scale` of points x, (B,) or (B, ·).

    `function` takes copies of the B points, one after another, and returns a number a point. A gap counts
    if three widths agree on it, which they do not at a kink, at a jump or through rounding.
    """
    reach = (scale / x[0].numel() ** 0.5).expand_as(x)
    direction = noise.normal(*x.shape).sign() * reach.minimum(x).where((x > 0).all(0), reach)
    x = x + direction * (noise.uniform(*x.shape) - 0.5)  # many paths start, or rest, exactly on a kink
    widths = x.new_tensor(_WIDTHS)
    offsets = torch.cat([widths, -widths, widths.new_zeros(1)])
    with torch.enable_grad():
        points = (x + offsets.view(-1, *[1] * x.ndim) * direction).flatten(0, 1).requires_grad_()
        values = function(points)
        gradient = torch.zeros_like(points)
        if values.requires_grad:
            (gradient,) = torch.autograd.grad(values.sum(), points, materialize_grads=True)
    values, gradient = values.detach().view(len(offsets), -1), gradient.reshape(len(offsets), len(x), -1)
    is_defined = values.isfinite().all(0)
    is_lost = is_defined & gradient.isnan().any(-1).all(0)
    slopes = dot(gradient.nan_to_num(0.0, 0.0, 0.0), direction.reshape(len(x), -1))

    differences = (values[:3] - values[3:6]) / (2 * widths[:, None])
    gaps = differences - (slopes[:3] + 4 * slopes[6] + slopes[3:6]) / 6  # by Simpson's rule
    rounding = 4 * torch.finfo(torch.float32).eps * values.abs().amax(0) / widths[0]
    is_clear = gaps[0].abs() > rounding + 2e-3 * differences[0].abs().nanmean()
    is_steady = (gaps[1:] - gaps[0]).abs().amax(0) < 0.15 * gaps[0].abs()
    faults = is_defined & is_clear & is_steady
    faults = faults | is_lost if nan_too else faults
    return int(faults.sum()) >= max(3, len(x) // 100)


@dataclass(frozen=True)
class Differenced:
    """`function`, with differences for its slope in each argument that has one of the `scales`."""

    function: Callable[..., Tensor]
    scales: dict[int, Tensor]

    def __call__(self, *arguments: Tensor) -> Tensor:
        fixed = [part.detach() if index in self.scales else part for index, part in enumerate(arguments)]
        value = self.function(*fixed)
        for index in self.scales:
            if arguments[index].requires_grad and torch.is_grad_enabled():
                value = value + _ZeroWithSlope.apply(arguments[index], self, fixed, index, value.shape)
        return value

    def pulled_back(self, weights: Tensor, arguments: Sequence[Tensor], index: int) -> Tensor:
        """The gradient of Σ weights·function in one argument, at two calls a coordinate."""
        x = arguments[index]
        flat, eps = x.reshape(len(x), -1), torch.finfo(torch.float32).eps
        steps = eps ** (1 / 3) * self.scales[index] + 100 * torch.finfo(x.dtype).eps * flat.abs()

        def at(point: Tensor) -> Tensor:
            return self.function(*arguments[:index], point.view_as(x), *arguments[index + 1 :]).to(x.dtype)

        def slope(column: int, side: int) -> Tensor:
            moved = flat.clone()
            moved[:, column] += side * steps[:, column]
            change = (weights * (at(moved) - centre)).reshape(len(x), -1).sum(-1)
            return change / (moved[:, column] - flat[:, column])

        centre, columns = at(flat), range(flat.shape[1])
        up, down = (torch.stack([slope(column, side) for column in columns], -1) for side in (1, -1))
        # A side that crosses a jump, or leaves the domain, is far steeper than the other or not finite.
        gentler = up.where((up.abs() < down.abs()) | ~down.isfinite(), down)
        return ((up + down) / 2).where((up - down).abs() <= gentler.abs(), gentler).view_as(x)


class _ZeroWithSlope(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, owner: Differenced, arguments: list[Tensor], index: int, shape: torch.Size
    ) -> Tensor:
        ctx.call = owner, arguments, index
        return x.new_zeros(shape)

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor | None, ...]:
        owner, arguments, index = ctx.call
        with torch.no_grad():
            return owner.pulled_back(weights[0], arguments, index), None, None, None, None
