import dataclasses
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import deepkac as dk
from deepkac.core.noise import Noise
from deepkac.particles import catalogue
from deepkac.particles.catalogue import liu_qiao
from deepkac.particles.inference import likelihood, products, scoring
from deepkac.particles.model.law import Law


def estimates(fit):
    return [estimate.mean for estimate in fit.parameters.values()]


def assert_near_truth(fit, model):
    """And with errors of the size that the Fisher information gives, as they are for a true model."""
    fisher, freedom = fit.sandwich.inverse_information.diagonal() ** 0.5, fit.sandwich.freedom
    for (name, estimate), quantile in zip(fit.parameters.items(), stats.t.ppf(0.975, freedom), strict=True):
        assert abs(estimate.mean - model.values[name]) < 4.5 * estimate.stderr < math.inf, name
        assert 0.999 < estimate.half_width / (quantile * estimate.stderr) < 1.5, name
    ratios = np.log([estimate.stderr for estimate in fit.parameters.values()] / fisher)
    assert abs(ratios.mean()) < min(0.55, 4.5 * (2 * freedom.mean()) ** -0.5)


def coverage(fits, model):
    intervals = {
        name: np.array([fit.parameters[name].interval for fit in fits]).T for name in fits[0].parameters
    }
    return {
        name: ((low < model.values[name]) & (model.values[name] < high)).mean()
        for name, (low, high) in intervals.items()
    }


def assert_covers(fits, model):
    """Often enough, and not by being wide: a true 95% interval reaches about twice the typical error."""
    assert min(coverage(fits, model).values()) > 0.95 - 4 * (0.95 * 0.05 / len(fits)) ** 0.5
    for name in fits[0].parameters:
        errors = [fit.parameters[name].mean - model.values[name] for fit in fits]
        reach = (
            np.median([fit.parameters[name].half_width for fit in fits]) / np.mean(np.square(errors)) ** 0.5
        )
        assert reach == pytest.approx(1.96, rel=4.5 / (2 * len(fits)) ** 0.5), name


def common_noise(steps, replicates, particles):
    noise = Noise(1)
    return 0.8 * noise.normal(steps, replicates, particles, 1) + 0.6 * noise.normal(steps, replicates, 1, 1)


@pytest.fixture(scope="module")
def paths(samples):
    return samples(catalogue.linear(), 1)[0]


def test_euler_is_least_squares_with_gaps_and_irregular_times(paths):
    kept = [0, 1, 2, 4, 5, 8, 9, 10, 14, 15, 16, 17, 20, 30]
    times, x = paths.times[kept].numpy(), paths.values[kept, :, 0].numpy()
    x[:4, :10] = x[6, 20:30] = x[11:, 50] = x[:, 99] = np.nan
    fit = dk.fit(catalogue.linear(), dk.read_paths(x, time=times), estimator="euler", errors="independent")
    root = np.sqrt(np.diff(times))[:, None]
    response, design = (
        np.diff(x, axis=0) / root,
        np.stack([x, np.nanmean(x, 1, keepdims=True) + 0 * x], -1)[:-1] * root[..., None],
    )
    used = ~np.isnan(response)
    drift, (squares,), *_ = np.linalg.lstsq(design[used], response[used])
    sigma = (squares / used.sum()) ** 0.5
    errors = sigma * np.linalg.inv(design[used].T @ design[used]).diagonal() ** 0.5
    density = stats.norm.logpdf(np.diff(x, axis=0), design @ drift * root, sigma * root)[used].sum()
    assert estimates(fit) == pytest.approx([*drift, sigma], rel=1e-6)
    assert [e.stderr for e in fit.parameters.values()] == pytest.approx(
        [*errors, sigma / (2 * used.sum()) ** 0.5], rel=1e-3
    )
    assert fit.log_likelihood == pytest.approx(density)
    assert (fit.aic, fit.bic) == pytest.approx((6 - 2 * density, 3 * np.log(used.sum()) - 2 * density))
    assert (fit.increments, dict(fit.skipped)) == (used.sum(), {"an end is missing": 20})
    assert "Skipped 20 increments" in str(fit)


