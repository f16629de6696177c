import numpy as np
import pytest
import torch
from scipy import stats

from deepkac.core.noise import Noise


def test_normals_have_the_right_law_out_to_the_tails():
    draws = Noise(0).normal(4_000_000).double().numpy()
    for power, mean, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs((draws**power).mean() - mean) < 4.5 * (variance / len(draws)) ** 0.5
    edges = [-np.inf, *np.linspace(-4.4, 4.4, 45), np.inf]
    expected = np.diff(stats.norm.cdf(edges)) * len(draws)
    assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 1e-5


@pytest.mark.parametrize("lag", [1, 2**16, 2**17])
def test_neighbours_pairs_and_blocks_are_independent(lag):
    draws = Noise(1).normal(2**20).double()
    for values in (draws, (draws.square() - 1) / 2**0.5):
        assert (values[lag:] * values[:-lag]).mean().abs() < 4.5 / (len(draws) - lag) ** 0.5


@pytest.mark.parametrize("count", [10, 20_001])
def test_a_stream_repeats_and_differs_from_every_other(count):
    noise = Noise(5, "a", 1)
    first = noise.normal(count)
    assert torch.equal(first, Noise(5, "a", 1).normal(count))
    for other in (noise, Noise(5, "a", 2), Noise(5, "b", 1), Noise(5 + 2**32, "a", 1)):
        assert not torch.equal(first, other.normal(count))


def test_the_number_of_threads_changes_no_bit():
    threads, draws = torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        draws.append(Noise(2).normal(3, 333_333))
    torch.set_num_threads(threads)
    assert torch.equal(*draws)


@pytest.mark.parametrize("shape", [(), (0, 3), (7, 3), (101, 99)])
def test_shape_and_dtype(shape):
    draws = Noise(0, dtype=torch.float64).normal(*shape)
    assert (draws.shape, draws.dtype) == (shape, torch.float64)
