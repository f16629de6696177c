"""Eleven equations with exact solutions, unlike the catalogue's, that test the solver's defaults.

`TUNING` may be used to choose defaults. `HELD_OUT` may not: it is only ever reported. Each maps a name to a
`Benchmark`. Throughout, τ = T − t.
"""

import math

import torch
from torch.special import log_ndtr, ndtr

import deepkac as dk
from deepkac.pde.catalogue.entries import Constant, smoothed


def ramp(low, high, count):
    return torch.linspace(low, high, count, dtype=torch.float64)


def scrambled(rows, columns):
    """A fixed matrix without symmetry, with entries in [−1, 1]."""
    return (1.7 * ramp(1, rows, rows)[:, None] * ramp(2, columns + 1, columns) ** 1.3).sin()


def banded_correlation(dim, neighbours):
    return neighbours ** (ramp(1, dim, dim)[:, None] - ramp(1, dim, dim)).abs()


def bell(x):
    return (-x.square() / 2).exp() / math.sqrt(2 * math.pi)


def lognormal_call(log_forward, spread):
    """E (F·exp(spread·N − spread²/2) − 1)⁺."""
    upper = log_forward / spread + spread / 2
    return log_forward.exp() * ndtr(upper) - ndtr(upper - spread)


def funded_basket(dim=20, horizon=2.0, lending=0.02, borrowing=0.07, strike=52.0):
    """A call on a geometric index of correlated assets, with f in ∇u. Its hedge always borrows."""
    drift, volatility = ramp(0.0, 0.1, dim), ramp(0.15, 0.5, dim)
    correlation, weights = banded_correlation(dim, 0.7), ramp(1, 3, dim) / (2 * dim)
    variance = (weights * volatility) @ correlation @ (weights * volatility)
    growth = borrowing - weights @ volatility.square() / 2 + variance / 2
    shares, premium = Constant(weights), Constant(drift - lending)

    def log_moneyness(x):
        return (x / strike).log() @ shares.like(x)

    def terminal(x):
        return strike * log_moneyness(x).expm1().relu()

    def driver(t, x, y, gradient):
        held = x * gradient
        return (borrowing - lending) * (held.sum(-1) - y).relu() - lending * y - held @ premium.like(x)

    def u(tau, x):
        call = lognormal_call(log_moneyness(x) + growth * tau, (variance * tau).sqrt())
        return strike * (-borrowing * tau).exp() * call

    return dk.Benchmark(
        process=dk.GeometricBrownian(drift, volatility, correlation=correlation),
        gradient_driver=driver,
        terminal=terminal,
        x0=torch.linspace(30, 70, dim),
        horizon=horizon,
        reference=dk.Reference(u=smoothed(u, terminal, horizon)),
    )


def regulator(dim=8, sources=3, horizon=1.5):
    """Linear-quadratic control with a running cost: coupled mean reversion, three noises, eight states."""
    identity = torch.eye(dim, dtype=torch.float64)
    coupling, loading = 0.3 * scrambled(dim, dim) - 0.8 * identity, 0.4 * scrambled(dim, sources)
    hamiltonian = torch.cat(
        [torch.cat([-coupling, loading @ loading.T], 1), torch.cat([0.5 * identity, coupling.T], 1)]
    )
    pull, noise = Constant(coupling.T), Constant(loading)

    def u(t, x):
        tau = horizon - t
        flow = torch.linalg.matrix_exp(tau[:, None, None] * hamiltonian) @ torch.cat([identity, identity])
        state, costate = flow[:, :dim], flow[:, dim:]
        quadratic = (x[:, None] @ costate @ torch.linalg.solve(state, x[..., None])).flatten()
        return (quadratic + state.logdet() + tau * coupling.trace()) / 2

    return dk.Benchmark(
        process=dk.Diffusion(
            lambda t, x: x @ pull.like(x), lambda t, x: noise.like(x).expand(len(x), -1, -1)
        ),
        driver=lambda t, x, y, z: x.square().sum(-1) / 4 - z.square().sum(-1) / 2,
        terminal=lambda x: x.square().sum(-1) / 2,
        x0=torch.linspace(-1, 1.5, dim),
        horizon=horizon,
        reference=dk.Reference(u=u),
    )