def test_single_path_is_the_formula_of_the_paper(paths):
    fit = dk.fit(catalogue.linear(), paths, fixed=["beta", "sigma"], estimator=dk.Estimator("single_path", 7))
    assert estimates(fit) == pytest.approx([float(liu_qiao.single_path_estimates(paths, 1.0)[7])], rel=1e-7)
    assert (fit.increments, fit.fixed) == (30, {"beta": 1, "sigma": 1})


def test_default_intervals_cover_and_eulers_do_not(samples):
    model = catalogue.linear()
    data = samples(model, 100, particles=200)
    fits = [dk.fit(model, sample) for sample in data]
    assert_covers(fits, model)
    ratios = np.mean([[e.stderr for e in fit.parameters.values()] for fit in fits], 0) / np.std(
        [estimates(f) for f in fits], 0
    )
    assert ratios == pytest.approx(1, abs=4.5 / 200**0.5)
    assert sum(bool(fit.warnings) for fit in fits) <= 5
    assert coverage([dk.fit(model, sample, estimator="euler") for sample in data[:40]], model)["sigma"] < 0.7


@pytest.mark.parametrize("name", catalogue.MODELS)
def test_every_model_is_recovered_from_other_starting_values(name, samples):
    model = catalogue.MODELS[name]()
    (data,) = samples(
        model, 1, particles=60 if name == "cucker_smale" else 1000, steps=40, horizon=4, substeps=100
    )
    fit = dk.fit(model.with_parameters(dict.fromkeys(model.values, 0.3)), data)
    assert_near_truth(fit, model)
    assert fit.model.values == dict(zip(fit.parameters, estimates(fit), strict=True))


def test_fast_relaxation_leaves_no_bias():
    decay, noise = math.exp(-1.5), Noise(0, dtype=torch.float64).normal(20, 5000)
    x = [noise[0]]
    for z in noise[1:]:
        x.append(decay * x[-1] + ((1 - decay**2) / 3) ** 0.5 * z)
    fit = dk.fit(catalogue.linear(), dk.read_paths(torch.stack(x), dt=1), fixed={"beta": 0})
    theta, sigma = fit.parameters.values()
    assert abs(theta.mean + 1.5) < 4.5 * theta.stderr
    assert abs(sigma.mean - 1) < 4.5 * sigma.stderr
    exact = ((1 - decay**2) / 95_000) ** 0.5 / decay  # the error of the autoregression's logarithm
    assert 0.7 < theta.stderr / exact < 1.8
    assert theta.half_width < 10 * exact


@pytest.mark.parametrize(("scheme", "keep"), [("euler", 1), ("euler", 2), ("tamed", 1)])
def test_simulated_paths_get_the_correction_for_their_scheme(scheme, keep):
    model = catalogue.linear()
    data = dk.simulate(model, particles=5000, steps=20 * keep, horizon=4, keep=keep, scheme=scheme)
    assert_near_truth(dk.fit(model, data), model)


def test_a_running_maximum_is_corrected_for_peaks_between_observations(samples):
    model = dataclasses.replace(
        catalogue.delay(beta=0, kappa=0.8, theta=-1.3, x0=0), memory={"past": dk.RunningMax()}
    )
    assert_near_truth(dk.fit(model, samples(model, 1, particles=1500, substeps=300)[0], fixed="beta"), model)


def test_a_step_too_coarse_for_the_model_widens_the_intervals(samples):
    rotation = torch.tensor([[-0.2, 4.0], [-4.0, -0.2]], dtype=torch.float64)
    model = dk.MeanFieldSDE(
        drift=lambda s, p: p.speed * s.x @ rotation,
        diffusion=lambda s, p: 0.2,
        parameters={"speed": 1},
        initial=[2, 0],
    )
    fit = dk.fit(model, samples(model, 1, substeps=300)[0])
    speed = fit.parameters["speed"]
    assert abs(speed.mean - 1) > 5 * speed.stderr
    assert speed.interval[0] < 1 < speed.interval[1]
    assert speed.half_width < 4 * abs(speed.mean - 1)
    assert "every other time" in fit.warnings[0]


