"""Equations with f = −½λ|z|², whose solution is u = −log E exp(−λ g(X_T)) / λ. Throughout, τ = T − t."""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr

from deepkac.dynamics.processes import Brownian
from deepkac.pde.catalogue.entries import Constant, Start, entry, smoothed, starting_point
from deepkac.pde.reference import Benchmark, Reference


def _quadratic(strength: float) -> Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]:
    return lambda t, x, y, z: -strength / 2 * z.square().sum(-1)


def _cosines(frequencies: Tensor, dim: int) -> Tensor:
    """cos(πk(i − ½)/d), with a row for each frequency k."""
    return (frequencies[:, None] * (torch.arange(dim, dtype=torch.float64) + 0.5) * (math.pi / dim)).cos()


@entry
def hjb(
    *, dim: int = 100, horizon: float = 1.0, x0: Start = 0.0, strength: float = 1.0, dtype: str = "float32"
) -> Benchmark:
    """Hamilton–Jacobi–Bellman: σ = √2, λ = `strength`, g = log((1 + |x|²)/2).

    The reference needs λ from 1e-6 to 1e4.
    """

    def u(t: Tensor, x: Tensor) -> Tensor:
        return math.log(0.5) - _log_inverse_moment(strength, horizon - t, x.square().sum(-1), dim) / strength

    return Benchmark(
        process=Brownian(drift=0.0, volatility=math.sqrt(2)),
        driver=_quadratic(strength),
        terminal=lambda x: (0.5 + 0.5 * x.square().sum(-1)).log(),
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
        reference=Reference(u=u) if 1e-6 <= strength <= 1e4 else None,
    )


def _log_inverse_moment(power: float, remaining: Tensor, square: Tensor, dim: int) -> Tensor:
    """log E (1 + |x + √2 W_τ|²)^(−power), from |x|².

    (1 + r)^(−power) is a Gamma mixture of exp(−qr), whose mean is known. The integral over log q is a
    trapezoid sum, which converges geometrically. Left of the first node the terms are a geometric series.
    """
    step = min(0.25, 0.5 / math.sqrt(power))
    lowest_peak = math.log(power / (1 + (square + 2 * dim * remaining).max().item()))
    low = lowest_peak - min(40, 40 / power + 10 / math.sqrt(power))
    log_q = torch.arange(low, math.log(power + 10 * math.sqrt(power) + 40), step, dtype=torch.float64)
    q = log_q.exp()
    log_weights = power * log_q - q + math.log(step) - math.lgamma(power)
    log_weights[0] -= math.log(-math.expm1(-power * step))
    widening = 4 * remaining[:, None] * q
    return (log_weights - dim / 2 * widening.log1p() - square[:, None] * q / (1 + widening)).logsumexp(-1)


@entry
def riccati(
    *, dim: int = 100, horizon: float = 1.0, x0: Start = (1.0, 0.5), dtype: str = "float32"
) -> Benchmark:
    """Linear-quadratic control: σ = √2, λ = 1, g = ½xᵀAx, u = ½xᵀA(I + 2τA)⁻¹x + ½ log det(I + 2τA).

    A has the DCT-II basis as its eigenvectors, and eigenvalues log-spaced from 0.01 to 1.
    """
    eigenvalues = torch.logspace(-2, 0, dim, dtype=torch.float64)
    basis = torch.nn.functional.normalize(_cosines(torch.arange(dim), dim), dim=1)
    half_root = Constant(basis.mul_((eigenvalues[:, None] / 2).sqrt()).T)

    def u(t: Tensor, x: Tensor) -> Tensor:
        widening = 2 * (horizon - t)[:, None] * eigenvalues
        return ((x @ half_root.like(x)).square() / (1 + widening) + widening.log1p() / 2).sum(-1)

    return Benchmark(
        process=Brownian(drift=0.0, volatility=math.sqrt(2)),
        driver=_quadratic(1.0),
        terminal=lambda x: (x @ half_root.like(x)).square().sum(-1),
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
        reference=Reference(u=u),
    )


@entry
def mixture(
    *, dim: int = 100, horizon: float = 1.0, x0: Start = 0.0, separation: float = 0.8, dtype: str = "float32"
) -> Benchmark:
    """Steering to the nearest of five targets mₖ = separation·cos(πk(i − ½)/d): σ = 1, λ = 1.

    With v = 2 + τ, u = −log Σₖ exp(−|x − mₖ|²/2v) + (d/2) log(v/2).
    """
    targets = separation * _cosines(torch.arange(1, 6), dim)
    means, offsets = Constant(targets.T), Constant(-targets.square().sum(-1) / 2)

    def closeness(x: Tensor) -> Tensor:
        return torch.addmm(offsets.like(x), x, means.like(x))

    def u(t: Tensor, x: Tensor) -> Tensor:
        variance = 2 + horizon - t
        nearest = (closeness(x) / variance[:, None]).logsumexp(-1)
        return x.square().sum(-1) / (2 * variance) - nearest + dim / 2 * (variance / 2).log()

    return Benchmark(
        process=Brownian(drift=0.0, volatility=1.0),
        driver=_quadratic(1.0),
        terminal=lambda x: x.square().sum(-1) / 4 - (closeness(x) / 2).logsumexp(-1),
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
        reference=Reference(u=u),
    )


@entry
def non_lipschitz(
    *, dim: int = 10, horizon: float = 1.0, x0: Start = 0.0, exponent: float = 0.5, dtype: str = "float32"
) -> Benchmark:
    """g = Σ clamp(xᵢ, 0, 1)^exponent, whose slope is unbounded at 0: σ = 1, λ = −1, so f = +½|z|²."""

    def terminal(x: Tensor) -> Tensor:
        positive = x > 0  # masking before the power keeps its infinite slope at 0 out of gradients
        return (torch.where(positive, x, 1).clamp(max=1).pow(exponent) * positive).sum(-1)

    def u(remaining: Tensor, x: Tensor) -> Tensor:
        return _mean_exp_of_power(exponent, x, remaining.sqrt()[:, None]).log().sum(-1)

    return Benchmark(
        process=Brownian(drift=0.0, volatility=1.0),
        driver=_quadratic(-1.0),
        terminal=terminal,
        x0=starting_point(x0, dim, dtype),
        horizon=horizon,
        reference=Reference(u=smoothed(u, terminal, horizon)),
    )


def _mean_exp_of_power(exponent: float, mean: Tensor, spread: Tensor) -> Tensor:
    """E exp(clamp(Y, 0, 1)^exponent) for normal Y.

    The part over (0, 1) is a Gauss–Legendre sum in Y^(1/4), which tames the power at 0, over the stretch
    that lies within eight standard deviations.
    """
    nodes, weights = _gauss_legendre(64)
    with torch.no_grad():
        low, high = ((mean + side * spread).clamp(0, 1).pow(0.25)[..., None] for side in (-8, 8))
        root = low + (high - low) * nodes
        y = root.square().square()
        mass = y.pow(exponent).exp() * root.pow(3) * (4 * (high - low)) * weights
    density = (-0.5 * ((y - mean[..., None]) / spread[..., None]).square()).exp()
    inside = (mass * density).sum(-1) / (math.sqrt(2 * math.pi) * spread)
    return ndtr(-mean / spread) + inside + math.e * ndtr((mean - 1) / spread)


@functools.cache
def _gauss_legendre(count: int) -> tuple[Tensor, Tensor]:
    """Nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return torch.from_numpy((nodes + 1) / 2), torch.from_numpy(weights / 2)
