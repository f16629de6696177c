import dataclasses

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.optimize import brentq
from scipy.special import i0, i1

import deepkac as dk
from deepkac.core.noise import Noise
from deepkac.particles import catalogue
from deepkac.particles.catalogue import liu_qiao


def assert_mean(samples, expected, bias=0.0):
    """Within 4.5 standard errors, and a stated bound on the bias of the step and of finite N."""
    samples = torch.as_tensor(samples).double().flatten()
    assert abs(samples.mean() - expected) < 4.5 * samples.std() / len(samples) ** 0.5 + bias


def ends(model, **sizes):
    return dk.simulate(model, keep="last", **sizes).values[-1]


def slope(sizes, errors):
    return np.polyfit(np.log(sizes), np.log(errors), 1)[0]


def test_linear_is_gaussian_with_the_exact_moments():
    x = ends(catalogue.linear(), particles=1000, replicates=40, steps=500, horizon=1)
    assert_mean(x.mean(1), np.exp(0.5), bias=1e-3)
    assert_mean(x.var(1), 1 - np.exp(-1), bias=1e-3)
    assert_mean(((x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)) ** 4, 3, bias=0.02)


def test_path_ou_has_the_published_variance():
    coarse, fine = (
        ends(catalogue.path_ou(), particles=400_000, steps=len(z), horizon=1, noise=z).double().square()
        for normals in [Noise(0).normal(64, 400_000, 1)]
        for z in (normals.unflatten(0, (32, 2)).sum(1) / 2**0.5, normals)
    )
    assert_mean(2 * fine - coarse, 0.4553293205, bias=3e-4)  # extrapolated in the step


def test_memory_matches_its_markov_form():
    x = ends(catalogue.memory(), particles=1000, replicates=40, steps=600, horizon=2)
    spread = np.array([[-0.5, -0.8], [2, -2]])
    stationary, flow = solve_continuous_lyapunov(spread, -np.diag([1.0, 0])), expm(2 * spread)
    assert_mean(x.mean(1), expm(2 * (spread + np.diag([1, 0])))[0, 0], bias=2e-3)
    assert_mean(x.var(1), (stationary - flow @ stationary @ flow.T)[0, 0], bias=2e-3)


def test_the_mean_of_delay_solves_the_delay_equation():
    def first(t):  # m' = m/2 - 0.8 m(t - 1/2), by the method of steps
        return 1.6 - 0.6 * np.exp(t / 2)

    exact = first(0.5) * np.exp(0.25) - 0.8 * quad(lambda s: np.exp((0.5 - s) / 2) * first(s), 0, 0.5)[0]
    steps = [25, 50, 100, 200]  # the first puts the lag off the grid
    runs = (
        ends(catalogue.delay(), particles=2, steps=n, horizon=1, noise=np.zeros((n, 2, 1))) for n in steps
    )
    errors = [abs(float(x.mean()) - exact) for x in runs]
    assert errors[-1] < 1e-3
    assert slope(steps, errors) == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize("coupling", [0.25, 1.0])
def test_kuramoto_orders_above_its_threshold(coupling):
    x = ends(catalogue.kuramoto(coupling=coupling), particles=2000, replicates=8, steps=750, horizon=30)
    order, gain = torch.hypot(x.cos().mean(1), x.sin().mean(1)), 2 * coupling / 0.7**2
    if coupling < 0.7**2:
        assert order.mean() < 3 / 2000**0.5
    else:
        assert_mean(order, brentq(lambda r: i1(gain * r) / i0(gain * r) - r, 0.1, 1), bias=0.005)


def test_kuramoto_separates_its_kernel_exactly():
    model = catalogue.kuramoto()
    pairs = dataclasses.replace(
        model, drift=lambda s, p: p.coupling * s.law.pairwise(lambda x, y: (y - x).sin())
    )
    torch.testing.assert_close(*(ends(m, particles=50, steps=20, horizon=2) for m in (model, pairs)))