def fisher_wave(dim=200, horizon=30.0, growth=0.1, volatility=40.0):
    """A Fisher–KPP front that moves along an oblique direction, in metres and days: f = growth·y(1 − y)."""
    direction = scrambled(dim, 1)[:, 0]
    wave = Constant(direction / direction.norm() * math.sqrt(growth / 3) / volatility)

    def front(tau, x):
        return (5 / 6 * growth * tau - x @ wave.like(x) - 1.5).sigmoid().square()

    return dk.Benchmark(
        process=dk.Brownian(0.0, volatility),
        driver=lambda t, x, y, z: growth * y * (1 - y),
        terminal=lambda x: front(0.0, x),
        x0=torch.zeros(dim),
        horizon=horizon,
        reference=dk.Reference(u=lambda t, x: front(horizon - t, x)),
    )


def bang_bang(horizon=1.5, unit=1e-2):
    """Beneš's problem, in small units: steer to 0 at bounded speed. The kink of f = −|z| is crossed."""

    def terminal(x):
        return x[:, 0].square()

    def u(tau, x):
        far, root = x[:, 0].abs() / unit, tau.sqrt()
        near = root * (far - tau - 1) * bell((far - tau) / root)
        direct = ((far - tau).square() + tau - 0.5) * ndtr((far - tau) / root)
        reflected = (far + tau - 0.5) * (2 * far + log_ndtr(-(far + tau) / root)).exp()
        return unit**2 * (0.5 + near + direct + reflected)

    return dk.Benchmark(
        process=dk.Brownian(0.0, unit),
        driver=lambda t, x, y, z: -z[:, 0].abs(),
        terminal=terminal,
        x0=torch.tensor([0.6 * unit]),
        horizon=horizon,
        reference=dk.Reference(u=smoothed(u, terminal, horizon)),
    )


def heston_utility(assets=3, horizon=1.0, aversion=4.0, discount=0.03):
    """Recursive utility of an index under Heston's model. The state is all prices, then all variances."""
    growth, rate, level, vol_of_vol, rho = 0.06, 2.0, 0.09, 0.3, -0.7
    power = (1 - aversion) / assets
    damping = rate - rho * vol_of_vol * power
    gap = math.sqrt(damping**2 - vol_of_vol**2 * power * (power - 1))
    ratio = (damping - gap) / (damping + gap)
    mixing = torch.tensor([[1, 0], [rho, math.sqrt(1 - rho**2)]], dtype=torch.float64)
    factor = Constant(torch.kron(mixing, torch.eye(assets, dtype=torch.float64)))

    def drift(t, x):
        return torch.cat([growth * x[:, :assets], rate * (level - x[:, assets:])], 1)

    def diffusion(t, x):
        root = x[:, assets:].clamp(min=1e-8).sqrt()
        return torch.cat([x[:, :assets] * root, vol_of_vol * root], 1)[..., None] * factor.like(x)

    def terminal(x):
        return x[:, :assets].clamp(min=1e-8).log().mean(-1).exp()

    def u(t, x):
        tau = horizon - t
        fading = (-gap * tau).exp()
        slope = (damping - gap) * (1 - fading) / (1 - ratio * fading)
        constant = rate * level * ((damping - gap) * tau - 2 * ((1 - ratio * fading) / (1 - ratio)).log())
        risk = (assets * constant + slope * x[:, assets:].sum(-1)) / (vol_of_vol**2 * (1 - aversion))
        return terminal(x) * ((growth - discount) * tau + risk).exp()

    return dk.Benchmark(
        process=dk.Diffusion(drift, diffusion),
        driver=lambda t, x, y, z: -discount * y - aversion / 2 * z.square().sum(-1) / y.clamp(min=1.0),
        terminal=terminal,
        x0=torch.cat([torch.linspace(80, 120, assets), torch.linspace(0.05, 0.12, assets)]),
        horizon=horizon,
        reference=dk.Reference(u=u),
    )


