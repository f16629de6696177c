"""The published solvers' defaults must not diverge."""

import pytest
import torch

import deepkac as dk
from deepkac.pde import catalogue
from deepkac.pde.accuracy import Scorer
from deepkac.pde.optim.spikes import SpikeGuard


def after_the_guard(lengths):
    guard, weight, passed = SpikeGuard(), torch.zeros(2), []
    for length in lengths:
        weight.grad = length * torch.tensor([0.6, -0.8])
        guard([weight])
        passed.append(float(weight.grad[0]) / 0.6)
    return passed


def test_only_a_spike_is_shortened():
    assert after_the_guard([0, 0, 2, 2, 1e9, 2, 15]) == pytest.approx([0, 0, 2, 2, 20, 2, 15])


def test_a_lasting_rise_is_soon_let_through():
    assert after_the_guard([1] + [1000] * 12)[-1] == pytest.approx(1000)


@pytest.mark.parametrize("network", ["per_step_elu", "per_step_residual"])
def test_wide_networks_for_each_date_are_not_swamped_by_their_own_noise(network):
    pde = catalogue.barenblatt(dim=100)
    solver = dk.DeepBSDE(network=dk.Network(name=network, width=512), steps=100, batch=32, dates=3)
    solution = dk.solve(pde, solver=solver, effort="quick")
    assert Scorer(pde).errors(solution.answer, solution.value)["z"] < 0.65