def test_double_well_settles_in_the_self_consistent_law():
    grid = np.linspace(-4, 4, 2001)

    def mean_given(m):
        return np.average(
            grid, weights=np.exp(-2 / 0.7**2 * (grid**4 / 4 - grid**2 / 2 + (grid - m) ** 2 / 2))
        )

    x = ends(catalogue.double_well(b=1, mean=1), particles=1000, replicates=16, steps=1000, horizon=10)
    assert_mean(x.mean(1), brentq(lambda m: mean_given(m) - m, 0.1, 2), bias=0.005)


def test_cucker_smale_matches_its_formula_and_its_mean_velocity_is_the_mean_noise():
    noise = Noise(0, dtype=torch.float64).normal(10, 7, 4)
    paths = dk.simulate(catalogue.cucker_smale(dim=2), particles=7, steps=10, horizon=1, noise=noise)
    x, v = paths.values.chunk(2, -1)
    shocks = 0.5 * 0.1**0.5 * noise[..., 2:]
    pulls = (v[:, None] - v[:, :, None]) / (1 + torch.cdist(x, x)[..., None] ** 2) ** 0.5
    torch.testing.assert_close(v.diff(dim=0), 0.1 * pulls.mean(2)[:-1] + shocks)
    torch.testing.assert_close(x.diff(dim=0), 0.1 * v[:-1])
    torch.testing.assert_close(v.mean(1).diff(dim=0), shocks.mean(1))


def test_ckls_reverts_to_its_mean():
    x = ends(catalogue.ckls(x0=4), particles=40_000, steps=200, horizon=1)
    assert_mean(x, 2 + (4 * np.exp(0.125) - 2) * np.exp(-0.5), bias=2e-3)


def test_the_error_falls_as_one_over_the_number_of_particles():
    sizes, errors = [4, 16, 64], []
    for size in sizes:
        exact, (system,) = liu_qiao.coupled(size, [256], 300, Noise(size))
        errors.append(float((exact.values[-1] - system.values[-1]).square().mean()))
    assert slope(sizes, errors) == pytest.approx(-1, abs=4.5 * (2 / 300) ** 0.5 / 1.96)


@pytest.mark.parametrize(("make", "order"), [(catalogue.memory, 1), (catalogue.path_ou, 1), (None, 0.5)])
@pytest.mark.parametrize("scheme", ["euler", "tamed"])
def test_the_strong_order_in_the_step(make, order, scheme):
    model = (
        make()
        if make
        else dk.MeanFieldSDE(drift=lambda s, p: s.law.mean - s.x, diffusion=lambda s, p: s.x, initial=1)
    )
    normals, steps = Noise(0).normal(1024, 1000, 1), [16, 32, 64, 1024]
    runs = [
        ends(
            model,
            particles=1000,
            steps=n,
            horizon=0.5,
            scheme=scheme,
            noise=normals.unflatten(0, (n, -1)).sum(1) * (n / 1024) ** 0.5,
        )
        for n in steps
    ]
    errors = [float((run - runs[-1]).abs().mean()) for run in runs[:-1]]
    assert slope(steps[:-1], errors) == pytest.approx(-order, abs=0.15)


@pytest.mark.parametrize("varies", [False, True])
def test_dense_noise_has_the_right_covariance(varies):
    loading = torch.tensor([[1.0, 0.0, 0.5], [-0.7, 0.2, 0.0]])
    diffusion = (lambda s, p: loading + 0 * s.x[..., None]) if varies else (lambda s, p: loading)
    model = dk.MeanFieldSDE(drift=lambda s, p: 0.0, diffusion=diffusion, noise="dense", initial=[0, 0])
    x = ends(model, particles=20_000, steps=3, horizon=1)
    for i, j in [(0, 0), (0, 1), (1, 1)]:
        assert_mean(x[:, i] * x[:, j], loading[i] @ loading[j])


