import pytest
import scipy.stats
import torch

import deepkac as dk
from deepkac.core.noise import Noise
from deepkac.pde import catalogue
from deepkac.pde.answer import FunctionAnswer
from deepkac.pde.equation import Equation
from deepkac.pde.solvers.malliavin import inner_mean
from deepkac.pde.solvers.random_time_labels import GammaTime, operator_at_random_times


class Exact(FunctionAnswer):
    def __init__(self, pde):
        super().__init__(Equation(pde))
        self.reference = pde.reference

    def evaluate(self, t, x):
        return self.reference.u(t, x).to(x), self.reference.grad(t, x).to(x)


def correlated_assets():
    drift, volatility = torch.tensor([0.1, -0.2]), torch.tensor([0.2, 0.4])
    growth = drift.sum() + 0.6 * volatility.prod() + 0.5 - 0.3
    return dk.Benchmark(
        process=dk.GeometricBrownian(drift, volatility, correlation=0.6),
        gradient_driver=lambda t, x, y, gradient: 0.5 * x[:, 0] * gradient[:, 0] - 0.3 * y,
        terminal=lambda x: x.prod(-1),
        x0=[2.0, 0.5],
        horizon=1.0,
        reference=dk.Reference(u=lambda t, x: (growth * (1 - t)).exp() * x.prod(-1)),
    )


def label_errors(pde, shape, steps=1):
    """The mean errors of ū and v̄ at three points, their standard errors, and the truth's size."""
    answer, t = Exact(pde), torch.tensor([0.0, 0.5, 0.95])
    x = pde.x0 * torch.tensor([[1.0], [0.7], [1.3]])
    options = {"law": GammaTime(shape, 0.8), "n_inner": 8192, "steps": steps, "centre": 0.7}
    labels = [operator_at_random_times(answer, t, x, Noise(seed), **options) for seed in range(36)]
    truth = torch.column_stack(answer.evaluate(t, x))
    gaps = torch.stack([torch.column_stack(label) for label in labels]) - truth
    return gaps.mean(0).abs(), gaps.std(0) / 6, truth.abs().max()


@pytest.mark.parametrize("shape", [0.5, 1.0])
@pytest.mark.parametrize(
    "pde",
    [
        catalogue.riccati(dim=2),
        catalogue.oscillating_square(dim=2),
        catalogue.barenblatt(dim=2),
        correlated_assets(),
    ],
    ids=["brownian", "brownian with drift", "geometric", "correlated geometric"],
)
def test_labels_of_the_exact_solution_are_unbiased(pde, shape):
    bias, stderr, size = label_errors(pde, shape)
    assert (bias < 5 * stderr).all()
    assert stderr.max() < 0.02 * size


def test_the_bias_on_other_processes_shrinks_with_the_first_step():
    pde = catalogue.cir(dim=1, x0=1.0, rate=1.0, level=1.0, volatility=0.5)
    (coarse, coarse_stderr, _), (fine, fine_stderr, _) = (label_errors(pde, 0.5, steps) for steps in (2, 16))
    assert coarse[0, 1] > 10 * coarse_stderr[0, 1]
    assert fine[0, 1] < coarse[0, 1] / 6 + 5 * fine_stderr[0, 1]


@pytest.mark.parametrize("shape", [0.1, 0.5, 1.0])
def test_each_time_falls_in_its_own_stratum(shape):
    times = GammaTime(shape, 2.0).stratified(1000, Noise(0, dtype=torch.float64))
    shares = torch.from_numpy(scipy.stats.gamma(shape, scale=0.5).cdf(times.numpy()))
    assert ((1000 * shares - torch.arange(1000) - 0.5).abs() < 0.501).all()


@pytest.mark.parametrize(("points", "count"), [(5, 3), (700, 40), (2, 1000)])
def test_inner_samples_are_taken_in_bounded_chunks(points, count):
    t, sizes = torch.arange(points, dtype=torch.float32), []

    def sample(t, x, index):
        sizes.append(x.numel())
        return torch.stack([t + index, x[:, 0]], -1)

    means = inner_mean(sample, t, t[:, None].expand(-1, 500), count)
    torch.testing.assert_close(means, torch.stack([t + (count - 1) / 2, t], -1))
    assert max(sizes) <= 2**18
