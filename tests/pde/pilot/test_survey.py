import pytest
import torch

import deepkac as dk
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.irregularity import terminal_smoothness
from deepkac.pde.pilot.smoothness import Smoothness
from deepkac.pde.pilot.survey import run_pilot

PAYOFFS = {
    Smoothness.SMOOTH: [
        lambda x: x.square().sum(-1),
        lambda x: (3 * x.sum(-1)).cos(),
        lambda x: x.logsumexp(-1),
        lambda x: (x + 50).sum(-1).cos(),
        lambda x: (x + 500).sum(-1).cos(),
        lambda x: (1e3 + x[:, 0].tanh()) - 1e3,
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
        lambda x: (x + 50).sum(-1).cos() + 0.1 * x[:, 0].detach(),
    ],
}


def equation_of(terminal, driver=None):
    pde = dk.PDE(process=dk.Brownian(), terminal=terminal, driver=driver, x0=torch.zeros(4), horizon=1.0)
    return Equation(pde)


def pilot_of(terminal, driver=None, seed=0):
    return run_pilot(equation_of(terminal, driver), seed)


@pytest.mark.parametrize("seed", range(20))
def test_kinks_and_jumps_are_found_even_where_paths_rarely_go_and_rounding_is_neither(seed):
    paths = pilot_of(lambda x: x[:, 0], seed=seed).x
    for kind, payoffs in PAYOFFS.items():
        found = [terminal_smoothness(equation_of(payoff), paths) for payoff in payoffs]
        assert found == [kind] * len(payoffs)


@pytest.mark.parametrize("kind", PAYOFFS)
def test_the_kind_of_payoff_decides_the_network_and_the_labels(kind):
    pilot = pilot_of(PAYOFFS[kind][0])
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
