"""Payoffs and drivers in the hidden variable, over a unit horizon and with values of about one.

Each is built from a `Chance`, the `Motion` and a sign. Whatever is unbounded takes that sign, and a term in
z² then takes the other, so that exp(curvature·u) has a mean.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy.stats import norm

from .chance import Table, between

PAYOFFS, DRIVERS = Table(), Table()


@dataclass(frozen=True, kw_only=True)
class Term:
    """Adds payoff(s) to g, and to f: source(t, s) − rate(t, s)·y + rest(y, z, |z|) + ½·curvature·|z|²."""

    payoff: Callable | None = None
    source: Callable | None = None
    rate: Callable | None = None
    rest: Callable | None = None  # written with what tensors and arrays have in common
    curvature: float = 0.0
    marks: tuple[tuple[float, float], ...] = ()
    dates: tuple[float, ...] = ()
    steady: bool = True


def bell(distance):
    return (-distance.square() / 2).exp()


def past(s, edge, side):
    return between(side * s, side * edge, math.inf)


def central(chance, motion):
    return motion.place(chance.uniform(-1.2, 1.2))


def edges(motion, *places, width=0.3):
    return tuple((place, width * motion.spread) for place in places)


@PAYOFFS.kind("smooth", awkward=False)
def smooth(chance, motion, sign):
    centre, width = central(chance, motion), chance.scale(0.6, 2)
    shape = chance.choice((bell, torch.sigmoid, lambda d: 1 / (1 + d.square())))
    return Term(payoff=lambda s: sign * shape(motion.distance(s, centre) / width))


@PAYOFFS.kind("convex", awkward=False, traits=["unbounded"])
def convex(chance, motion, sign):
    centre = central(chance, motion)
    shape = chance.choice((torch.square, lambda d: d.square().log1p(), lambda d: (1 + d.square()).sqrt()))
    return Term(payoff=lambda s: sign * shape(motion.distance(s, centre)))


@PAYOFFS.kind("kink", awkward=False, traits=["unbounded"])
def kink(chance, motion, sign):
    strike = central(chance, motion)
    shape = chance.choice((torch.relu, torch.relu, torch.abs, lambda d: (-d).relu()))
    return Term(payoff=lambda s: sign * shape(motion.moneyness(s, strike)), marks=edges(motion, strike))


@PAYOFFS.kind("jump")
def jump(chance, motion, sign):
    edge, side = central(chance, motion), chance.sign()
    return Term(payoff=lambda s: sign * past(s, edge, side), marks=edges(motion, edge))


@PAYOFFS.kind("knock-out")
def knock_out(chance, motion, sign):
    strike = central(chance, motion)
    barrier = strike + chance.uniform(0.5, 2) * motion.spread
    return Term(
        payoff=lambda s: sign * motion.distance(s, strike) * between(s, strike, barrier),
        marks=edges(motion, strike, barrier),
    )


@PAYOFFS.kind("staircase")
def staircase(chance, motion, sign):
    places = [motion.place(chance.uniform(-2, 2)) for _ in range(chance.randint(3, 6))]
    return Term(
        payoff=lambda s: sign * sum(past(s, edge, 1) for edge in places) / 3, marks=edges(motion, *places)
    )


@PAYOFFS.kind("spike", traits=["tall"])
def spike(chance, motion, sign):
    centre, width = motion.place(chance.uniform(-2, 2)), chance.scale(0.002, 0.1)
    height = sign * chance.uniform(0.3, 2) / width
    if chance.happens(0.5):
        return Term(
            payoff=lambda s: height * bell(motion.distance(s, centre) / width),
            marks=edges(motion, centre, width=width),
        )
    end = centre + width * motion.spread
    return Term(
        payoff=lambda s: height * between(s, centre, end), marks=edges(motion, centre, end, width=width)
    )


def cliff(chance, motion, deviations, height):
    side = motion.open_side(chance)
    edge = motion.beyond(side * deviations)
    if chance.happens(0.5):
        return Term(payoff=lambda s: height * past(s, edge, side), marks=edges(motion, edge))
    return Term(
        payoff=lambda s: height * deviations * (side * motion.distance(s, edge)).relu(),
        marks=edges(motion, edge),
    )


@PAYOFFS.kind("rare and large", traits=["tall", "unbounded", "extra"])
def rare_and_large(chance, motion, sign):
    deviations = chance.uniform(3.3, 6)
    return cliff(chance, motion, deviations, sign * chance.scale(0.1, 2) / float(norm.sf(deviations)))


@PAYOFFS.kind("rare and all", traits=["unbounded", "alone"], avoids=["source"])
def rare_and_all(chance, motion, sign):
    return cliff(chance, motion, chance.uniform(3.3, 6), sign)


@PAYOFFS.kind("power", traits=["tall", "unbounded"])
def power(chance, motion, sign):
    centre = central(chance, motion)
    if motion.log_spread:
        exponent = min(chance.randint(2, 6), 5.5 / motion.log_spread)
        return Term(payoff=lambda s: sign * (exponent * motion.log_spread * (s - centre)).exp())
    exponent = chance.choice((4, 6, 8))
    return Term(payoff=lambda s: sign * (motion.distance(s, centre) / 2) ** exponent)


@PAYOFFS.kind("exponential", traits=["tall", "unbounded"], avoids=["heavy tails"])
def exponential(chance, motion, sign):
    growth, centre = motion.open_side(chance) * chance.uniform(1.5, 4.5), motion.place(0)
    return Term(payoff=lambda s: sign * (growth * motion.distance(s, centre) - growth**2 / 2).exp())


@PAYOFFS.kind("oscillation", avoids=["heavy tails"])
def oscillation(chance, motion, sign):
    pace, centre = chance.scale(3, 20), central(chance, motion)
    return Term(payoff=lambda s: sign * (1 + (pace * motion.distance(s, centre)).cos()))


@PAYOFFS.kind("distant goal", traits=["z", "z²", "extra"], avoids=["z²", "tall", "reaction"])
def distant_goal(chance, motion, sign):
    deviations, width, curvature = chance.uniform(4, 8), chance.uniform(0.3, 1), chance.scale(0.5, 5)
    goal = motion.beyond(motion.open_side(chance) * deviations)
    reward = chance.uniform(1.05, 1.6) * deviations**2 / (2 * curvature)
    return Term(
        payoff=lambda s: -sign * reward * bell(motion.distance(s, goal) / width),
        curvature=-sign * curvature,
        marks=edges(motion, goal, width=width / 4),
    )


@DRIVERS.kind("discount", awkward=False)
def discount(chance, motion, sign):
    rate = chance.choice((1, 1, 1, -1)) * chance.scale(0.02, 1.5)
    return Term(rate=lambda t, s: rate)


@DRIVERS.kind("short rate", awkward=False)
def short_rate(chance, motion, sign):
    slope, zero = chance.scale(0.03, 0.5), motion.domain(2)[0]
    return Term(rate=lambda t, s: slope * motion.distance(s, zero).abs(), marks=edges(motion, zero, width=1))


@DRIVERS.kind("running cost", awkward=False, traits=["source", "unbounded"])
def running_cost(chance, motion, sign):
    weight, centre = sign * chance.scale(0.1, 1), motion.on_the_way(chance)
    return Term(source=lambda t, s: weight * motion.distance(s, centre).square())


@DRIVERS.kind("linear in z", awkward=False, traits=["z"], avoids=["heavy tails"])
def linear_in_z(chance, motion, sign):
    tilt = chance.uniform(-1, 1)
    return Term(rest=lambda y, z, length: tilt * z)


@DRIVERS.kind("killing")
def killing(chance, motion, sign):
    side, rate = motion.open_side(chance), chance.scale(20, 5000)
    edge = motion.beyond(side * chance.uniform(0.4, 2))
    return Term(rate=lambda t, s: rate * past(s, edge, side), marks=edges(motion, edge, width=rate**-0.5))


@DRIVERS.kind("strong discount", traits=["source"])
def strong_discount(chance, motion, sign):
    rate, centre = chance.scale(10, 1000), motion.on_the_way(chance)
    return Term(
        rate=lambda t, s: rate,
        source=lambda t, s: sign * rate * motion.distance(s, centre).sigmoid(),
        marks=edges(motion, motion.start, width=rate**-0.5),
    )


@DRIVERS.kind("brief payment", traits=["source"])
def brief_payment(chance, motion, sign):
    windows = [chance.window() for _ in range(chance.choice((1, 1, 2, 4)))]
    amount, trigger = sign * chance.scale(0.05, 1), motion.on_the_way(chance)
    shape = chance.choice((torch.ones_like, torch.sigmoid, lambda d: past(d, 0, 1)))

    def source(t, s):
        flow = sum(between(t, begin, end) / (end - begin) for begin, end in windows)
        return amount * flow * shape(motion.distance(s, trigger))

    return Term(source=source, dates=sum(windows, ()), marks=edges(motion, trigger, width=0.05))


@DRIVERS.kind("brief killing")
def brief_killing(chance, motion, sign):
    (begin, end), dose, side = chance.window(), chance.scale(0.2, 5), chance.sign()
    edge = motion.on_the_way(chance)
    return Term(
        rate=lambda t, s: dose / (end - begin) * between(t, begin, end) * past(s, edge, side),
        dates=(begin, end),
        marks=edges(motion, edge, width=math.sqrt(end - begin)),
    )


@DRIVERS.kind("fast source", traits=["source"])
def fast_source(chance, motion, sign):
    pace, height = 2 * math.pi * chance.choice((4, 8, 12, 16, 32, 52, 64)), sign * chance.scale(0.3, 3)
    return Term(source=lambda t, s: height * (1 + (pace * t).cos()), steady=False)


@DRIVERS.kind("thin strip", traits=["source"])
def thin_strip(chance, motion, sign):
    begin, width, dose = motion.on_the_way(chance), chance.scale(0.002, 0.1), chance.scale(0.3, 3)
    end = begin + width * motion.spread
    marks = edges(motion, begin, end, width=0.1)
    if chance.happens(0.3):
        return Term(rate=lambda t, s: dose / width * between(s, begin, end), marks=marks)
    return Term(source=lambda t, s: sign * dose / width * between(s, begin, end), marks=marks)


@DRIVERS.kind("far source", traits=["source", "tall"])
def far_source(chance, motion, sign):
    side, deviations = motion.open_side(chance), chance.uniform(3, 5.5)
    edge = motion.beyond(side * deviations)
    height = sign * chance.scale(0.1, 2) * deviations**2 / 2 / float(norm.sf(deviations))
    return Term(source=lambda t, s: height * past(s, edge, side), marks=edges(motion, edge))


@DRIVERS.kind("abs z", traits=["z"])
def absolute_z(chance, motion, sign):
    weight = chance.sign() * chance.scale(0.2, 2.5)
    if chance.happens(0.25):
        return Term(rest=lambda y, z, length: weight * z.clip(min=0))
    return Term(rest=lambda y, z, length: weight * length)


@DRIVERS.kind("weak z²", traits=["z", "z²"], avoids=["z²", "tall"])
def weak_square(chance, motion, sign):
    return Term(curvature=-sign * chance.scale(0.1, 2))


@DRIVERS.kind("strong z²", traits=["z", "z²"], avoids=["z²", "tall"])
def strong_square(chance, motion, sign):
    return Term(curvature=-sign * chance.scale(3, 40))


@DRIVERS.kind("cheap control", traits=["z", "z²", "source", "unbounded"], avoids=["z²", "tall"])
def cheap_control(chance, motion, sign):
    deviations = chance.uniform(3, 8)
    target = motion.beyond(motion.open_side(chance) * deviations)
    return Term(
        source=lambda t, s: sign * (motion.distance(s, target) / deviations).square(),
        curvature=-sign * chance.scale(20, 300),
    )


@DRIVERS.kind("logistic", traits=["reaction", "positive"], avoids=["tall"])
def logistic(chance, motion, sign):
    rate = chance.scale(0.5, 10)
    return Term(rest=lambda y, z, length: rate * y * (1 - y))


@DRIVERS.kind("Allen-Cahn", traits=["reaction"], avoids=["tall"])
def allen_cahn(chance, motion, sign):
    rate, ridge = chance.scale(0.5, 8), chance.choice((0.0, sign * chance.uniform(0.2, 0.7)))
    return Term(rest=lambda y, z, length: rate * (y - ridge) * (1 - (y - ridge) * (y - ridge)))


@DRIVERS.kind("kink in y", traits=["source"])
def kink_in_y(chance, motion, sign):
    level = sign * chance.uniform(0.1, 0.8)
    if chance.happens(0.5):  # a penalty that holds u above the level, as for early exercise
        penalty = chance.scale(2, 200)
        return Term(rest=lambda y, z, length: penalty * (level - y).clip(min=0))
    spread = chance.scale(0.2, 3)
    return Term(rest=lambda y, z, length: -spread * (y - level).clip(min=0))