def test_dense_noise_and_array_parameters(samples):
    model = dk.MeanFieldSDE(
        drift=lambda s, p: s.x @ p.A.T + s.law.mean,
        diffusion=lambda s, p: p.L.tril() * (1 + 0.3 * s.x[..., :1, None].tanh()),
        noise="dense",
        parameters={"A": [[-1, 0.5], [0, -1.5]], "L": [[1, 0], [0.5, 0.7]]},
        initial=[1, 1],
    )
    (data,) = samples(model, 1, particles=200)
    data.values[5, :20] = math.nan
    fit = dk.fit(model.with_parameters(A=np.zeros((2, 2)), L=2 * np.eye(2)), data, fixed=["L[0,1]"])
    assert_near_truth(fit, model)
    assert len(fit.parameters) == 7


def test_a_dense_diagonal_with_a_silent_coordinate_is_the_diagonal_model(samples):
    model = catalogue.cucker_smale()
    dense = dataclasses.replace(model, noise="dense", diffusion=lambda s, p: model.diffusion(s, p)[:, None])
    (data,) = samples(model, 1, particles=30, substeps=2)
    plain, full = dk.fit(model, data), dk.fit(dense, data)
    assert estimates(full) == pytest.approx(estimates(plain), rel=1e-5)
    assert "not in the likelihood: x0" in str(full)


@pytest.mark.parametrize("scale", [1e-7, 1e7])
@pytest.mark.parametrize("sigma", [1.0, dk.Positive(1.0)])
def test_the_units_of_the_data_do_not_matter(paths, scale, sigma):
    model = dataclasses.replace(catalogue.linear(), parameters={"theta": 0, "beta": 0, "sigma": sigma})
    scaled = dk.fit(model, dataclasses.replace(paths, values=paths.values * scale))
    assert estimates(scaled) == pytest.approx(
        np.multiply(estimates(dk.fit(model, paths)), [1, 1, scale]), rel=1e-4
    )


def test_common_noise_is_flagged_and_allowed_for(samples):
    model = catalogue.linear(beta=-1.5, x0=3)
    data = samples(model, 100, substeps=10, noise=common_noise(300, 100, 100))
    fits = [dk.fit(model, sample) for sample in data]
    assert_covers(fits, model)
    assert all(fit.checks["cross_correlation"].flagged for fit in fits)
    assert (
        coverage([dk.fit(model, sample, errors="independent") for sample in data[:30]], model)["beta"] < 0.7
    )


def test_parameters_that_the_data_cannot_separate_are_named(paths, samples):
    alone = dk.fit(catalogue.linear(), dataclasses.replace(paths, values=paths.values[:, :1]))
    assert alone.unidentified == ["theta", "beta"]
    assert alone.parameters["theta"].interval == (-math.inf, math.inf)
    assert alone.parameters["sigma"].stderr == pytest.approx(60**-0.5, rel=0.45)
    assert "separate theta, beta" in str(alone)
    decayed = catalogue.linear(beta=-1, x0=0)
    fit = dk.fit(decayed, samples(decayed, 1, steps=100, horizon=10, substeps=5)[0])
    assert fit.weak == ["beta"]
    assert "(theta)" in fit.warnings[0]


def relaxing(count, units, level=0.0, h=0.1):
    """Exact stationary paths of dX = -(X - level) dt + dW/2."""
    noise, decay = Noise(0, dtype=torch.float64).normal(count, units) / 8**0.5, math.exp(-h)
    x = [noise[0]]
    for z in noise[1:]:
        x.append(decay * x[-1] + (1 - decay**2) ** 0.5 * z)
    return dk.read_paths(level + torch.stack(x), dt=h)


def with_sigma(drift, **parameters):
    return dk.MeanFieldSDE(
        drift=drift,
        diffusion=lambda s, p: p.sigma,
        parameters=parameters | {"sigma": dk.Positive(0.5)},
        initial=torch.distributions.Normal(0.0, 1.0),
    )


@pytest.mark.parametrize("level", [-100, 100])
def test_a_start_where_a_rate_hides_its_level_is_left_behind(level):
    model = with_sigma(lambda s, p: -p.k * (s.x - p.mu), k=1, mu=level)
    assert_near_truth(dk.fit(model.with_parameters(k=0, mu=0), relaxing(100, 50, level)), model)


