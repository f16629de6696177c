import pytest
import torch

from deepkac.core.moments import Moments
from deepkac.dynamics.step_bias import step_bias


def change(order, h):
    """What halving a step of 2h does to a bias of h to this power, measured almost exactly."""
    (moments := Moments()).add(h**order - (2 * h) ** order + 1e-7 * torch.tensor([-1.0, 1.0]).double())
    return moments


@pytest.mark.parametrize("order", [0.3, 0.5, 0.7, 1.0])
@pytest.mark.parametrize("irregular", [False, True])
def test_any_order_is_measured_and_allowed_for(order, irregular):
    bias = step_bias(change(order, 0.1), change(order, 0.2), irregular=irregular, resolved=True, exact=False)
    assert abs(0.1**order + bias.correction) <= bias.allowance <= 1.01 * 0.1**order


@pytest.mark.parametrize("order", [0.5, 1.0])
def test_with_one_halving_a_jump_in_a_coefficient_allows_for_order_one_half(order):
    bias = step_bias(change(order, 0.1), None, irregular=True, resolved=True, exact=False)
    assert abs(0.1**order + bias.correction) <= bias.allowance


def test_two_orders_that_cancel_in_the_last_halving_are_allowed_for():
    def bias_at(h):
        return h**0.5 - 1.3 * h

    def halving_to(h):
        (moments := Moments()).add(bias_at(h) - bias_at(2 * h) + 1e-7 * torch.tensor([-1.0, 1.0]).double())
        return moments

    bias = step_bias(halving_to(0.1), halving_to(0.2), irregular=True, resolved=True, exact=False)
    assert abs(halving_to(0.1).mean) < bias_at(0.1) / 100
    assert abs(bias_at(0.1) + bias.correction) <= bias.allowance < 2 * bias_at(0.1)
