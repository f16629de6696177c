"""The hidden variable's motion, ds = b dt + a dW over a unit horizon, with a spread of about one."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from .chance import Table, between

MOTIONS = Table()


@dataclass(frozen=True, kw_only=True)
class Motion:
    drift: Callable = lambda t, s: torch.zeros_like(s)
    volatility: Callable = lambda t, s: torch.ones_like(s)
    place: Callable = lambda deviations: deviations  # roughly the final law's quantile, by its normal score
    family: str = "diffusion"  # the process that hides it
    constants: tuple[float, ...] = ()  # what that family needs
    start: float = 0.0
    floor: float | None = None  # a level that the motion cannot pass
    log_spread: float = 0.0  # of the price exp(log_spread·s), where payoffs are written in a price
    spacing: float = 0.1
    marks: tuple[tuple[float, float], ...] = ()
    dates: tuple[float, ...] = ()
    steady: bool = True

    @property
    def spread(self):
        return (self.place(1) - self.place(-1)) / 2

    def distance(self, s, place):
        return (s - place) / self.spread

    def moneyness(self, s, strike):
        """The distance as a payoff sees it: in the price, if there is one."""
        if self.log_spread:
            return (self.log_spread * (s - strike)).expm1() / self.log_spread
        return self.distance(s, strike)

    def open_side(self, chance):
        return chance.sign() if self.floor is None else 1

    def beyond(self, deviations):
        """A place that far out from both the start and the final law."""
        outermost = max if deviations > 0 else min
        return outermost(self.place(deviations), self.start + deviations * self.spread / 2)

    def on_the_way(self, chance):
        return self.start + chance.uniform(0.3, 1) * (self.place(chance.uniform(-1.5, 1.5)) - self.start)

    def domain(self, deviations):
        low = min(self.place(-deviations), self.start - deviations * self.spread / 2)
        return low if self.floor is None else self.floor, self.beyond(deviations)


def normal(mean, variance=1.0):
    return lambda deviations: mean + deviations * math.sqrt(variance)


def drifting(drift, family="brownian", carried=0.0, **rest):
    return Motion(
        drift=lambda t, s: torch.full_like(s, drift),
        place=normal(drift),
        family=family,
        constants=(drift, carried),
        **rest,
    )


def reverting(rate, level):
    volatility = math.sqrt(2 * rate / -math.expm1(-2 * rate))
    return Motion(
        drift=lambda t, s: rate * (level - s),
        volatility=lambda t, s: torch.full_like(s, volatility),
        place=normal(level * -math.expm1(-rate)),
    )


@MOTIONS.kind("Brownian", awkward=False)
def brownian(chance):
    return drifting(chance.choice((0.0, chance.uniform(-1, 1))))


@MOTIONS.kind("geometric", awkward=False, avoids=["origin"])
def geometric(chance):
    return drifting(chance.uniform(-0.5, 0.5), "geometric", log_spread=chance.scale(0.03, 0.6))


@MOTIONS.kind("Ornstein-Uhlenbeck", awkward=False)
def ornstein_uhlenbeck(chance):
    return reverting(chance.scale(0.3, 4), chance.uniform(-2, 2))


@MOTIONS.kind("wide geometric", avoids=["origin"])
def wide_geometric(chance):
    log_spread = chance.scale(1, 5)
    return drifting(chance.uniform(-0.2, 0.2) - log_spread / 2, "geometric", log_spread=log_spread)


@MOTIONS.kind("little noise")
def little_noise(chance):
    if chance.happens(0.5):  # whatever the driver marks out travels with the drift
        return drifting(0.0, carried=chance.sign() * chance.scale(30, 3000))
    drift = chance.scale(6, 20)
    return drifting(chance.sign() * drift, spacing=0.7 / drift)


@MOTIONS.kind("fast reversion")
def fast_reversion(chance):
    return reverting(chance.scale(10, 200), chance.uniform(-6, 6))


@MOTIONS.kind("local volatility")
def local_volatility(chance):
    skew, steepness = chance.sign() * chance.uniform(0.3, 0.7), chance.scale(0.7, 4)
    return Motion(
        volatility=lambda t, s: 1 + skew * (steepness * s).tanh(),
        place=lambda deviations: deviations * (1 + skew * math.tanh(steepness * deviations / 2)),
        marks=((0.0, 1 / steepness),),
    )


@MOTIONS.kind("growing volatility", traits=["heavy tails"])
def growing_volatility(chance):
    growth = chance.uniform(0.3, 0.9)
    return Motion(
        volatility=lambda t, s: (1 + (growth * s).square()).sqrt(),
        place=lambda deviations: math.sinh(growth * deviations) / growth,
    )


@MOTIONS.kind("double well")
def double_well(chance):
    depth, volatility, ridge = chance.scale(1, 8), chance.uniform(0.6, 1.4), chance.uniform(-1, 1)

    def place(deviations):
        return ridge + math.tanh(1.5 * deviations) * math.sqrt(1 + abs(deviations) * volatility / depth**0.5)

    return Motion(
        drift=lambda t, s: depth * ((s - ridge) - (s - ridge) ** 3),
        volatility=lambda t, s: torch.full_like(s, volatility),
        place=place,
        spacing=0.03,
    )


@MOTIONS.kind("seasons")
def seasons(chance):
    pace, phase = 2 * math.pi * chance.scale(0.5, 12), chance.uniform(0, 2 * math.pi)
    swing, push = chance.uniform(0.3, 0.9), chance.uniform(-3, 3)
    return Motion(
        drift=lambda t, s: push * (pace * t).cos(),
        volatility=lambda t, s: 1 + swing * (pace * t + phase).sin(),
        place=normal(push * math.sin(pace) / pace, 1 + swing**2 / 2),
        steady=False,
    )


@MOTIONS.kind("regimes")
def regimes(chance):
    dates = sorted(chance.uniform(0.05, 0.95) for _ in range(chance.randint(1, 4)))
    spans = torch.tensor([0, *dates, 1], dtype=torch.float64).diff()
    drifts, volatilities = chance.numbers(-2, 2, len(spans)), chance.numbers(-1, 1, len(spans)).exp()
    volatilities /= (spans @ volatilities.square()).sqrt()

    def regime(t):
        return sum((t >= date).long() for date in dates)

    return Motion(
        drift=lambda t, s: drifts.to(s)[regime(t)],
        volatility=lambda t, s: volatilities.to(s)[regime(t)],
        place=normal(float(spans @ drifts)),
        dates=tuple(dates),
    )


@MOTIONS.kind("burst of noise")
def burst_of_noise(chance):
    (begin, end), variance = chance.window(), chance.scale(0.3, 4)
    return Motion(
        volatility=lambda t, s: 1 + (math.sqrt(1 + variance / (end - begin)) - 1) * between(t, begin, end),
        place=normal(0.0, 1 + variance),
        dates=(begin, end),
    )


@MOTIONS.kind("burst of drift")
def burst_of_drift(chance):
    (begin, end), move = chance.window(), chance.sign() * chance.scale(0.3, 2)
    return Motion(
        drift=lambda t, s: move / (end - begin) * between(t, begin, end),
        place=normal(move),
        dates=(begin, end),
    )


@MOTIONS.kind("volatility jumps in x")
def jumping_volatility(chance):
    edge, ratio = chance.uniform(0.1, 1), chance.scale(1.5, 4) ** chance.sign()
    return Motion(
        volatility=lambda t, s: 1 + (ratio - 1) * between(s, edge, math.inf),
        place=lambda deviations: min(deviations, edge) + ratio * max(deviations - edge, 0),
        marks=((edge, 0.3),),
    )


@MOTIONS.kind("drift jumps in x")
def jumping_drift(chance):
    edge, pull = chance.uniform(-0.8, 0.8), chance.choice((chance.scale(0.5, 4), -chance.uniform(0.5, 1.5)))
    return Motion(
        drift=lambda t, s: -pull * (s - edge).sign(),
        place=lambda deviations: deviations - min(pull, 1) * math.tanh((deviations - edge) / 1.5),
        marks=((edge, 0.3),),
    )


@MOTIONS.kind("absorbed")
def absorbed(chance):
    depth = chance.uniform(0.3, 1.5)
    return Motion(
        volatility=lambda t, s: between(s, -depth, math.inf),
        place=lambda deviations: max(deviations, 0.9 * depth * math.tanh(deviations / depth)),
        floor=-depth,
        marks=((-depth, 0.2),),
    )


def square_root(chance, feller_ratio):
    """The sum of a few CIR processes with one rate and one volatility is another, here with level one."""
    summands, rate, start = chance.choice((1, 1, 2, 5)), chance.scale(0.3, 6), chance.scale(0.3, 2.5)
    volatility, kept = math.sqrt(2 * rate / (feller_ratio * summands)), math.exp(-rate)
    mean, root_spread = 1 + (start - 1) * kept, volatility * math.sqrt((1 - kept) / (4 * rate))

    def place(deviations):
        if deviations > 0:
            return (math.sqrt(mean) + deviations * root_spread) ** 2
        return mean * math.exp(2 * deviations * root_spread / math.sqrt(mean))

    return Motion(
        drift=lambda t, s: rate * (1 - s),
        volatility=lambda t, s: volatility * s.relu().sqrt(),
        place=place,
        family="cir",
        constants=(summands, rate, volatility),
        start=start,
        floor=0.0,
        spacing=min(0.3, root_spread / 3),
        marks=((0.0, 1e-4),),
    )


@MOTIONS.kind("CIR", traits=["heavy tails"], avoids=["origin"])
def cir(chance):
    return square_root(chance, chance.scale(1.05, 5))


@MOTIONS.kind("CIR past Feller", traits=["heavy tails"], avoids=["origin"])
def cir_past_feller(chance):
    return square_root(chance, chance.scale(0.1, 0.95))