def test_a_capacity_that_runs_off_to_infinity_is_brought_back():
    model = with_sigma(lambda s, p: p.r * s.x * (1 - s.x / p.capacity), r=1, capacity=50)
    assert_near_truth(dk.fit(model.with_parameters(r=0, capacity=1), relaxing(100, 50, 50)), model)


def test_a_frequency_is_found_beyond_the_nearest_maximum(samples):
    model = with_sigma(lambda s, p: p.a * torch.sin(p.w * s.t) - s.x, a=1, w=3)
    (data,) = samples(model, 1, particles=50, steps=100, horizon=10, substeps=10)
    assert_near_truth(dk.fit(model.with_parameters(a=0.5, w=1), data), model)


def test_a_start_on_a_saddle_is_left_behind():
    model = with_sigma(lambda s, p: -(p.a**2) * s.x, a=1)
    assert_near_truth(dk.fit(model.with_parameters(a=0), relaxing(100, 50)), model)


@pytest.mark.parametrize(
    "pull",
    [
        lambda s: s.law.pairwise(lambda x, y: (y - x).sign()),
        lambda s: s.law.pairwise(lambda x, y: (1e4 * (y - x)).tanh()),
        lambda s: -s.x.sign(),
    ],
    ids=["kernel", "steep kernel", "state"],
)
def test_a_drift_that_jumps_leaves_no_bias(pull, samples):
    model = dataclasses.replace(with_sigma(lambda s, p: p.pull * pull(s), pull=1), initial=[0.0])
    (data,) = samples(model, 1, particles=20, steps=100, horizon=2, substeps=10)
    assert_near_truth(dk.fit(model, data), model)


def test_a_particle_that_is_moved_does_not_meet_the_place_that_it_left():
    x = torch.tensor([[0.0], [1.0], [2.0]])
    moved = Law(x).seen_from(x + 1e-3).pairwise(lambda own, other: (other - own).sign())
    assert moved.flatten().tolist() == pytest.approx([2 / 3, 0, -2 / 3], abs=1e-6)


def test_a_threshold_is_refused_unless_it_is_fixed():
    model = with_sigma(lambda s, p: -torch.where(s.x > p.c, p.k, 1.0) * s.x, k=1, c=0.2)
    with pytest.raises(dk.InputError, match=r"jumps as c changes.*fixed="):
        dk.fit(model, relaxing(50, 50))
    assert_near_truth(dk.fit(model, relaxing(50, 50), fixed="c"), model)


def test_a_stretch_of_an_older_process_is_recognised(samples):
    model = catalogue.memory(beta=0, kappa=-2, rate=4)
    (data,) = samples(model, 1, particles=1000, steps=60, horizon=6, substeps=20)
    fit = dk.fit(model, dk.read_paths(data.values[20:], dt=0.1), fixed="beta")
    assert_near_truth(fit, model)
    assert "begun before the data" in " ".join(fit.notes)


def test_noise_that_vanishes_at_a_boundary_leaves_no_bias():
    """A square-root process past Feller's condition, sampled exactly and as `simulate` makes it."""
    model = catalogue.ckls(a=0.04, b=-1, s=0.6, gamma=0.5, x0=0.04)
    generator, scale, x = np.random.default_rng(0), -0.09 * math.expm1(-0.05), [np.full(100, 0.04)]
    for _ in range(60):
        x.append(scale * generator.noncentral_chisquare(4 / 9, x[-1] * math.exp(-0.05) / scale))
    for data in dk.read_paths(np.array(x), dt=0.05), dk.simulate(model, particles=100, steps=60, horizon=3):
        fit = dk.fit(catalogue.ckls(a=0.1), data)
        for (name, estimate), spread in zip(fit.parameters.items(), [0.003, 0.2, 0.025, 0.015], strict=True):
            assert abs(estimate.mean - model.values[name]) < 4.5 * estimate.stderr, name
            assert 0.6 < estimate.stderr / spread < 1.6, name


