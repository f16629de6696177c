import pytest
import torch

import deepkac as dk
from deepkac.pde.equation import Equation
from deepkac.pde.pilot import run_pilot
from deepkac.pde.smoothness import Smoothness

PAYOFFS = {
    Smoothness.SMOOTH: [
        lambda x: x.square().sum(-1),
        lambda x: (3 * x.sum(-1)).cos(),
        lambda x: x.logsumexp(-1),
        lambda x: (x + 50).sum(-1).cos(),
        lambda x: x[:, 0].exp(),
        lambda x: 1e3 + x[:, 0].tanh(),
    ],
    Smoothness.KINKED: [
        lambda x: x.amax(-1),
        lambda x: (x[:, 0] - 4).relu(),
        lambda x: x.square().sum(-1) + 0.1 * x[:, 0].abs(),
    ],
    Smoothness.JUMPS: [
        lambda x: (x[:, 0] > 0).to(x),
        lambda x: x[:, 0].abs().sqrt(),
        lambda x: x.sum(-1) + 0.05 * (x[:, 0] > 3.5),
        lambda x: x.square().sum(-1) + 0.003 * (x[:, 0] > 0),
        lambda x: x[:, 0] + 0.1 * x[:, 0].detach().tanh(),
    ],
}


def pilot_of(terminal, driver=None, seed=0):
    pde = dk.PDE(process=dk.Brownian(), terminal=terminal, driver=driver, x0=torch.zeros(4), horizon=1.0)
    return run_pilot(Equation(pde), seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", PAYOFFS)
def test_kinks_and_jumps_are_found_even_where_paths_rarely_go(kind, seed):
    for payoff in PAYOFFS[kind]:
        pilot = pilot_of(payoff, seed=seed)
        assert (pilot.rough, pilot.labels_by_ratio) == (kind != Smoothness.SMOOTH, kind == Smoothness.JUMPS)


def test_the_driver_is_measured():
    def square(x):
        return x.square().sum(-1)

    linear = pilot_of(square, lambda t, x, y, z: z.sum(-1) - 5 * y)
    assert (linear.difficulty.nonlinearity, linear.difficulty.stiffness, linear.steered) == (0, 5, False)
    quadratic = pilot_of(square, lambda t, x, y, z: -square(z))
    assert quadratic.difficulty.nonlinearity > 1
    assert quadratic.steered
    assert not quadratic.labels_by_ratio
    assert pilot_of(square, lambda t, x, y, z: -y * (y > 3)).labels_by_ratio
