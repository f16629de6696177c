"""Nested Monte Carlo for the Feynman-Kac operator: inner samples, and the weights that give z from them."""

from collections.abc import Callable
from itertools import chain

import torch
from torch import Tensor

from deepkac.core.chunks import rows_at_once
from deepkac.core.noise import Noise
from deepkac.dynamics.rollout import Step, endpoint
from deepkac.pde.equation import Equation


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
    copies, length = 1 + twins, length.clamp(min=1e-12 * equation.horizon)
    if equation.process.exact:
        steps = merged = 1

    def drawn(first: int) -> Step:
        parts = range(first, first + merged + 1)
        edges = torch.stack([length.clamp(max=equation.horizon * part / steps) for part in parts])
        lengths = edges.diff(dim=0)
        dw = noise.normal(merged, len(length), equation.noise_dim) * lengths.sqrt()[..., None]
        dw = dw[0] if merged == 1 else dw.sum(0)
        return Step(
            (t + edges[0]).repeat(copies),
            lengths.sum(0).repeat(copies),
            torch.cat([dw, -dw]) if twins else dw,
        )

    first, later = drawn(0), map(drawn, range(merged, steps - merged + 1, merged))
    ends = endpoint(equation.process, x.repeat(copies, 1) if twins else x, chain([first], later))
    return ends, first.dw[: len(t)] / first.h[: len(t), None]


def inner_mean(
    sample: Callable[[Tensor, Tensor, Tensor], Tensor], t: Tensor, x: Tensor, count: int
) -> Tensor:
    """The mean (B, k) of `count` samples at each point, taken in chunks so that memory stays bounded.

    `sample(t, x, index)` gets repeated points with each copy's index, below `count`, and returns (·, k).
    """
    rows = rows_at_once(2 * max(x.shape[1], 16), x.device)
    copies, means = min(count, rows), []
    for times, points in zip(t.split(max(1, rows // count)), x.split(max(1, rows // count)), strict=True):
        sums = []
        for indices in torch.arange(count, device=x.device).split(copies):
            size = len(indices)
            values = sample(times.repeat(size), points.repeat(size, 1), indices.repeat_interleave(len(times)))
            sums.append(values.unflatten(0, (size, -1)).sum(0))
        means.append(sums[0] if len(sums) == 1 else torch.stack(sums).sum(0, dtype=torch.float64).to(x.dtype))
    return torch.cat(means) / count
