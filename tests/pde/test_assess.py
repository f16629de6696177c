"""Any approximation gets a true interval and a stated accuracy."""

import pytest
import torch

import deepkac as dk
from deepkac.pde import catalogue
from deepkac.pde.accuracy import Scorer
from deepkac.pde.equation import Equation
from deepkac.pde.given import GivenFunction, SmoothGivenFunction, examined
from deepkac.pde.pilot.survey import run_pilot

PDE = catalogue.barenblatt(dim=3, horizon=1.0, rate=0.05, volatility=0.4)


def exact(t, x):
    return (0.21 * (1 - t)).exp() * x.square().sum(-1)


def near(t, x):
    return exact(t, x) * (1 + 0.01 * (1 - t) * x[:, 0].sin())


NOT_SMOOTH = {
    "a kink": lambda t, x: exact(t, x) + 0.2 * (x[:, 0] - 1.1).abs(),
    "no gradient": lambda t, x: near(t, x).detach(),
}
FAR = {"thrice too large": lambda t, x: 3 * exact(t, x)}


@pytest.mark.parametrize("name", ["near", *NOT_SMOOTH, *FAR])
def test_the_interval_and_the_accuracy_are_true(name):
    u = ({"near": near} | NOT_SMOOTH | FAR)[name]
    solution = dk.assess(PDE, u, effort="quick")
    errors, truth = Scorer(PDE).errors(solution.answer), PDE.reference.value.mean
    assert solution.raw_value == pytest.approx(float(u(torch.zeros(1), PDE.x0[None])))
    assert abs(solution.value.mean - truth) < 2.5 * solution.value.half_width < 1e-2  # five standard errors
    assert 0.5 < solution.accuracy.u / errors["u"] < 2
    assert 0.5 < solution.accuracy.z / errors["z"] < 2
    assert isinstance(solution.answer, SmoothGivenFunction) == (name not in NOT_SMOOTH)


def test_the_solution_itself_is_confirmed_to_rounding_though_it_is_not_finite_at_the_horizon():
    solution = dk.assess(PDE, lambda t, x: exact(t, x) * (1 - t) / (1 - t), effort="quick")
    assert abs(solution.value.mean - PDE.reference.value.mean) < 2.5 * solution.value.half_width < 1e-3


@pytest.mark.parametrize(
    "hidden",
    [
        lambda t, x: 0.01 * ((1 - t) * 100).floor() / 100,
        lambda t, x: 3e-4 * (1 - t.detach()),
        lambda t, x: 2e-5 * (t < 0.37),
        lambda t, x: 1e-4 * (x[:, 0] * 20).floor() / 20,
    ],
)
def test_what_autograd_cannot_see_of_a_function_is_found_or_allowed_for(hidden):
    equation = Equation(PDE)
    pilot = run_pilot(equation, 0)
    answer = examined(GivenFunction(equation, u=lambda t, x: exact(t, x) + hidden(t, x)), pilot)
    missed = (hidden(pilot.t[-1], pilot.x[-1]) - hidden(pilot.t[0], pilot.x[0])).mean().abs()
    assert not isinstance(answer, SmoothGivenFunction) or answer.unseen > 0.9 * missed


class Scaled(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(gain))

    def forward(self, t, x):
        return self.gain * exact(t, x)


def test_a_module_is_copied_saved_and_given_again(tmp_path):
    module, file = Scaled(1.01), tmp_path / "solution.pt"
    solution = dk.assess(PDE, module, effort="quick")
    module.gain.data.zero_()
    assert module.gain.requires_grad
    assert module.training
    solution.save(file)
    assert float(dk.load(file, u=Scaled(5.0)).u(0.0, PDE.x0)) == pytest.approx(solution.raw_value)
    with pytest.raises(dk.InputError, match=r"your own u, Scaled.*u=…"):
        dk.load(file)
    with pytest.raises(dk.InputError, match="not the one that made"):
        dk.load(file, u=near)


@pytest.mark.parametrize(
    ("u", "message"),
    [
        (Scaled, "u is a class"),
        (3.0, "u must be a function"),
        (lambda x: x.sum(-1), r"u\(t, x\) is called with exactly these arguments"),
        (lambda t, x: x[:, :1], r"u\(t, x\) returned shape .* it must return \(B,\)"),
        (lambda t, x: (x[:, 0] - 1).log(), r"u\(t, x\) is not finite"),
    ],
)
def test_a_function_that_cannot_be_used_is_refused_by_name(u, message):
    with pytest.raises(dk.InputError, match=message):
        dk.assess(PDE, u)