def test_many_parameters_take_fewer_clusters_and_get_the_same_sums(monkeypatch):
    model = dataclasses.replace(with_sigma(lambda s, p: s.x @ p.A.T, A=-np.eye(5)), initial=np.ones((1, 5)))
    data = dk.simulate(model, particles=20, steps=80, horizon=4)
    monkeypatch.setattr(likelihood, "_CLUSTER_NUMBERS", 40 * 26**2)
    fit = dk.fit(model, data)
    assert_near_truth(fit, model)
    assert len(fit.sandwich.scores) == 40
    monkeypatch.setattr(products, "_MOST_PAIRS_BY_TIME", math.inf)
    np.testing.assert_allclose(dk.fit(model, data).covariance, fit.covariance, atol=1e-7)


def test_bounds_hold(paths):
    model = catalogue.linear().with_parameters(theta=dk.Positive(1.0), beta=dk.Bounded(0.5, -3, 3))
    fit, pinned = dk.fit(model, paths), dk.fit(catalogue.linear(), paths, fixed={"theta": 0})
    assert 0 < fit.parameters["theta"].mean < 1e-4
    assert fit.parameters["theta"].interval[0] == 0
    assert estimates(fit)[1:] == pytest.approx(estimates(pinned), abs=1e-3)
    assert "theta is at its bound" in str(fit)


@pytest.mark.parametrize(
    ("model", "history", "start", "lost"),
    [
        (catalogue.delay(), "auto", 0, 99 * 5 + 5 + 5),  # at the start, after the entry, after the long gap
        (catalogue.delay(), "entry", 0, 5),
        (catalogue.memory(rate=8), "auto", 0, 5 + 5),
        (catalogue.memory(rate=8), "unknown", 0, 99 * 5 + 5 + 5),
        (catalogue.memory(rate=8), "auto", 7, 99 * 5 + 5 + 5),
        (catalogue.path_ou(), "auto", 0, 0),  # it remembers only the law
        (dataclasses.replace(catalogue.delay(), memory={"past": dk.RunningMean()}), "auto", 0, 20),
    ],
)
def test_increments_with_an_unknown_past_are_skipped_and_counted(paths, model, history, start, lost):
    values = paths.values.clone()
    values[:10, 0] = values[12:18, 1] = values[20, 2] = math.nan
    data = dk.Paths(times=paths.times + start, values=values)
    fit = dk.fit(model, data, history=history, fixed=["rate"] if "rate" in model.values else [])
    assert sum(fit.skipped.values()) == 7 + 2 + lost
    assert fit.increments == 3000 - 10 - 7 - 2 - lost == fit.residuals.isfinite().sum()


def test_windows_and_the_sample_of_a_large_fit_change_nothing(samples, monkeypatch):
    model = catalogue.memory()
    (data,) = samples(model, 1, particles=4000, substeps=4)
    whole = dk.fit(model, data)
    monkeypatch.setitem(likelihood._WINDOW, "cpu", 12_000)
    pieces = dk.fit(model, data)
    assert pieces.scoring.likelihood.is_large
    for a, b in zip(whole.parameters.values(), pieces.parameters.values(), strict=True):
        assert a.stderr < 1
        assert (a.mean, a.stderr) == pytest.approx((b.mean, b.stderr), abs=0.01 * a.stderr)
    assert whole.log_likelihood == pytest.approx(pieces.log_likelihood, abs=0.01)


def test_replicates_are_pooled_with_a_law_each():
    model = catalogue.linear()
    data = dk.simulate(model, particles=3, steps=30, horizon=3, replicates=300)
    fit = dk.fit(model, data)
    assert_near_truth(fit, model)
    assert fit.increments == 27_000


def test_lightning_takes_the_same_steps(paths):
    assert (
        dk.fit(catalogue.linear(), paths, runtime=dk.Runtime()).parameters
        == dk.fit(catalogue.linear(), paths).parameters
    )


def test_a_checkpoint_resumes_its_own_fit_only(paths, tmp_path):
    def fit(data, **options):
        return dk.fit(
            catalogue.linear(), data, runtime=dk.Runtime(checkpoints=dk.Checkpoints(tmp_path)), **options
        )

    assert fit(paths).parameters == fit(paths).parameters
    edited = paths.values.clone()
    edited[3, 4] += 0.1
    for data, options in [(dataclasses.replace(paths, values=edited), {}), (paths, {"estimator": "euler"})]:
        with pytest.raises(dk.InputError, match="another problem"):
            fit(data, **options)


