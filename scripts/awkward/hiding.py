"""Processes in many dimensions, and in a user's units, of which one function moves as a given `Motion`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

import deepkac as dk


@dataclass(frozen=True)
class Units:
    horizon: float = 1.0
    length: float = 1.0
    origin: float = 0.0  # in lengths
    value: float = 1.0
    offset: float = 0.0  # in values
    dtype: torch.dtype = torch.float32

    def rounded(self, x0):
        """A start that the equation's dtype can hold, so that the hidden variable's start is exact."""
        return x0.to(self.dtype).double()


@dataclass(frozen=True, kw_only=True)
class Hiding:
    process: object
    x0: torch.Tensor
    variable: Callable  # s from (t, x)
    heading: Callable  # from x, the unit vector of the noise that moves s
    z: Callable  # σᵀ∇u from (t, x, ∇u)


def hide(chance, motion, dim, units):
    families = {"brownian": brownian, "geometric": geometric, "cir": cir, "diffusion": diffusion}
    return families[motion.family](chance, motion, dim, units)


def direction(chance, dim):
    """A dense unit vector as a rule, and at times one along a few coordinates."""
    weights = chance.numbers(0.1, 1, dim) * chance.numbers(-1, 1, dim).sign()
    if chance.happens(0.2):
        weights[chance.sample(range(dim), max(dim - chance.randint(1, 3), 0))] = 0
    return weights / weights.norm()


def correlation(chance, dim):
    """None or a matrix, and its Cholesky factor."""
    if dim == 1 or chance.happens(0.5):
        return None, torch.eye(dim, dtype=torch.float64)
    lags = (torch.arange(dim)[:, None] - torch.arange(dim)).abs().double()
    matrix = chance.uniform(0.2, 0.9) ** chance.choice((lags, lags.sign()))
    return matrix, torch.linalg.cholesky(matrix)


def with_component(vector, weights, component):
    """`vector`, moved along `weights` until its product with them is `component`."""
    return vector + weights * (component - weights @ vector) / (weights @ weights)


def start(chance, dim, units):
    return units.rounded(units.length * (units.origin + chance.choice((0, 1)) * chance.numbers(-1, 1, dim)))


def brownian(chance, motion, dim, units):
    (drift, carried), horizon, x0 = motion.constants, units.horizon, start(chance, dim, units)
    matrix, factor = correlation(chance, dim)
    spreads = units.length * (chance.choice((0, 0.7)) * chance.numbers(-1, 1, dim)).exp()
    weights = direction(chance, dim)
    weights /= ((weights * spreads) @ factor).norm()
    moves = with_component(spreads * chance.numbers(-1, 1, dim) * bool(drift), weights, drift + carried)
    heading, volatility = (weights * spreads) @ factor, spreads / math.sqrt(horizon)
    return Hiding(
        process=dk.Brownian(moves / horizon, volatility, correlation=matrix),
        x0=x0,
        variable=lambda t, x: (x - x0.to(x)) @ weights.to(x) - carried / horizon * t,
        heading=lambda x: heading.to(x),
        z=lambda t, x, gradient: (gradient * volatility.to(x)) @ factor.to(x),
    )


def geometric(chance, motion, dim, units):
    """The variable is the logarithm of a weighted geometric mean, in units of its spread."""
    horizon, x0 = units.horizon, units.rounded(100 * units.length * chance.numbers(0.5, 1.5, dim))
    matrix, factor = correlation(chance, dim)
    weights, spreads = direction(chance, dim).abs(), chance.numbers(0.6, 1.4, dim)
    weights /= weights.sum()
    # Many assets diversify. Rather than make each one wild, the price is then a power of their mean.
    spreads *= motion.log_spread * min(
        1 / ((weights * spreads) @ factor).norm(), 1 + 1 / (1 + motion.log_spread)
    )
    weights /= ((weights * spreads) @ factor).norm()
    moves = with_component(spreads * chance.numbers(-0.3, 0.3, dim), weights, motion.constants[0])
    heading, volatility = (weights * spreads) @ factor, spreads / math.sqrt(horizon)
    return Hiding(
        process=dk.GeometricBrownian(moves / horizon + volatility**2 / 2, volatility, correlation=matrix),
        x0=x0,
        variable=lambda t, x: (x / x0.to(x)).log() @ weights.to(x),
        heading=lambda x: heading.to(x),
        z=lambda t, x, gradient: (gradient * x * volatility.to(x)) @ factor.to(x),
    )


def cir(chance, motion, dim, units):
    """The variable is the sum of a few coordinates, and the others are bystanders."""
    (summands, rate, volatility), level = motion.constants, 0.04 * units.length
    chosen = torch.zeros(dim, dtype=torch.float64)
    chosen[chance.sample(range(dim), min(summands, dim))] = 1
    x0 = units.rounded(torch.full_like(chosen, motion.start * level / chosen.sum()))
    level = float(chosen @ x0) / motion.start
    volatility *= math.sqrt(level / units.horizon)

    def root(x):
        return x.clamp(min=1e-20 * level).sqrt()

    return Hiding(
        process=dk.CIR(rate / units.horizon, level / chosen.sum(), volatility),
        x0=x0,
        variable=lambda t, x: x @ chosen.to(x) / level,
        heading=lambda x: torch.nn.functional.normalize(root(x) * chosen.to(x), dim=-1, eps=0),
        z=lambda t, x, gradient: volatility * root(x) * gradient,
    )


def diffusion(chance, motion, dim, units):
    """The variable is a rotated coordinate. The others share its volatility, and may revert to the start."""
    horizon, length, x0 = units.horizon, units.length, start(chance, dim, units)
    axis, pull = direction(chance, dim), chance.choice((0.0, chance.scale(0.3, 3)))
    dense = dim > 1 and chance.happens(0.35)
    mix = chance.numbers(-1, 1, dim, chance.randint(1, min(dim, 6))) if dense else torch.eye(dim).double()
    if dense:  # so that the variable has as much noise as the coordinates have
        mix += axis[:, None] * chance.numbers(0.7, 1, mix.shape[1]) * (axis @ mix).sign()
    mix /= (axis @ mix).norm()
    heading = axis @ mix

    def variable(t, x):
        return (x - x0.to(x)) @ axis.to(x) / length

    def drift(t, x):
        s = variable(t, x)
        along = length * (motion.drift(t / horizon, s) + pull * s)
        return (along[:, None] * axis.to(x) - pull * (x - x0.to(x))) / horizon

    def size(t, x):
        return length / math.sqrt(horizon) * motion.volatility(t / horizon, variable(t, x))[:, None]

    def loading(t, x):
        return size(t, x)[..., None] * mix.to(x) if dense else size(t, x).expand_as(x)

    return Hiding(
        process=dk.Diffusion(drift, loading),
        x0=x0,
        variable=variable,
        heading=lambda x: heading.to(x),
        z=lambda t, x, gradient: size(t, x) * (gradient @ mix.to(x)),
    )
