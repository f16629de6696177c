"""Slopes that autograd gets wrong are found and mended, and honest functions are left alone."""

import math

import pytest
import torch

import deepkac as dk
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.differences import Differenced
from deepkac.pde.pilot.slope_check import mend_slopes


class HalfSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, weight):
        return weight / 2


MISLEADING = {
    "detach": lambda v: v.detach().sin(),
    "no_grad": torch.no_grad()(lambda v: v.sin()),
    "NumPy": lambda v: torch.from_numpy(v.detach().numpy() ** 2),
    "a wrong backward": lambda v: HalfSlope.apply(v).sin(),
    "a small part": lambda v: v + 0.02 * v.detach(),
    "one side": lambda v: v.where(v < 1, v.detach()),
    "a NaN branch": lambda v: torch.where(v > 0, (v + 0).sqrt() * v, v),
}
HONEST = [
    torch.relu,
    torch.sign,
    lambda v: (30 * v).floor(),
    lambda v: (20 * v).cos(),
    lambda v: (v + 500).cos(),
    lambda v: (1e3 + v.tanh()) - 1e3,
    lambda v: 1e3 + v,
    lambda v: v.abs().sqrt(),
    lambda v: (3 * v).exp(),
    lambda v: (200 * v).sigmoid(),
    lambda v: v.clamp(min=1e-12).sqrt(),
    torch.abs,
]


def mended(function, seed=0):
    """An equation with `function` in each of its parts, and whether its g was found to mislead."""
    pde = dk.PDE(
        process=dk.Diffusion(lambda t, x: function(x), lambda t, x: 1 + function(x)),
        driver=lambda t, x, y, z: function(x[:, 0]) + function(y) + function(z[:, 1]),
        terminal=lambda x: function(x[:, 0]),
        x0=torch.zeros(2),
        horizon=1.0,
    )
    equation = Equation(pde)
    noise = equation.noise(seed)
    t, y, (x, z) = noise.uniform(2000), noise.normal(2000), noise.normal(2, 2000, 2)
    x[::4], y[::4], z[::4] = 0, 0, 0  # as where all paths start
    return equation, mend_slopes(equation, t, x, y, z)


@pytest.mark.parametrize("name", MISLEADING)
def test_a_wrong_slope_is_found_in_every_function_and_argument(name):
    function = MISLEADING[name]
    equation, hides_slope = mended(function)
    assert hides_slope
    assert set(equation.f.mended.scales) == {1, 2, 3}
    t, v = torch.zeros(3), torch.tensor([-0.7, 0.4, 1.3])
    x = v[:, None].repeat(1, 2).requires_grad_()
    truth = ((function(v.double() + 1e-6) - function(v.double() - 1e-6)) / 2e-6).float()
    _, growth, tilt = equation.f.linearised(t, x, v, x.detach())
    found = [growth, tilt[:, 1]]
    for value in (equation.process.mu(t, x), equation.process.dispersion(t, x).scale):
        found.append(torch.autograd.grad(value.sum(), x)[0][:, 0])
    torch.testing.assert_close(torch.stack(found), truth.expand(4, -1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("function", HONEST)
def test_kinks_jumps_and_rounding_raise_no_alarm(function):
    for seed in range(3):
        equation, hides_slope = mended(function, seed)
        assert not hides_slope
        assert equation.f.mended is None
        assert not isinstance(equation.process.drift, Differenced)
        assert not isinstance(equation.process.diffusion, Differenced)


def test_a_detached_driver_gets_the_right_value():
    pde = dk.PDE(
        process=dk.Brownian(),
        driver=lambda t, x, y, z: (z[:, 0] - 2 * y).detach(),
        terminal=lambda x: x[:, 0].square(),
        x0=torch.zeros(1),
        horizon=1.0,
    )
    value = dk.solve(pde, effort="quick").value
    assert abs(value.mean - 2 * math.exp(-2)) < 2.3 * value.half_width < 0.01
