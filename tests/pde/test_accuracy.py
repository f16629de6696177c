from dataclasses import replace

import pytest
import torch

import deepkac as dk
from deepkac.pde import catalogue
from deepkac.pde.accuracy import Scorer
from deepkac.pde.answer import Answer, FunctionAnswer, PathAnswer
from deepkac.pde.equation import Equation


class OffFunction(FunctionAnswer):
    """The truth with u 1% too large and its gradient 10% too small."""

    def __init__(self, pde):
        super().__init__(Equation(pde))
        self.reference = pde.reference

    def evaluate(self, t, x):
        return 1.01 * self.reference.u(t, x).to(x), 0.9 * self.reference.grad(t, x).to(x)


class OffPaths(PathAnswer):
    def __init__(self, pde):
        super().__init__(Equation(pde))
        self.function, self.dates = OffFunction(pde), torch.linspace(0, pde.horizon, 4)

    def raw_value(self):
        return self.function.raw_value()

    def along(self, x, dw):
        times = self.dates[:, None].expand(-1, x.shape[1])
        y, gradients = zip(*map(self.function.evaluate, times, x, strict=True), strict=True)
        return torch.stack(y), torch.stack(list(map(self.equation.z, times, x, gradients, strict=True)))[:-1]


class Point(Answer):
    def raw_value(self):
        return 50.0


@pytest.mark.parametrize("kind", [OffFunction, OffPaths])
@pytest.mark.parametrize("pde", [catalogue.barenblatt(dim=3), catalogue.cir(dim=3)])
def test_known_errors_are_measured(kind, pde):
    errors = Scorer(pde).errors(kind(pde), dk.Estimate.around(1.002 * pde.reference.value.mean, 0))
    wanted = {"value": 0.002, "raw_value": 0.01, "u": 0.01, "z": 0.1, "z0": 0.1}
    assert {name: errors[name] for name in wanted} == pytest.approx(wanted, rel=1e-3)


def test_the_path_integrals():
    pde = dk.Benchmark(
        process=dk.Brownian(0.0, 0.1),
        terminal=lambda x: 3 * x[:, 0],
        x0=[5.0],
        horizon=2.0,
        reference=dk.Reference(u=lambda t, x: 3 * x[:, 0]),
    )
    errors = Scorer(pde).errors(OffFunction(pde))
    assert errors["path_y"] == pytest.approx(2 * 0.01 * 15, rel=5 * 0.1 / 5 / 64)
    assert errors["path_z"] == pytest.approx(2 * 0.03**2, rel=1e-3)


def test_the_error_of_a_zero_z0_is_absolute():
    pde = catalogue.mixture(dim=1, separation=0)
    answer = OffFunction(pde)
    answer.evaluate = lambda t, x: (t, torch.full_like(x, 0.25))
    assert Scorer(pde).errors(answer)["z0"] == pytest.approx(0.25)


def test_reference_values_are_computed_once():
    pde, calls = catalogue.barenblatt(dim=2), []
    counted = replace(pde, reference=dk.Reference(u=lambda t, x: calls.append(1) or pde.reference.u(t, x)))
    scorer, counts = Scorer(counted), []
    for _ in range(2):
        scorer.errors(OffFunction(pde)), scorer.errors(OffPaths(pde))
        counts.append(len(calls))
    assert counts[0] == counts[1] > 0


def test_only_what_is_known_is_reported():
    pde = catalogue.different_rates(dim=2)
    answer = Point(Equation(pde))
    assert Scorer(pde).errors(answer) == {}
    assert Scorer(pde, value=dk.Estimate.around(40, 1)).errors(answer) == {"raw_value": 0.25}
    assert Scorer(pde).traces(answer) is None


@pytest.mark.parametrize("kind", [OffFunction, OffPaths])
def test_traces_line_up_with_the_reference(kind):
    pde = catalogue.barenblatt(dim=3)
    traces = Scorer(pde).traces(kind(pde), paths=2)
    assert traces.z.shape == (len(traces.t), 2, 3)
    torch.testing.assert_close(traces.u, 1.01 * traces.reference_u.float())
    torch.testing.assert_close(traces.z, 0.9 * traces.reference_z)


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"u": lambda t, x: x}, "returned shape"),
        ({"u": lambda t, x: x.detach().numpy().sum(-1)}, "grad="),
        ({"value": 1.0}, "Only u"),
    ],
)
def test_a_reference_says_what_it_lacks(known, message):
    reference, x = dk.Reference(**known), torch.ones(3, 2)
    with pytest.raises(dk.InputError, match=message):
        reference.u(0.0, x), reference.grad(0.0, x)
