"""Equations built around a chosen solution that oscillates in s = Σx. Throughout, τ = T − t."""

import math

import torch
from torch import Tensor

from deepkac.dynamics.processes import CIR, Brownian
from deepkac.pde.catalogue.entries import Start, entry, starting_point
from deepkac.pde.reference import Benchmark, Reference


def _cosine(x: Tensor) -> Tensor:
    return x.sum(-1).cos()


@entry
def oscillating_square(
    *,
    dim: int = 100,
    horizon: float = 1.0,
    x0: Start = (1.0, 0.5),
    drift: float = 0.2,
    volatility: float = 1.0,
    growth: float = 0.5,
    strength: float = 0.1,
    dtype: str = "float32",
) -> Benchmark:
    """u = exp(growth·τ)·cos s, with f quadratic in y·Σz. `drift` and `volatility` are those of s."""

    def driver(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        total, size = x.sum(-1), (growth * (horizon - t)).exp()
        cosine, sine, bound = size * total.cos(), size * total.sin(), size.square()
        product = (y * z.sum(-1) / (volatility * math.sqrt(dim))).clamp(-bound, bound)
        source = (growth + volatility**2 / 2) * cosine + drift * sine
        return source + strength * (product.square() - (cosine * sine).square())

    return Benchmark(
        process=Brownian(drift=drift / dim, volatility=volatility / math.sqrt(dim)),
        driver=driver,
        terminal=_cosine,
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
        reference=Reference(u=lambda t, x: (growth * (horizon - t)).exp() * _cosine(x)),
    )


@entry
def oscillating_inverse(
    *,
    dim: int = 10,
    horizon: float = 1.0,
    x0: Start = (1.0, 0.5),
    drift: float = 0.2,
    volatility: float = 1.0,
    growth: float = 0.5,
    strength: float = 0.1,
    dtype: str = "float32",
) -> Benchmark:
    """u = exp(growth·τ)·(2s + cos s), with y/Σz in f, which is therefore singular at z = 0."""

    def terminal(x: Tensor) -> Tensor:
        total = x.sum(-1)
        return 2 * total + total.cos()

    def driver(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        total, size = x.sum(-1), (growth * (horizon - t)).exp()
        cosine, slope = total.cos(), 2 - total.sin()
        shape = 2 * total + cosine
        source = size * (growth * shape + dim * volatility**2 / 2 * cosine - drift * slope)
        return source + strength * (y / z.mean(-1) - shape / (volatility * slope))

    return Benchmark(
        process=Brownian(drift=drift / dim, volatility=volatility),
        driver=driver,
        terminal=terminal,
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
        reference=Reference(u=lambda t, x: (growth * (horizon - t)).exp() * terminal(x)),
    )


@entry
def cir(
    *,
    dim: int = 100,
    horizon: float = 1.0,
    x0: Start = 0.3,
    rate: float = 0.1,
    level: float = 0.3,
    volatility: float = 0.2,
    decay: float = 0.2,
    strength: float = 0.1,
    dtype: str = "float32",
) -> Benchmark:
    """u = exp(−decay·τ)·cos s over Cox–Ingersoll–Ross processes, with strength·y·Σz in f."""

    def driver(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        total, size = x.sum(-1), (-decay * (horizon - t)).exp()
        cosine, sine = size * total.cos(), size * total.sin()
        noise = volatility * x.clamp(min=torch.finfo(x.dtype).tiny).sqrt().sum(-1)
        source = (volatility**2 / 2 * total - decay) * cosine + rate * (dim * level - total) * sine
        return source + strength * (y * z.sum(-1) + cosine * sine * noise)

    return Benchmark(
        process=CIR(rate=rate, level=level, volatility=volatility),
        driver=driver,
        terminal=_cosine,
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
        reference=Reference(u=lambda t, x: (-decay * (horizon - t)).exp() * _cosine(x)),
    )