def gompertz_growth(dim=2, horizon=4.0, growth=0.4, volatility=0.6, capacity=1e-3):
    """A colony that spreads and saturates: f = −growth·y·log(y/capacity)."""
    steady = 2 * volatility**2 / growth
    start = 2 + steady

    def u(t, x):
        faded = (-growth * (horizon - t)).exp()
        width = start / faded - steady
        height = -faded * (2 + volatility**2 * dim / (growth * start) * (width / 2).log())
        return capacity * (height - x.square().sum(-1) / width).exp()

    return dk.Benchmark(
        process=dk.Brownian(0.0, volatility),
        driver=lambda t, x, y, z: -growth * y * (y / capacity).clamp(min=1e-12).log(),
        terminal=lambda x: capacity * (-2 - x.square().sum(-1) / 2).exp(),
        x0=torch.linspace(1, -0.5, dim),
        horizon=horizon,
        reference=dk.Reference(u=u),
    )


TUNING = {
    make.__name__: make()
    for make in (funded_basket, regulator, fisher_wave, bang_bang, heston_utility, gompertz_growth)
}

# Whoever chooses the solver's defaults stops reading here.


def risky_exchange(dim=40, horizon=1.5, notional=1e6, rate=0.03):
    """The right to swap one geometric index for another, from a counterparty whose hazard rises in time."""
    volatility, correlation = ramp(0.45, 0.2, dim), 0.25 + 0.75 * banded_correlation(dim, 0.6)
    first = (ramp(1, dim, dim) <= dim / 2).double() * 2 / dim
    legs = torch.stack([first, first.flip(0)], 1)
    covariance = legs.T @ (volatility[:, None] * correlation * volatility) @ legs
    growth = rate - volatility.square() @ legs / 2 + covariance.diagonal() / 2
    variance, indices = covariance.trace() - 2 * covariance[0, 1], Constant(legs)

    def terminal(x):
        levels = ((x / 2500).log() @ indices.like(x)).exp()
        return notional * (levels[:, 0] - levels[:, 1]).relu()

    def u(tau, x):
        long, short = ((x / 2500).log() @ legs + tau[:, None] * growth).unbind(-1)
        charge = (rate + 0.05) * tau + 0.05 * (horizon**2 - (horizon - tau).square())
        return notional * (short - charge).exp() * lognormal_call(long - short, (variance * tau).sqrt())

    return dk.Benchmark(
        process=dk.GeometricBrownian(rate, volatility, correlation=correlation),
        driver=lambda t, x, y, z: -rate * y - (0.05 + 0.1 * t) * y.relu(),
        terminal=terminal,
        x0=torch.linspace(2700, 2300, dim),
        horizon=horizon,
        reference=dk.Reference(u=smoothed(u, terminal, horizon)),
    )


def ambiguous_asian(prices=6, horizon=1.0, rate=1.5, level=40.0, strike=41.0, ambiguity=0.3):
    """An Asian call on mean-reverting prices under the worst drift. The running average has no noise."""
    loading = 6 * torch.eye(prices, dtype=torch.float64) + 3 * scrambled(prices, prices) + 1
    noise, size = Constant(torch.cat([loading, torch.zeros(1, prices)])), loading.mean(0).norm()

    def drift(t, x):
        return torch.cat([rate * (level - x[:, :-1]), x[:, :-1].mean(-1, keepdim=True) / horizon], 1)

    def terminal(x):
        return (x[:, -1] - strike).relu()

    def u(tau, x):
        memory = -(-rate * tau).expm1() / rate
        to_come = (
            level * tau + (x[:, :-1].mean(-1) - level) * memory + ambiguity * size * (tau - memory) / rate
        )
        squares = torch.where(rate * tau < 1e-4, rate**2 * tau**3 / 3, tau - memory - rate * memory**2 / 2)
        mean, spread = x[:, -1] + to_come / horizon - strike, size * squares.sqrt() / (rate * horizon)
        return mean * ndtr(mean / spread) + spread * bell(mean / spread)

    return dk.Benchmark(
        process=dk.Diffusion(drift, lambda t, x: noise.like(x).expand(len(x), -1, -1)),
        driver=lambda t, x, y, z: ambiguity * z.norm(dim=-1),
        terminal=terminal,
        x0=torch.cat([torch.linspace(36, 47, prices), torch.zeros(1)]),
        horizon=horizon,
        reference=dk.Reference(u=smoothed(u, terminal, horizon)),
    )


