"""Equations on which a plain method is confidently wrong. The benchmarks solve them at default effort."""

import math
from dataclasses import replace

import awkward
import pytest
import torch
from bench_awkward import half_widths_off
from hard_equations import HARD, bachelier, posed
from scipy.stats import chi2, ncx2, norm
from unseen_equations import UNSEEN

import deepkac as dk
from deepkac.pde.catalogue import hjb
from deepkac.pde.correction.budget import error_bar
from deepkac.pde.correction.interval import Correction
from deepkac.pde.effort import EFFORTS
from deepkac.pde.equation import Equation
from deepkac.pde.given import GivenFunction
from deepkac.pde.pilot.comparison import unstable_bounds
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.transforms.logarithm import Exponential, LogEquation

BARELY = dk.FixedPoint(steps=2, paths=64)  # where the correction does not need the network


@pytest.fixture(autouse=True)
def no_extra_paths(monkeypatch):
    monkeypatch.setitem(EFFORTS, "quick", EFFORTS["quick"]._replace(most_points=0))


def assert_true(pde, truth, width, solver=BARELY):
    """Within two half-widths, which is at least 3.9 standard errors."""
    value = dk.solve(pde, solver=solver, effort="quick").value
    assert abs(value.mean - truth) <= 2 * value.half_width <= 2 * width * abs(truth)


@pytest.mark.parametrize(
    ("name", "width"),
    {
        "coupon": 1e-3,
        "cover": 3e-2,
        "far well": 1e-2,
        "fourth moment": 3e-2,
        "martingale": 3e-2,
        "far call": 4e-2,
        "five sigma": 4e-2,
        "killing": 8e-2,
        "absorbed": 6e-2,
        "far origin": 1e-2,
        "CIR bond": 1e-2,
        "Heston": 0.15,
    }.items(),
)
def test_the_value_is_true_even_with_a_poor_network(name, width):
    assert_true(HARD[name].pde, HARD[name].truth, width)


def test_a_cheap_control_with_little_noise():
    case = HARD["cheap control"]
    assert_true(case.pde, case.truth, case.target, dk.FixedPoint())


def spike(x):
    return x[:, 0] + 1e3 * ((x[:, 1] - 0.7).abs() < 5e-4)


def burst(t, x):
    return (1 + 99 * ((t > 0.3) & (t < 0.3001)).to(x))[:, None].expand_as(x)


