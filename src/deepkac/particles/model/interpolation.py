"""The mean of a smooth kernel over all pairs of numbers, in O(N).

On Chebyshev nodes, K(x, y) = Σ ℓₐ(x) K(nodeₐ, node_b) ℓ_b(y) to within rounding, so the sum over y
can be taken first. Every use is checked against the kernel itself: with each particle as x and as y, and on
pairs that nearly touch.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

from deepkac.particles.model.pairwise import Kernel, as_others

FEWEST_PARTICLES = 700
_ORDERS = (24, 40, 56, 72, 96, 128, 192, 256, 384)
_WITNESSES = 3  # particles whose pairs with all the others are checked
_CHUNK_NUMBERS = {"cpu": 2**19}  # to stay in the cache; other devices want more


class Interpolator:
    """Remembers, through one simulation or fit, how many nodes each kernel has come to need."""

    def __init__(self) -> None:
        self._least_orders: dict[Any, float] = {}

    def mean(self, kernel: Kernel, x: Tensor, weights: Tensor | None) -> Tensor | None:
        """(..., N, k) for x (..., N, 1), or None if the pairs have to be summed one by one."""
        key, count = getattr(kernel, "__code__", type(kernel)), x.shape[-2]
        orders = [order for order in _ORDERS if self._least_orders.get(key, 0) <= order <= count / 10]
        if not (orders and x.shape[-1] == 1 and count >= FEWEST_PARTICLES and x.is_floating_point()):
            return None
        low, high = x.amin(-2, keepdim=True), x.amax(-2, keepdim=True)

        def on_copies(own: Tensor, other: Tensor) -> Tensor:
            return kernel(own.clone(), other.clone())

        if evidence := _evidence(on_copies, x, low, high):
            for order in orders:
                self._least_orders[key] = order
                if (mean := _interpolated(on_copies, *evidence, weights, low, high, order)) is not None:
                    return mean
        self._least_orders[key] = math.inf
        return None


def _evidence(kernel: Kernel, x: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor] | None:
    """Points (..., M, 1), which are x and some close to the first, and the kernel on the witnesses' pairs.

    Those are (..., 2·witnesses, k, M): each witness as y, and then as x.
    """
    first, witnesses = x[..., :1, :], x[..., :_WITNESSES, :]
    points = torch.cat(
        [x, torch.addcmul(first, high - low, _offsets(x.dtype, x.device)).clamp(low, high)], -2
    )
    try:
        as_y, as_x = kernel(points, as_others(witnesses)), kernel(witnesses, as_others(points))
    except RuntimeError:  # it holds something for each particle, such as a memory
        return None
    if as_y.shape[:-1] != (_WITNESSES, *points.shape[:-1]) or as_x.shape != as_y.transpose(0, -2).shape:
        return None
    return points, torch.cat([as_y, as_x.transpose(0, -2)]).movedim(0, -3).mT.to(x.dtype)


def _interpolated(
    kernel: Kernel,
    points: Tensor,
    truth: Tensor,
    weights: Tensor | None,
    low: Tensor,
    high: Tensor,
    order: int,
) -> Tensor | None:
    shares, barycentric = _chebyshev(order, points.dtype, points.device)
    nodes = torch.lerp(low, high, shares)
    parts = points.mT.split(max(64, _CHUNK_NUMBERS.get(points.device.type, 2**26) // nodes.numel()), -1)
    count = points.shape[-2] - len(_offsets(points.dtype, points.device))
    masses = torch.zeros_like(points.mT)
    masses[..., :count] = 1 / count if weights is None else weights.mT

    moments, totals = torch.zeros_like(nodes.mT), []
    for part, mass in zip(parts[::-1], masses.split(parts[0].shape[-1], -1)[::-1], strict=True):
        terms = _reciprocals(part, nodes)
        totals.append(barycentric @ terms)
        moments += (mass / totals[-1]) @ terms.mT
    at_witnesses = (terms[..., :_WITNESSES] / totals[-1][..., :_WITNESSES]).mT

    # (..., k, y, x), with the weights that make the reciprocals into Lagrange's polynomials.
    table = kernel(nodes, as_others(nodes)).movedim(0, -3).movedim(-1, -3) * (barycentric.T * barycentric)
    as_y = torch.cat([moments, at_witnesses], -2)[..., None, :, :] @ table
    rows = torch.cat([as_y, at_witnesses[..., None, :, :] @ table.mT], -2).transpose(-2, -3).flatten(-3, -2)
    found = [rows @ terms, *(rows @ _reciprocals(part, nodes) for part in parts[1:])]
    values = (torch.cat(found, -1) / torch.cat(totals[::-1], -1)).unflatten(-2, (-1, truth.shape[-2]))

    errors = (values[..., 1:, :, :] - truth).abs_().amax((-1, -3))
    tolerance = torch.finfo(points.dtype).eps ** 0.65 * truth.abs().mean((-1, -3))
    at_one_point = low == high  # as at the start of many simulations; there is then only one pair
    if not ((errors <= tolerance) | (at_one_point | low.isnan())[..., 0]).all():
        return None
    return torch.where(at_one_point, truth[..., 0, :, :1], values[..., 0, :, :count]).mT


def _reciprocals(points: Tensor, nodes: Tensor) -> Tensor:
    """(..., nodes, points). The small shift only matters to a point that lies on a node."""
    return (points - nodes).add_(1e-25).reciprocal_()


@cache
def _chebyshev(order: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """Nodes (order, 1) in (0, 1), and their barycentric weights (1, order)."""
    index = torch.arange(order, dtype=torch.float64)
    angles = (index + 0.5) * (math.pi / order)
    return ((1 + angles.cos()) / 2)[:, None].to(device, dtype), (angles.sin() * (-1) ** index)[None].to(
        device, dtype
    )


@cache
def _offsets(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Shares of the range, of both signs, at which a kernel with a short reach shows itself."""
    sizes = torch.logspace(-7, -1.5, 16, dtype=dtype, device=device)
    return torch.cat([sizes, -sizes])[:, None]
