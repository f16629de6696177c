"""The stated accuracy of answers whose errors are known, so that no training is needed."""

import statistics

import pytest
import torch

import deepkac as dk
from deepkac.pde.accuracy import Scorer
from deepkac.pde.answer import FunctionAnswer, SmoothAnswer
from deepkac.pde.appraisal.accuracy import accuracy_of
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.coordinates import Coordinates
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.transforms.logarithm import Exponential, LogEquation

DIM = 12
MIXING = (torch.arange(DIM * DIM).view(DIM, DIM) ** 1.3).sin() / DIM


class Given(SmoothAnswer):
    rough = False

    def __init__(self, equation, u):
        super().__init__(equation)
        self.u, self.coordinates, self.aligned = u, Coordinates(equation), torch.zeros(())

    @torch.enable_grad()
    def derivatives(self, t, x):
        t, x = t.detach().requires_grad_(), x.detach().requires_grad_()
        u = self.u(t, x)
        return u.detach(), *torch.autograd.grad(u.sum(), (x, t))


class NotSmooth(FunctionAnswer):
    def __init__(self, given):
        super().__init__(given.equation)
        self.evaluate = given.evaluate


def quadratic(t, x):
    """Its Hessian is dense, so that a single probe of it is far noisier than any error below."""
    return (-(1 - t) / 2).exp() * ((x @ MIXING.to(x)).square().sum(-1) + (1 - t) * MIXING.square().sum())


def log_of_growth(t, x):
    return x[:, 0] + (1 - t) / 2


def benchmark(u, driver=None):
    return dk.Benchmark(
        process=dk.Brownian(),
        driver=driver,
        terminal=lambda x: u(torch.ones_like(x[:, 0]), x),
        x0=torch.zeros(DIM),
        horizon=1.0,
        reference=dk.Reference(u=u),
    )


ERRORS = {
    "linear": lambda t, x: (1 - t) * x[:, 1],
    "wavy": lambda t, x: (1 - t) * (2 * x[:, 1]).cos(),
    "mostly a bias": lambda t, x: (1 - t) * (3 + x[:, 1]),
}


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("kind", ["smooth", "in logs", "not smooth"])
def test_it_is_within_a_factor_of_two(kind, error):
    if kind == "in logs":
        pde = benchmark(lambda t, x: log_of_growth(t, x).exp())
        solved = Given(
            LogEquation(Equation(pde), 1.0), lambda t, x: log_of_growth(t, x) + 0.01 * ERRORS[error](t, x)
        )
        answer = Exponential(Equation(pde), sign=1.0, logarithm=solved)
    else:
        pde, size = benchmark(quadratic, lambda t, x, y, z: -y / 2), 0.002 if kind == "smooth" else 0.1
        solved = Given(Equation(pde), lambda t, x: quadratic(t, x) + size * ERRORS[error](t, x))
        answer = solved if kind == "smooth" else NotSmooth(solved)
    traits, true = run_pilot(solved.equation, 0), Scorer(pde).errors(answer)
    stated = [accuracy_of(answer, traits, "quick", seed) for seed in range(3)]
    for name in "uz":
        assert 0.5 < statistics.median(getattr(each, name) for each in stated) / true[name] < 2


def test_a_brief_payment_at_a_slightly_wrong_pace_is_not_taken_for_an_error_in_z():
    def u(t, x, power=1):
        return x[:, 0] + 5 * ((0.501 - t) / 0.001).clamp(0, 1) ** power

    pde = benchmark(u, lambda t, x, y, z: 5000 * ((t > 0.5) & (t < 0.501)))
    answer = Given(Equation(pde), lambda t, x: u(t, x, 2) + 0.02 * ERRORS["linear"](t, x))
    stated = accuracy_of(answer, run_pilot(answer.equation, 0), "quick", 0)
    assert 1 / 3 < stated.z / Scorer(pde).errors(answer)["z"] < 3


def test_an_exact_answer_is_stated_to_be_right_to_rounding():
    def constant(t, x):
        return 3 + 0 * (t + x[:, 0])

    answer = Given(Equation(benchmark(constant)), constant)
    accuracy = accuracy_of(answer, run_pilot(answer.equation, 0), "quick", 0)
    assert max(accuracy.u, accuracy.z) < 1e-6
