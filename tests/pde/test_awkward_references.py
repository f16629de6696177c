"""The generator of awkward equations: its grid against closed forms, and its hiding against Itô's formula."""

import math
import pickle

import awkward
import bench_awkward
import numpy as np
import pytest
import torch
from awkward.chance import Chance
from awkward.equation import Equation
from awkward.grid import Line, Reference, UnsettledError, solve
from awkward.hiding import Units, hide
from awkward.motions import MOTIONS
from awkward.terms import Term
from scipy.integrate import quad
from scipy.special import i0e, i1e
from scipy.stats import norm

import deepkac as dk
from deepkac.pde.solve import check

BRIEF = 1 / 20_000


def during_burst(t):
    return (0.4 < t < 0.4 + BRIEF) / BRIEF


def excess(level):
    return norm.pdf(level) - level * norm.sf(level)


def goal(s):
    return 0.1 * s**2 - 40 * np.exp(-2 * (s - 7.5) ** 2)


def square_root_bond(rate=5.0, level=0.2, volatility=3.0):
    """Far past Feller's condition, and started at its level."""
    root = math.sqrt(rate**2 + 2 * volatility**2)
    divisor = (root + rate) * math.expm1(root) + 2 * root
    factor = (2 * root * math.exp((root + rate) / 2) / divisor) ** (2 * rate * level / volatility**2)
    line = Line(
        terminal=np.ones_like,
        drift=lambda t, s: rate * (level - s),
        volatility=lambda t, s: volatility * np.sqrt(s),
        rate=lambda t, s: s,
        start=level,
        domain=(0, 40),
        wider_domain=(0, 60),
        marks=((0, 1e-4),),
    )
    return line, factor * math.exp(-2 * math.expm1(root) / divisor * level)


def travelling_front(s):
    """Ablowitz and Zeppetella's wave for ½u″ + 3u(1 − u), which moves at speed 5/2."""
    return (1 + np.exp(s)) ** -2


AT_ZERO = ((0.0, 0.3),)
CLOSED_FORMS = {
    "five deviations": (Line(terminal=lambda s: 1.0 * (s > 5), marks=((5, 0.3),)), norm.sf(5)),
    "growth": (Line(terminal=lambda s: np.exp(4 * s)), math.exp(8)),
    "bursts": (
        Line(
            terminal=lambda s: (s - 0.3).clip(min=0),
            drift=lambda t, s: during_burst(t),
            volatility=lambda t, s: math.sqrt(1 + 3 * during_burst(t)),
            source=lambda t, s: 0.5 * during_burst(t),
            marks=((0.3, 0.3),),
            dates=(0.4, 0.4 + BRIEF),
        ),
        0.5 + 2 * excess(-0.35),
    ),
    "seasons": (
        Line(terminal=np.square, volatility=lambda t, s: 1 + math.sin(2 * math.pi * t) / 2, steady=False),
        1.125,
    ),
    "killing, by the arcsine law": (
        Line(terminal=np.ones_like, rate=lambda t, s: 5000 * (s > 0), marks=((0, 0.01),)),
        i0e(2500),
    ),
    "killing, with a source": (
        Line(terminal=np.zeros_like, rate=lambda t, s: 8 * (s > 0), source=lambda t, s: 1.0, marks=AT_ZERO),
        i0e(4) + i1e(4),
    ),
    "volatility that jumps": (
        Line(terminal=lambda s: 1.0 * (s > 0), volatility=lambda t, s: 1 + (s > 0), marks=AT_ZERO),
        1 / 3,
    ),
    "absorbed": (
        Line(
            terminal=lambda s: 1.0 * (s > -0.5),
            volatility=lambda t, s: 1.0 * (s > -0.5),
            domain=(-0.5, 14),
            wider_domain=(-0.5, 18),
        ),
        2 * norm.cdf(0.5) - 1,
    ),
    "square root": square_root_bond(),
    "absolute z": (
        Line(terminal=lambda s: 1.0 * (s > 1), rest=lambda y, z: 2 * abs(z), marks=((1, 0.3),)),
        norm.cdf(1),
    ),
    "logistic": (
        Line(terminal=travelling_front, rest=lambda y, z: 3 * y * (1 - y)),
        travelling_front(-2.5),
    ),
    "strong z² at a jump": (
        Line(terminal=lambda s: 1.0 * (s > 2), curvature=40, marks=((2, 0.3),)),
        math.log1p(norm.sf(2) * math.expm1(40)) / 40,
    ),
    "distant goal": (
        Line(terminal=goal, curvature=-1, marks=((7.5, 0.1),)),
        -math.log(quad(lambda s: norm.pdf(s) * math.exp(-goal(s)), -10, 12, points=[0, 7.5])[0]),
    ),
}


