"""Equations on which plain sampling gives a narrow interval around a wrong value, with their true values."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import norm

import deepkac as dk


class Hard(NamedTuple):
    trouble: str
    pde: dk.PDE
    truth: float
    target: float  # the relative half-width that default effort should reach


def posed(terminal, *, process=None, x0=(0.0,), horizon=1.0, **driver):
    x0 = torch.tensor(x0)
    return dk.PDE(process=process or dk.Brownian(), terminal=terminal, x0=x0, horizon=horizon, **driver)


def bachelier(strike):
    return norm.pdf(strike) - strike * norm.sf(strike)


def black(spot, strike, spread):
    moneyness = math.log(spot / strike) / spread
    return spot * norm.cdf(moneyness + spread / 2) - strike * norm.cdf(moneyness - spread / 2)


def coupon_bond(rate=0.02, paid=5.0, day=1 / 365):
    def driver(t, x, y, z):
        return 5 / day * ((paid < t) & (t < paid + day)) - rate * y

    coupon = 5 / day * (math.exp(-rate * paid) - math.exp(-rate * (paid + day))) / rate
    return posed(lambda x: x[:, 0] + 100, driver=driver, horizon=10.0), 100 * math.exp(-10 * rate) + coupon


def far_well():
    def cost(x):
        return x[:, 0].square() / 10 - 40 * (-2 * (x[:, 0] - 7.5).square()).exp()

    ends = torch.linspace(-12, 14, 26_001, dtype=torch.float64)
    mean = torch.trapezoid((-cost(ends[:, None]) - ends.square() / 2).exp(), ends) / math.sqrt(2 * math.pi)
    return posed(cost, driver=lambda t, x, y, z: -z[:, 0].square() / 2), -math.log(mean)


def cir_bond(rate=1.0, level=0.04, volatility=0.6, horizon=5.0):
    root = math.hypot(rate, volatility * 2**0.5)
    divisor = 2 * root + (rate + root) * math.expm1(root * horizon)
    factor = (2 * root * math.exp((rate + root) * horizon / 2) / divisor) ** (
        2 * rate * level / volatility**2
    )
    pde = posed(
        lambda x: torch.ones_like(x[:, 0]),
        driver=lambda t, x, y, z: -y * x[:, 0],
        process=dk.CIR(rate, level, volatility),
        x0=[level],
        horizon=horizon,
    )
    return pde, factor * math.exp(-2 * level * math.expm1(root * horizon) / divisor)


def heston_by_hand(rate=0.5, level=0.04, volatility=1.1, correlation=-0.7):
    """The state is log(S/100) and the variance."""
    rows = torch.tensor([[1, 0], [volatility * correlation, volatility * math.sqrt(1 - correlation**2)]])

    def drift(t, x):
        variance = x[:, 1:].relu()
        return torch.cat([-variance / 2, rate * (level - variance)], 1)

    process = dk.Diffusion(drift, lambda t, x: rows.to(x) * x[:, 1].clamp(min=1e-12).sqrt()[:, None, None])
    return posed(lambda x: 100 * x[:, 0].expm1().relu(), process=process, x0=[0.0, level])


def cheap_regulator(dim=10, noise=0.1, price=0.05):
    """u = a(τ)|x|² + b(τ), where a' = 1 − a²/price from a = 1, and b' = dim·noise²·a."""
    pde = posed(
        lambda x: x.square().sum(-1),
        gradient_driver=lambda t, x, y, slope: x.square().sum(-1) - slope.square().sum(-1) / (4 * price),
        process=dk.Brownian(0.0, noise),
        x0=[1.0] * dim,
    )
    root = math.sqrt(price)
    first, last = np.arctanh(root), np.arctanh(root) + 1 / root
    return pde, dim * (root / np.tanh(last) + noise**2 * price * math.log(np.sinh(last) / np.sinh(first)))


def knocked_out(rate):
    return posed(
        lambda x: (x[:, 0] - 100).relu(),
        driver=lambda t, x, y, z: -y * (0.05 + rate * (x[:, 0] < 90)),
        process=dk.GeometricBrownian(0.05, 0.2),
        x0=[100.0],
    )


def asset(terminal, volatility, spot, horizon):
    return posed(terminal, process=dk.GeometricBrownian(0.0, volatility), x0=[spot], horizon=horizon)


def is_alive(x):
    return (x > -0.5).to(x)


HARD = {
    "coupon": Hard("A coupon paid within one day of ten years", *coupon_bond(), 2.3e-4),
    "cover": Hard(
        "A call, and a million calls struck 4.6 standard deviations out",
        posed(lambda x: x[:, 0].relu() + 1e6 * (x[:, 1] - 4.6).relu(), x0=[0.0, 0.0]),
        bachelier(0) + 1e6 * bachelier(4.6),
        1e-2,
    ),
    "far well": Hard("A control whose best goal is 7.5 standard deviations away", *far_well(), 1e-2),
    "fourth moment": Hard(
        "X⁴ − 1 of a geometric motion",
        asset(lambda x: x[:, 0] ** 4 - 1, 0.5, 1.0, 5.0),
        math.expm1(7.5),
        1e-2,
    ),
    "martingale": Hard("An asset with σ²T = 100", asset(lambda x: x[:, 0], 1.0, 1.0, 100.0), 1.0, 1e-2),
    "far call": Hard(
        "A call struck at 2.5 times the spot",
        asset(lambda x: (x[:, 0] - 250).relu(), 0.2, 100.0, 1.0),
        black(100, 250, 0.2),
        2e-2,
    ),
    "five sigma": Hard(
        "The chance of five standard deviations, in 50 dimensions",
        posed(lambda x: (x.mean(-1) * 50**0.5 > 5).to(x), x0=[0.0] * 50),
        norm.sf(5),
        2e-2,
    ),
    # From a grid in one variable.
    "killing": Hard("A barrier written as a killing rate of 1,000", knocked_out(1000), 8.821, 1e-2),
    "absorbed": Hard(
        "A volatility that drops to zero at a barrier",
        posed(
            lambda x: is_alive(x[:, 0]), process=dk.Diffusion(lambda t, x: 0 * x, lambda t, x: is_alive(x))
        ),
        1 - 2 * norm.sf(0.5),
        2e-2,
    ),
    "far origin": Hard(
        "A call on a float32 coordinate that starts at 10⁷",
        posed(lambda x: (x[:, 0] - 1e7).relu(), x0=[1e7]),
        bachelier(0),
        1e-3,
    ),
    "CIR bond": Hard("A bond whose rate breaks Feller's condition", *cir_bond(), 1e-3),
    # The value is QuantLib's.
    "Heston": Hard("Heston's model past that condition, as a `Diffusion`", heston_by_hand(), 4.5752004, 3e-3),
    "cheap control": Hard("A regulator with little noise and a cheap control", *cheap_regulator(), 5e-3),
}