def test_the_profile_is_the_likelihood_with_one_parameter_fixed(paths):
    fit = dk.fit(catalogue.linear(), paths, estimator="euler")
    grid, heights = fit.profile("theta")
    held = dk.fit(catalogue.linear(), paths, estimator="euler", fixed={"theta": grid[0]})
    assert heights[0] == pytest.approx(held.log_likelihood - fit.log_likelihood, abs=0.01)


def test_not_converging_is_an_error(paths, monkeypatch):
    monkeypatch.setattr(scoring, "MOST_STEPS", 2)
    with pytest.raises(dk.NumericalError, match=r"did not converge.*theta ="):
        dk.fit(catalogue.linear(), paths)


@pytest.mark.parametrize(
    ("model", "values", "options", "message"),
    [
        (catalogue.linear(), [1, 2, 3], {}, "only 2 usable increments"),
        (catalogue.linear(), [1], {}, "one time only"),
        (catalogue.delay(lag=20), [1, 2, 4, 3] * 3, {}, "11 were skipped because a memory"),
        (catalogue.linear(), [math.nan] * 9, {}, "Every point"),
        (catalogue.linear(), [1, 2, math.inf, 3, 4, 2, 1], {}, "infinite at time 2, unit 0"),
        (catalogue.ckls(), [1, 2, 3, -1, 2, 1, 2, 3], {}, r"\[-1.0\] at time 3, unit 0 is outside"),
        (
            dataclasses.replace(catalogue.ckls(), domain=None),
            [1, 2, 3, -1, 2, 1, 2, 3],
            {},
            "diffusion.*time 3",
        ),
        (
            dataclasses.replace(catalogue.ckls(), domain=None),
            [*(2 + np.sin(np.arange(40) ** 2)), -3],
            {},
            "diffusion.*time 40",
        ),
        (catalogue.cucker_smale(), [1, 2, 3], {}, "2 coordinates"),
        (catalogue.linear(), [1, 2, 3], {"fixed": ["gamma"]}, "no parameter 'gamma'"),
        (catalogue.linear(), [1, 2, 3], {"fixed": ["theta", "beta", "sigma"]}, "nothing to estimate"),
        (catalogue.linear(), [1, 2, 3], {"estimator": "exact"}, "Unknown estimator"),
        (catalogue.linear(), [[1, 2]] * 9, {}, "never change"),
    ],
)
def test_bad_input_names_its_place(model, values, options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.fit(model, dk.read_paths(values, dt=1), **options)


@pytest.mark.parametrize("drift", [lambda s, p: p.beta * s.x.mean(0), lambda s, p: p.beta * s.x - s.x.mean()])
def test_a_drift_that_mixes_times_or_replicates_is_refused(paths, drift):
    model = dataclasses.replace(catalogue.linear(), drift=drift)
    with pytest.raises(dk.InputError, match=r"ax[ei]s"):
        dk.fit(model, paths)
    with pytest.raises(dk.InputError, match=r"ax[ei]s"):
        dk.simulate(model, particles=5, steps=5, horizon=1, replicates=3)


def test_float32_constants_serve_a_float64_fit():
    mixing, layer = torch.tensor([[1.0, 0.5], [0.0, 1.0]]), torch.nn.Linear(2, 2)
    model = dataclasses.replace(
        catalogue.linear(dim=2), drift=lambda s, p: p.theta * s.x @ mixing + 0 * layer(s.x) + p.beta
    )
    assert_near_truth(dk.fit(model, dk.simulate(model, particles=200, steps=20, horizon=2)), model)


def test_comparison_finds_a_memory_and_is_not_fooled_by_common_noise(samples):
    plain, delayed = catalogue.linear(beta=-1.5, x0=3), catalogue.delay(beta=-1.5, x0=3)
    (data,) = samples(delayed, 1)
    comparison = dk.compare(dk.fit(delayed, data), none=dk.fit(plain, data))
    assert comparison.best == "delay"
    assert {fit.increments for fit in comparison.fits.values()} == {2500}
    assert "Keep delay" in str(comparison)

    larger = dataclasses.replace(
        plain, drift=lambda s, p: plain.drift(s, p) + p.c, parameters={**plain.parameters, "c": 0}
    )
    pairs = [
        (dk.fit(plain, d), dk.fit(larger, d))
        for d in samples(plain, 50, substeps=10, noise=common_noise(300, 50, 100))
    ]
    assert (
        np.mean([dk.compare(small=a, large=b).best == "large" for a, b in pairs])
        < 0.05 + 4 * (0.05 * 0.95 / 50) ** 0.5
    )
    assert np.mean([b.aic < a.aic for a, b in pairs]) > 0.5
    with pytest.raises(dk.InputError, match="different data"):
        dk.compare(pairs[0][0], pairs[1][1])


def test_the_gain_of_euler_fits_is_their_difference_in_log_likelihood(samples):
    (data,) = samples(catalogue.memory(), 1)
    a, b = (dk.fit(model, data, estimator="euler") for model in (catalogue.linear(), catalogue.memory()))
    assert dk.compare(a, b).contests["memory"].gain == pytest.approx(
        b.log_likelihood - a.log_likelihood, abs=0.01
    )


def test_a_memory_that_is_not_there_does_not_stop_the_fit(samples):
    for data in samples(catalogue.linear(), 3):
        assert (
            dk.fit(catalogue.memory(), data).log_likelihood
            > dk.fit(catalogue.linear(), data).log_likelihood - 0.1
        )


def test_interest_rates_give_the_published_fit(public_data):
    rates = pd.read_csv(public_data / "Irates.csv").query("212 <= rownames <= 509")
    fit = dk.fit(catalogue.ckls(), dk.read_paths(rates, columns=["r1"], dt=1 / 12), estimator="euler")
    assert estimates(fit) == pytest.approx([2.07643, -0.26315, 0.13008, 1.45187], abs=1e-5)
    assert fit.log_likelihood == pytest.approx(-237.8786, abs=1e-4)


def test_fish_align_and_their_residuals_are_flagged(public_data):
    velocities = dk.read_paths(public_data / "test_trajectories.npy", dt=1).values.diff(dim=0)
    fit = dk.fit(catalogue.linear(), dk.read_paths(velocities, dt=1), estimator="euler")
    assert estimates(fit)[:2] == pytest.approx([-0.077, 0.076], abs=5e-4)
    assert fit.checks["autocorrelation"].value == pytest.approx(0.32, abs=0.005)
    assert fit.checks["autocorrelation"].flagged


def test_exchange_rates_show_common_noise_and_a_jump(public_data):
    rates = dk.read_paths(public_data / "monthly.csv", time="Date", id="Country", time_unit="year")
    fit = dk.fit(catalogue.linear(), dataclasses.replace(rates, values=rates.values.log()))
    assert fit.checks["cross_correlation"].flagged
    assert fit.checks["cross_correlation"].value == pytest.approx(0.37, abs=0.1)
    assert "Venezuela" in str(fit)
    assert fit.paths.time_unit == "year"


def test_simulating_and_fitting_import_neither_lightning_nor_pandas():
    code = (
        "import sys, deepkac as dk; from deepkac.particles.catalogue import linear;"
        "dk.fit(linear(), dk.simulate(linear(), particles=9, steps=9, horizon=1));"
        "sys.exit(', '.join({'pytorch_lightning', 'pandas', 'sympy', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("mean", [lambda s: s.x.mean(), lambda s: s.x.mean(0), lambda s: s.law.mean.amax()])
def test_mixing_times_is_refused_even_where_the_start_hides_it(mean):
    paths = dk.simulate(catalogue.linear(), particles=30, steps=10, horizon=1.0)
    model = dk.MeanFieldSDE(
        drift=lambda s, p: p.theta * (s.x - mean(s)), diffusion=lambda s, p: 1.0, parameters={"theta": 0.0}
    )
    with pytest.raises(dk.InputError, match="leading axes"):
        dk.fit(model, paths)