def test_replicates_do_not_interact_and_given_noise_is_left_alone():
    noise = Noise(1).normal(8, 3, 5, 1)
    sizes, copy = {"particles": 5, "steps": 8, "horizon": 1}, noise.clone()
    batch = dk.simulate(catalogue.memory(), **sizes, replicates=3, noise=noise)
    torch.testing.assert_close(
        batch.replicate(2).values, dk.simulate(catalogue.memory(), **sizes, noise=noise[:, 2]).values
    )
    assert torch.equal(noise, copy)


def test_what_is_kept_changes_nothing_else():
    sizes = {"particles": 6, "steps": 12, "horizon": 3, "seed": 4}
    full = dk.simulate(catalogue.delay(), **sizes)
    thin = dk.simulate(catalogue.delay(), **sizes, keep=4, record={"mean": lambda s, p: s.law.mean})
    assert torch.equal(thin.values, full.values[::4])
    assert thin.times.tolist() == [0, 1, 2, 3]
    torch.testing.assert_close(thin.records["mean"], full.values.mean(1, keepdim=True))
    assert full.values.dtype == torch.float32
    assert not torch.equal(full.values, dk.simulate(catalogue.delay(), **sizes | {"seed": 5}).values)


def test_drawing_ahead_on_other_threads_changes_nothing():
    threads, runs = torch.get_num_threads(), []
    for count in (1, 2):
        torch.set_num_threads(count)
        runs.append(ends(catalogue.linear(), particles=50_000, steps=100, horizon=1))
        assert torch.get_num_threads() == count
    torch.set_num_threads(threads)
    assert torch.equal(*runs)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"drift": lambda s, p: s.x.sum(-1)}, {}, "drift must broadcast"),
        ({"diffusion": lambda s, p: torch.eye(3)}, {}, 'noise="dense"'),
        ({"noise": "dense"}, {}, r"must be \(d, m\)"),
        ({"drift": lambda s, p: p.thetta}, {}, "no parameter 'thetta'"),
        ({"drift": lambda s, p: s.law.pairwise(lambda x, y: (x - y).sum(-1))}, {}, "Keep the last axis"),
        ({"parameters": {"sigma": dk.Positive(0)}}, {}, "strictly between 0 and inf"),
        ({"initial": None}, {}, "initial="),
        ({"initial": torch.ones(3, 1)}, {}, "each of the 4 particles"),
        ({}, {"keep": 3}, "must divide"),
        ({}, {"noise": torch.zeros(8, 4)}, r"\(8, 4, 1\)"),
        ({"domain": lambda x: x.sum()}, {}, "must give booleans"),
        ({"domain": lambda x: x < 0}, {}, "outside the model's domain"),
        ({}, {"horizon": -1}, "horizon"),
    ],
)
def test_bad_input_names_its_cause(change, options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.simulate(
            dataclasses.replace(catalogue.linear(), **change),
            **{"particles": 4, "steps": 8, "horizon": 1} | options,
        )


@pytest.mark.parametrize(
    "drift", [lambda s, p: s.mean - s.x, lambda t, x: -x, lambda s, p: s.law.pairwise(lambda r: r)]
)
def test_a_mistake_in_a_function_names_it_and_what_it_is_given(drift):
    model = dk.MeanFieldSDE(drift=drift, diffusion=lambda s, p: 1.0, initial=[0.0])
    with pytest.raises(dk.InputError, match=r"(?s)drift raised .* function of \(s, p\)"):
        dk.simulate(model, particles=5, steps=2, horizon=1.0)


def test_a_start_that_may_be_one_for_each_particle_is_refused():
    model = dk.MeanFieldSDE(drift=lambda s, p: 0.0, diffusion=lambda s, p: 1.0, initial=torch.zeros(40))
    with pytest.raises(dk.InputError, match=r"initial\[:, None\]"):
        dk.simulate(model, particles=40, steps=2, horizon=1.0)