def burgers_shock(dim=150, horizon=0.02, volatility=0.5, speed=4.0):
    """A viscous shock that moves along a dense direction, and fast: f is y times a projection of z."""
    direction = Constant(ramp(-1, 2, dim) / ramp(-1, 2, dim).norm())

    def shock(tau, x):
        return speed * (1 + (speed / volatility**2 * (x @ direction.like(x) + speed * tau)).tanh())

    return dk.Benchmark(
        process=dk.Brownian(0.0, volatility),
        driver=lambda t, x, y, z: y * (z @ direction.like(z)) / volatility,
        terminal=lambda x: shock(0.0, x),
        x0=torch.full((dim,), -0.01),
        horizon=horizon,
        reference=dk.Reference(u=lambda t, x: shock(horizon - t, x)),
    )


def recursive_utility(dim=25, horizon=10.0, aversion=8.0, impatience=0.1):
    """Epstein–Zin utility, with unit elasticity, of consuming a geometric index. It is negative."""
    drift, volatility, power = ramp(0.01, 0.05, dim), ramp(0.1, 0.3, dim), 1 - aversion
    correlation = banded_correlation(dim, 0.5)
    variance = float(volatility @ correlation @ volatility) / dim**2
    growth = power * float((drift - volatility**2 / 2).mean()) + power**2 * variance / 2

    def u(t, x):
        gain = -growth / impatience * (-impatience * (horizon - t)).expm1()
        return (power * x.log().mean(-1) + gain).exp() / power

    def driver(t, x, y, z):
        return impatience * y * (power * x.log().mean(-1) - (power * y).clamp(min=1e-30).log())

    return dk.Benchmark(
        process=dk.GeometricBrownian(drift, volatility, correlation=correlation),
        driver=driver,
        terminal=lambda x: (power * x.log().mean(-1)).exp() / power,
        x0=torch.linspace(0.8, 1.3, dim),
        horizon=horizon,
        reference=dk.Reference(u=u),
    )


def seasonal_friction(dim=12, sources=16, horizon=1.0):
    """Dense noise that depends on time and state, and kinks in y and z that are crossed. A source fixes u."""
    mixing, wave = Constant(scrambled(dim, sources) / 4), Constant(scrambled(1, dim)[0] / 1.5)

    def drift(t, x):
        return (2 * math.pi * t).sin()[:, None] - x

    def scale(t, x):
        return (1 + t[:, None] / 2) * (0.7 + 0.3 * x.roll(1, -1).tanh())

    def friction(y, z):
        return 0.5 * (y - 1).relu() - 0.15 * z.abs().sum(-1)

    def u(t, x):
        return (x @ wave.like(x) + t).sin() + x.square().mean(-1) + 0.5

    def driver(t, x, y, z):
        k, m, s = wave.like(x), mixing.like(x), scale(t, x)
        phase = x @ k + t
        gradient = phase.cos()[:, None] * k + 2 / dim * x
        curvature = 2 / dim * s.square() @ m.square().sum(-1) - phase.sin() * ((s * k) @ m).square().sum(-1)
        generated = phase.cos() + (drift(t, x) * gradient).sum(-1) + curvature / 2
        return friction(y, z) - friction(u(t, x), (s * gradient) @ m) - generated

    return dk.Benchmark(
        process=dk.Diffusion(drift, lambda t, x: scale(t, x)[..., None] * mixing.like(x)),
        driver=driver,
        terminal=lambda x: u(horizon, x),
        x0=torch.linspace(-0.5, 1, dim),
        horizon=horizon,
        reference=dk.Reference(u=u),
    )


HELD_OUT = {
    make.__name__: make()
    for make in (risky_exchange, ambiguous_asian, burgers_shock, recursive_utility, seasonal_friction)
}
UNSEEN = TUNING | HELD_OUT