OTHERS = {
    "any of many coordinates": (
        posed(lambda x: (x.amax(-1) > 5).to(x), x0=[0.0] * 40),
        -math.expm1(40 * math.log(norm.cdf(5))),
        0.2,
    ),
    "outside a sphere": (
        posed(lambda x: (x.square().sum(-1) > 80).to(x), x0=[0.0] * 20),
        chi2.sf(80, 20),
        0.3,
    ),
    "three coordinates far out at once": (
        posed(lambda x: x.square().mean(-1) + (x[:, :3] > 3).all(-1) / norm.sf(3) ** 3, x0=[0.0] * 8),
        2.0,
        0.2,
    ),
    "an island": (
        posed(lambda x: 1.0 * ((x - 2).square().sum(-1) < 0.25), x0=[0.0] * 4),
        ncx2.cdf(0.25, 4, 16),
        0.2,
    ),
    "a brief payment on far paths only": (
        posed(
            lambda x: 0 * x[:, 0], driver=lambda t, x, y, z: 1e3 * (((t - 0.8).abs() < 5e-4) & (x[:, 0] < -4))
        ),
        norm.sf(4 / 0.8**0.5),
        0.1,
    ),
    "a thin spike": (posed(spike, x0=[0.0, 0.0]), norm.pdf(0.7), 0.3),
    "a far source": (
        posed(lambda x: 0 * x[:, 0], driver=lambda t, x, y, z: (x[:, 0] > 4).to(y)),
        17 * norm.sf(4) - 4 * norm.pdf(4),
        0.2,
    ),
    "a burst of volatility": (
        posed(lambda x: x[:, 0].relu(), process=dk.Diffusion(lambda t, x: 0 * x, burst)),
        math.sqrt(1.9999) * bachelier(0),
        5e-2,
    ),
    "a far loss under a positive payoff": (
        posed(lambda x: (2 * x[:, 0]).exp() - 1e7 * (x[:, 1] > 5), x0=[0.0, 0.0]),
        math.exp(2) - 1e7 * norm.sf(5),
        0.1,
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_others_of_the_same_kinds(name):
    assert_true(*OTHERS[name])


def test_a_far_goal_that_the_network_missed_is_never_left_out():
    """With a discount no transform is exact, so the choice is a wide interval or none."""
    pde = HARD["far well"].pde
    pde = replace(pde, driver=lambda t, x, y, z: -z[:, 0].square() / 2 - y / 1000)
    try:
        interval = dk.solve(pde, solver=BARELY, effort="quick").value.interval
    except dk.NumericalError as error:
        interval, message = (-math.inf, math.inf), str(error)
    assert interval[0] < -3.9
    assert interval[0] > -math.inf or "blow" not in message


def test_a_clamp_that_only_far_paths_meet_leaves_a_payoff_smooth_and_is_allowed_for():
    pde = UNSEEN["heston_utility"]
    solution = dk.solve(pde, solver=BARELY, effort="quick")
    assert not solution.traits.rough
    assert solution.diagnostics["sampling"] > run_pilot(Equation(pde), 0).findings.far_kinks > 0


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_a_smooth_bend_is_no_corner(dim, seed):
    assert not run_pilot(Equation(hjb(dim=dim)), seed).rough


def test_a_function_that_missed_a_rare_payoff_says_so():
    assert dk.solve(HARD["far call"].pde, solver=BARELY, effort="quick").accuracy.u > 0.5


def test_a_slope_that_nothing_shows_is_refused():
    def along_one_line(t, x):
        return x.new_ones(len(x), 2, 1)

    pde = posed(
        lambda x: (x[:, 0] > 0).to(x), process=dk.Diffusion(lambda t, x: 0 * x, along_one_line), x0=[0.0, 0.0]
    )
    solution = dk.solve(pde, solver=BARELY, effort="quick")
    assert solution.z(0, pde.x0).isfinite().all()
    with pytest.raises(dk.ExtrapolationError, match="region"):
        solution.grad(0, pde.x0)


def test_a_source_beside_a_heavy_tail_is_not_lost_in_logs(monkeypatch):
    def payment(t, x, y, z):
        return 20 * ((t > 0.8) & (t < 0.81)).to(t)

    def without_it(t, x):
        return 4.4 * x[:, 0] - 4.4**2 * t / 2

    monkeypatch.setattr(Correction, "_may_halve", lambda *_: False)
    equation = Equation(posed(lambda x: without_it(1.0, x).exp(), driver=payment))
    logs = LogEquation(equation, 1.0)
    answer = Exponential(equation, GivenFunction(logs, u=without_it), sign=1.0)
    value = error_bar(answer, run_pilot(logs, 0), 0.0, equation.x0, effort="quick", seed=0).value
    assert abs(value.mean - 1.2) < 2 * value.half_width < 1


def test_a_payoff_past_float32_on_far_rays_sets_no_bound():
    equation = Equation(posed(lambda x: x[:, 0], driver=lambda t, x, y, z: y.relu()))
    assert unstable_bounds(equation, torch.zeros(2), torch.zeros(2, 1), (-1e39, 1e39)) == (
        -math.inf,
        math.inf,
    )


def test_a_value_that_overflow_would_hide_is_refused():
    with pytest.raises(dk.NumericalError, match="overflows"):
        dk.solve(posed(lambda x: (10 * x[:, 0]).exp() - 1), effort="quick")


@pytest.mark.parametrize("name", ["coupon", "killing", "far well"])
def test_multilevel_picard_refuses_what_it_cannot_follow(name):
    with pytest.raises(dk.NumericalError, match="fixed_point"):
        dk.solve(HARD[name].pde, solver="multilevel_picard", effort="quick")


def test_a_published_solver_gets_the_same_search():
    solver = dk.DeepBSDE(steps=5, dates=4)
    assert_true(HARD["cover"].pde, HARD["cover"].truth, 5e-2, solver)
    assert_true(HARD["coupon"].pde, HARD["coupon"].truth, 1e-2, solver)


@pytest.mark.parametrize("seed", [1, 3, 12, 14, 18, 24, 28, 30, 40, 44, 58, 60])
def test_a_dozen_awkward_equations(seed):
    case = awkward.draw(seed)
    value = dk.solve(case.pde, solver=dk.FixedPoint(steps=6), effort="quick", seed=seed).value
    assert half_widths_off(value, case.reference) < 2
    assert value.half_width < 0.05 * abs(case.reference.value)
