"""Which ingredients a seed mixes. No choice here looks at a solver's answer."""

import itertools
from dataclasses import replace

import torch

from .chance import Chance, Table
from .equation import Equation
from .hiding import Units, hide
from .motions import MOTIONS
from .terms import DRIVERS, PAYOFFS

UNITS = Table()
DIMENSIONS = (1, 1, 2, 3, 5, 10, 10, 20, 30, 50)
ATTEMPTS_AT_A_MIX = 4  # with other numbers, so that hard mixes are not simply replaced by easy ones


@UNITS.kind("value scale")
def value_scale(chance, units):
    return replace(units, value=chance.choice((chance.scale(1e-6, 1e-3), chance.scale(1e4, 1e8))))


@UNITS.kind("offset", avoids=["alone"])
def offset(chance, units):
    return replace(units, offset=chance.sign() * chance.scale(10, 1e4))


@UNITS.kind("x scale")
def x_scale(chance, units):
    return replace(units, length=chance.scale(1e2, 1e5) ** chance.sign())


@UNITS.kind("far origin", traits=["origin"])
def far_origin(chance, units):
    return replace(units, origin=chance.sign() * chance.scale(1e2, 1e7))


@UNITS.kind("horizon")
def horizon(chance, units):
    return replace(units, horizon=chance.choice((chance.scale(0.01, 0.05), chance.scale(10, 50))))


def mix(seed, attempt):
    """The equation of one attempt at a seed, and the names of its ingredients."""
    motion_kind, term_kinds, unit_kinds = _kinds(Chance(f"kinds {seed} {attempt // ATTEMPTS_AT_A_MIX}"))
    chance, kinds = Chance(f"numbers {seed} {attempt}"), [motion_kind, *term_kinds, *unit_kinds]
    motion = motion_kind.build(chance)
    terms = _terms(chance, motion, term_kinds)

    units = Units(
        horizon=chance.choice((1.0, chance.scale(0.2, 5))),
        length=chance.choice((1.0, chance.scale(0.1, 10))),
        value=chance.choice((1.0, chance.scale(0.1, 100))),
        dtype=torch.float64 if chance.happens(0.15) else torch.float32,
    )
    for kind in unit_kinds:
        units = kind.build(chance, units)
    in_gradient = any("z" in kind.traits for kind in term_kinds) and chance.happens(0.35)
    hiding = hide(chance, motion, chance.choice(DIMENSIONS), units)
    names = [kind.name for kind in kinds]
    names += ["gradient_driver"] * in_gradient + ["float64"] * (units.dtype == torch.float64)
    return Equation(motion=motion, terms=terms, hiding=hiding, units=units, in_gradient=in_gradient), names


def _kinds(chance):
    count = chance.choices((1, 2, 3), weights=(40, 45, 15))[0]
    while True:
        tables = chance.choices((MOTIONS, PAYOFFS, DRIVERS, UNITS), weights=(25, 28, 35, 12), k=count)
        motions, payoffs, drivers, units = (
            chance.sample(table.those(awkward=True), sum(each is table for each in tables))
            for table in (MOTIONS, PAYOFFS, DRIVERS, UNITS)
        )
        motions = motions or chance.choices(MOTIONS.those(awkward=False), weights=(5, 3, 2))
        alone = any("alone" in kind.traits for kind in payoffs)
        if all("extra" in kind.traits for kind in payoffs) or (not alone and chance.happens(0.3)):
            payoffs.insert(0, chance.choice(PAYOFFS.those(awkward=False)))
        if chance.happens(0.35):
            drivers.append(chance.choice(DRIVERS.those(awkward=False)))
        pairs = itertools.permutations([*motions, *payoffs, *drivers, *units], 2)
        clash = any(one.avoids & other.traits for one, other in pairs)
        if len(motions) == 1 and not clash and not (alone and len(payoffs) > 1):
            return motions[0], payoffs + drivers, units


def _terms(chance, motion, kinds):
    """Signs are free, except where they could make the solution blow up."""
    traits = set().union(*(kind.traits for kind in kinds))
    sign = 1 if "positive" in traits or chance.happens(0.7) else -1

    def is_tied(kind):
        return "positive" in traits or ({"z²", "unbounded"} <= traits and kind.traits & {"z²", "unbounded"})

    return tuple(
        kind.build(chance, motion, sign if is_tied(kind) or chance.happens(0.7) else -sign) for kind in kinds
    )
