"""Nested Monte Carlo for the Feynman-Kac operator: inner samples, and the weights that give z from them."""

from collections.abc import Callable

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.pde.equation import Equation

_CHUNK_NUMBERS = 2**18


def leap(
    equation: Equation,
    t: Tensor,
    x: Tensor,
    length: Tensor,
    noise: Noise,
    *,
    steps: int,
    twins: bool = False,
    merged: int = 1,
) -> tuple[Tensor, Tensor]:
    """X at t + `length` (B,), and the weight w (B, m) for which σᵀ∇E φ(X) = E φ(X)·w.

    With `twins`, the antithetic ends follow, (2B, d). An exact process takes one step, and w = ΔW/length is
    exact. Any other takes steps of horizon/`steps`, and w comes from the first, with a bias of that order.
    `merged` joins that many steps into one, on the same Brownian paths.
    """
    copies, elapsed, weight = 1 + twins, torch.zeros_like(length), None
    length = length.clamp(min=1e-12 * equation.horizon)
    x = x.repeat(copies, 1) if twins else x
    if equation.process.exact:
        steps = merged = 1
    for step in range(merged, steps + 1, merged):
        ends = [
            length.clamp(max=equation.horizon * part / steps) for part in range(step - merged + 1, step + 1)
        ]
        lengths = torch.stack([elapsed, *ends]).diff(dim=0)
        dw = noise.normal(merged, len(length), equation.noise_dim) * lengths.sqrt()[..., None]
        dw, h = dw[0] if merged == 1 else dw.sum(0), lengths.sum(0)
        weight = dw / h[:, None] if weight is None else weight
        x = equation.process.step(
            (t + elapsed).repeat(copies), x, h.repeat(copies), torch.cat([dw, -dw]) if twins else dw
        )
        elapsed = ends[-1]
    assert weight is not None
    return x, weight


def inner_mean(
    sample: Callable[[Tensor, Tensor, Tensor], Tensor], t: Tensor, x: Tensor, count: int
) -> Tensor:
    """The mean (B, k) of `count` samples at each point, taken in chunks so that memory stays bounded.

    `sample(t, x, index)` gets repeated points with each copy's index, below `count`, and returns (·, k).
    """
    rows = max(1, _CHUNK_NUMBERS // max(x.shape[1], 16))
    copies, means = min(count, rows), []
    for times, points in zip(t.split(max(1, rows // count)), x.split(max(1, rows // count)), strict=True):
        sums = []
        for indices in torch.arange(count, device=x.device).split(copies):
            size = len(indices)
            values = sample(times.repeat(size), points.repeat(size, 1), indices.repeat_interleave(len(times)))
            sums.append(values.unflatten(0, (size, -1)).sum(0))
        means.append(sums[0] if len(sums) == 1 else torch.stack(sums).sum(0, dtype=torch.float64).to(x.dtype))
    return torch.cat(means) / count
