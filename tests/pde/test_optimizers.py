from functools import partial

import pytest
import torch

import deepkac as dk
from deepkac.pde.optim.schedule import Schedule

OWN = dk.Optimizer(name="soap", learning_rate=0.5)


def rates(settings, losses):
    schedule, seen = Schedule(settings), []
    schedule.configure([torch.nn.Parameter(torch.ones(2))])
    for step, loss in enumerate(losses):
        schedule.watch(schedule.step(partial(torch.tensor, loss), step, len(losses)))
        schedule.review()
        seen.append(schedule.optimizer.param_groups[0]["lr"])
    return seen


def test_adam_halves_its_rate_when_the_loss_gains_under_five_percent():
    losses = [10.0, 10.0, 9.0, 9.0, 8.7, 8.7, 5.0, 5.0, 6.0, 6.0, 1.0]
    assert rates(OWN.instead(dk.Optimizer(name="adam", patience=2)), losses) == [0.5] * 6 + [0.25] * 4 + [
        0.125
    ]


def test_decay_ends_near_zero():
    seen = rates(OWN, [1.0] * 200)
    assert max(seen) > 0.45
    assert 0 < seen[-1] < 1e-3


def test_what_a_user_leaves_open_is_the_solvers_own():
    assert OWN.instead(None) == OWN.instead(dk.Optimizer()) == OWN
    assert OWN.instead(dk.Optimizer(learning_rate=0.1)) == dk.Optimizer(name="soap", learning_rate=0.1)
    assert OWN.instead("adam") == dk.Optimizer(name="adam", learning_rate=0.5, schedule="halving")


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(dk.NumericalError, match="diverged"):
        rates(OWN, [1.0, float("nan")])


def test_an_outside_optimizer_keeps_its_rate_unless_it_is_given_a_schedule():
    sgd, halving = (
        partial(torch.optim.SGD, lr=0.2),
        partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5),
    )
    assert rates(OWN.instead(sgd), [1.0] * 3) == [0.2] * 3
    assert rates(dk.Optimizer(factory=sgd, schedule=halving), [1.0] * 3) == [0.1, 0.05, 0.025]
    assert rates(dk.Optimizer(factory=sgd, schedule="decay"), [1.0] * 200)[-1] < 1e-3
