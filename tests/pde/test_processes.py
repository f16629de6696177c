import math

import pytest
import torch

import deepkac as dk
from deepkac.core.noise import Noise
from deepkac.pde.equation import Equation
from deepkac.pde.loading import Loading
from deepkac.pde.paths import Grid, advance

PATHS = 100_000


def equation_of(process, x0):
    x0 = torch.tensor(x0, dtype=torch.float64)
    return Equation(dk.PDE(process=process, terminal=lambda x: x.sum(-1), x0=x0, horizon=2.0))


def ends(process, x0, steps):
    equation, zero = equation_of(process, x0), torch.zeros(PATHS, dtype=torch.float64)
    return advance(equation, equation.x0.expand(PATHS, -1), zero, zero + 2, steps, equation.noise(0))


def assert_mean(draws, truth):
    assert abs(draws.mean() - truth) <= 4.5 * draws.std() / len(draws) ** 0.5


def test_brownian_and_geometric_motion_are_exact_in_one_step():
    x = ends(dk.Brownian([0.5, 0.0], [1.0, 3.0], correlation=0.4), [0.0, 0.0], 1)
    assert_mean(x[:, 0], 1.0)
    assert_mean(x.prod(-1), 2 * 3 * 0.4)
    x = ends(dk.GeometricBrownian(0.1, [0.2, 0.3], correlation=[[1, -0.5], [-0.5, 1]]), [1.0, 2.0], 1)
    assert_mean(x.prod(-1), 2 * math.exp(2 * (0.2 - 0.03)))


def test_cir_has_its_two_moments_and_stays_positive():
    x, kept = ends(dk.CIR(1.0, 0.3, 0.5), [0.1], 16)[:, 0], math.exp(-2)
    mean = 0.3 - 0.2 * kept
    assert x.min() > 0
    assert_mean(x, mean)
    assert_mean((x - mean).square(), 0.25 * (0.1 * (kept - kept**2) + 0.15 * (1 - kept) ** 2))


@pytest.mark.parametrize("batched", [False, True])
def test_a_dense_loading_is_its_matrix(batched):
    noise = Noise(0, dtype=torch.float64)
    scale, matrix, w, p = noise.uniform(3) + 1, noise.normal(3, 2), noise.normal(5, 2), noise.normal(5, 3)
    loading, sigma = Loading(scale, matrix.repeat(5, 1, 1) if batched else matrix), scale[:, None] * matrix
    torch.testing.assert_close(loading.times(w), w @ sigma.T)
    torch.testing.assert_close(loading.transposed_times(p), p @ sigma)
    torch.testing.assert_close(loading.gradient_from(w) @ sigma, w)


def test_sums_over_random_nodes_are_unbiased_for_what_varies_faster_than_they_do():
    equation, begin = equation_of(dk.Brownian(), [0.0]), torch.full((PATHS,), 0.5, dtype=torch.float64)
    for make, firsts in ((Grid.lattice, [0]), (Grid.strata, [0, 2, 6])):
        grid = make(equation, begin, 4, 1, equation.noise(0))
        terms = grid.weights * 12 * (12 * grid.times[:-1]).cos()
        for first in firsts:
            gap = terms[first:].sum(0) - math.sin(24) + (12 * grid.times[first]).sin()
            assert_mean(gap, 0.0)
            assert_mean(gap * (12 * grid.times[first]).sin(), 0.0)