@pytest.mark.parametrize(("line", "exact"), CLOSED_FORMS.values(), ids=CLOSED_FORMS)
def test_the_grid_is_within_its_own_error_of_a_closed_form(line, exact):
    value, error = solve(line)
    assert abs(value - exact) <= error <= 1e-3 * abs(exact)


@pytest.mark.parametrize(
    "line",
    [
        Line(terminal=lambda s: np.exp(0.6 * s**2)),
        Line(terminal=lambda s: np.full_like(s, 2.0), rest=lambda y, z: y * y),
    ],
    ids=["no mean", "blow-up"],
)
def test_the_grid_gives_no_value_where_there_is_none(line):
    with pytest.raises(UnsettledError):
        solve(line)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", MOTIONS, ids=lambda kind: kind.name)
def test_a_function_of_the_hidden_variable_meets_the_same_equation_in_both_forms(kind, seed):
    chance = Chance(f"{kind.name} {seed}")
    units = Units(horizon=3.0, length=0.2, origin=5.0, value=7.0, offset=2.0, dtype=torch.float64)
    motion = kind.build(chance)
    term = Term(
        payoff=torch.sin,
        source=lambda t, s: t * s,
        rate=lambda t, s: s * s,
        rest=lambda y, z, length: y * y + 0.3 * z - 0.7 * length,
        curvature=1.3,
    )
    hiding = hide(chance, motion, 6, units)
    equation = Equation(motion=motion, terms=(term,), hiding=hiding, units=units, in_gradient=seed == 0)
    pde, line = equation.pde(), equation.line()
    when = sum(motion.dates[:2]) / 2 or 0.6
    t, x = torch.tensor([when * pde.horizon], dtype=torch.float64), pde.x0 * chance.numbers(0.97, 1.03, 6)
    assert float(hiding.variable(0.0, pde.x0[None])) == pytest.approx(line.start, abs=1e-12)

    def u(t, x):
        return (units.value * (units.offset + hiding.variable(t, x[None]).sin()))[0]

    assert float(pde.terminal(x[None])) == pytest.approx(float(u(pde.horizon, x)))
    process = pde.process.started_at(pde.x0)
    sigma = process.dispersion(t, x[None]).times(torch.eye(process.noise_dim, dtype=x.dtype)).T
    by_time, gradient = torch.autograd.functional.jacobian(u, (t, x))
    hessian = torch.autograd.functional.hessian(lambda x: u(t, x), x)
    driver, slope = (pde.driver, gradient @ sigma) if pde.driver else (pde.gradient_driver, gradient)
    in_many = by_time + process.mu(t, x[None]) @ gradient + (sigma.T @ hessian @ sigma).trace() / 2
    in_many += driver(t, x[None], u(t, x)[None], slope[None])

    s = hiding.variable(t, x[None]).numpy()
    y, volatility = line.terminal(s), line.volatility(when, s)
    z = volatility * np.cos(s)
    in_one = line.drift(when, s) * np.cos(s) - volatility**2 * y / 2 + line.curvature * z**2 / 2
    in_one += line.source(when, s) - line.rate(when, s) * y + line.rest(y, z)
    assert float(in_many) * pde.horizon / units.value == pytest.approx(in_one[0], rel=1e-7)


def test_every_mix_keeps_the_contract():
    for seed in range(60):
        check(awkward.mix(seed, 0)[0].pde())


def test_a_case_is_rebuilt_from_its_seed(tmp_path):
    case = awkward.draw(3, tmp_path)
    x = case.pde.x0[None] * 1.1
    for again in (awkward.draw(3, tmp_path), pickle.loads(pickle.dumps(case))):
        assert (again.description, again.reference) == (case.description, case.reference)
        assert again.pde.terminal(x) == case.pde.terminal(x)


@pytest.mark.parametrize(
    ("interval", "miss"),
    [((9.0, 10.2), 0), ((7.0, 9.0), 1.5), ((8.0, 8.0), math.inf), ((math.nan,) * 2, math.inf)],
)
def test_a_miss_is_counted_from_the_nearest_value_that_the_reference_allows(interval, miss):
    value = dk.Estimate(sum(interval) / 2, 0.0, interval)
    assert bench_awkward.half_widths_off(value, Reference(10.0, 0.5)) == miss
