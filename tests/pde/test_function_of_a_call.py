"""A call whose rate is a constant coordinate: its slope in that rate, and its use in other equations."""

import math

import pytest
import torch
from torch.special import ndtr, ndtri

import deepkac as dk
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.sway import sway_of


def pricing(payoff, horizon, **changes):
    parts = {
        "process": dk.GeometricBrownian(0.0, [0.2, 0.0]),
        "driver": lambda t, x, y, z: x[:, 1] * (z[:, 0] / 0.2 - y),
        "x0": [100.0, 0.05],
    }
    return dk.PDE(terminal=payoff, horizon=horizon, **parts | changes)


def black_scholes(spot, tau):
    upper = ((spot / 100).log() + 0.07 * tau) / (0.2 * tau**0.5)
    return spot * ndtr(upper) - 100 * math.exp(-0.05 * tau) * ndtr(upper - 0.2 * tau**0.5)


@pytest.fixture(scope="module")
def call():
    return dk.solve(pricing(lambda x: (x[:, 0] - 100).relu(), 1.0), effort="quick")


def test_the_gradient_holds_along_a_coordinate_without_noise(call):
    assert call.grad(0.0, [100.0, 0.05]).tolist() == pytest.approx([0.63683, 53.2325], rel=0.06)


@pytest.mark.parametrize(("start", "least", "most"), [(0.0, 0.0, 10.0), (0.9, 0.45, 1.0)])
def test_such_a_coordinate_is_spread_only_within_its_domain(start, least, most):
    def payoff(x):
        return x[:, 0] * (1 - x[:, 1]).sqrt() + x[:, 1].sqrt()

    pde = dk.PDE(process=dk.Brownian(0.0, [1.0, 0.0]), terminal=payoff, x0=[0.0, start], horizon=1.0)
    low, high = sway_of(Equation(pde), 1, 0)[:, 1] + start
    assert least <= low <= start < high <= most


def test_a_call_on_the_call_has_a_true_interval(call):
    value = dk.solve(pricing(lambda x: (call.u(0.5, x) - 5).relu(), 0.5), effort="quick").value
    normals = ndtri((torch.arange(10**5, dtype=torch.float64) + 0.5) / 10**5)
    spots = 100 * (0.015 + 0.2 * 0.5**0.5 * normals).exp()
    truth = math.exp(-0.025) * float((black_scholes(spots, 0.5) - 5).relu().mean())
    assert abs(value.mean - truth) < 2 * value.half_width < 0.06 * truth


@pytest.mark.parametrize("part", ["terminal", "driver"])
def test_paths_that_leave_the_inner_solution_are_refused_with_the_remedy(call, part):
    uses = {"terminal": lambda x: call.u(0.0, x), "driver": lambda t, x, y, z: call.u(0.0, x)}
    pde = pricing(uses["terminal"] if part == "terminal" else lambda x: x[:, 0], 0.5, driver=uses["driver"])
    with pytest.raises(dk.ExtrapolationError, match=f"{part} uses another solution.*`region`"):
        dk.solve(pde, effort="quick")
