"""Steps that are too long or too short, boundaries, and size."""

import dataclasses
import math

import pytest
import torch

import deepkac as dk
from deepkac.core.noise import Noise
from deepkac.particles import catalogue
from deepkac.particles.stepping import refinement


def sde(drift, diffusion, initial, **more):
    noise = diffusion if callable(diffusion) else lambda x: diffusion
    return dk.MeanFieldSDE(
        drift=lambda s, p: drift(s.x), diffusion=lambda s, p: noise(s.x), initial=initial, **more
    )


def assert_moments(model, mean, variance, **sizes):
    """Of the last coordinate, within 4.5 standard errors and a bias of 3% of a deviation or a variance."""
    x = dk.simulate(model, keep="last", **sizes).values[-1, :, -1].double()
    for samples, expected, scale in [(x, mean, variance**0.5), ((x - mean) ** 2, variance, variance)]:
        assert abs(samples.mean() - expected) < 4.5 * samples.std() / len(x) ** 0.5 + 0.03 * scale
    return x


RELAXATION = sde(torch.neg, 1.0, [1.0])


@pytest.mark.parametrize(("h", "steps"), [(2.5, 20), (2.5, 1), (1.9, 4), (0.5, 10)])
def test_a_step_that_is_too_long_is_divided(h, steps):
    decay = math.exp(-h * steps)
    assert_moments(RELAXATION, decay, (1 - decay**2) / 2, particles=3000, steps=steps, horizon=h * steps)


def test_a_long_step_shows_behind_a_fast_mean_and_in_the_noise():
    travelling = dk.MeanFieldSDE(
        drift=lambda s, p: 1000 - 15 * (s.x - s.law.mean), diffusion=lambda s, p: 1.0, initial=[0.0]
    )
    spread = dk.simulate(travelling, particles=3000, steps=5, horizon=0.5).values[-1].var()
    assert spread == pytest.approx(1 / 30, rel=4.5 * (2 / 3000) ** 0.5 + 0.03)
    assert_moments(
        sde(torch.zeros_like, lambda x: x, [1.0]), 1, math.e - 1, particles=50_000, steps=1, horizon=1
    )


def test_an_oscillation_keeps_its_amplitude():
    spring = sde(lambda x: x.flip(-1) * torch.tensor([1.0, -1.0]), 0.0, [1.0, 0.0])
    end = dk.simulate(spring, particles=1, steps=60, horizon=6).values[-1, 0]
    assert end.tolist() == pytest.approx([math.cos(6), -math.sin(6)], abs=0.05)  # undivided: 0.33


def test_divided_steps_keep_their_times_and_records_and_tell_the_fit():
    model = catalogue.linear(theta=-4, beta=3.5)
    record = {"t": lambda s, p: s.t}
    paths = dk.simulate(model, particles=1000, steps=10, horizon=2.5, keep=1, record=record)
    assert paths.scheme.step < 0.25 / 8
    assert paths.records["t"].flatten().tolist() == paths.times.tolist() == [k / 4 for k in range(11)]
    sigma = dk.fit(model, paths, fixed="beta").parameters["sigma"]
    assert abs(sigma.mean - 1) < 4.5 * sigma.stderr < 0.1


@pytest.mark.parametrize(
    "model", [catalogue.linear(), catalogue.cucker_smale(), sde(lambda x: -x.sign(), 0.0, [1.0])]
)
def test_a_sound_step_is_taken_once_and_as_asked(model, monkeypatch):
    plans, run = [], refinement.run
    monkeypatch.setattr(refinement, "run", lambda plan: plans.append(plan) or run(plan))
    paths = dk.simulate(model, particles=20, steps=200, horizon=2.1)
    assert (len(plans), paths.scheme.step, paths.values.dtype) == (1, 2.1 / 200, torch.float32)


def test_given_noise_fixes_the_step_so_a_long_one_is_refused():
    sizes = {"particles": 50, "steps": 20, "horizon": 50, "noise": Noise(0).normal(20, 50, 1)}
    with pytest.raises(dk.NumericalError, match=r"step 2\.5 is too long.*refine=False"):
        dk.simulate(RELAXATION, **sizes)
    x = dk.simulate(RELAXATION, **sizes, refine=False).values
    torch.testing.assert_close(x[1:], -1.5 * x[:-1] + 2.5**0.5 * sizes["noise"], rtol=1e-4, atol=1e-4)


def test_a_step_that_cannot_be_divided_enough_is_named(monkeypatch):
    monkeypatch.setattr(refinement, "_MOST_STEPS", 16)
    with pytest.raises(dk.NumericalError, match=r"step 20 is too long.*more than 64 steps"):
        dk.simulate(RELAXATION, particles=500, steps=4, horizon=80)


def test_a_solution_that_explodes_is_refused_with_its_time():
    with pytest.raises(dk.NumericalError, match=r"at time 1\.0\d*, .* itself explodes"):
        dk.simulate(sde(torch.square, 0.0, [1.0]), particles=2, steps=100, horizon=2)


def test_a_cubic_drift_from_afar_needs_taming_only_without_dividing():
    model, sizes = catalogue.double_well(mean=8), {"particles": 10, "steps": 10, "horizon": 1}
    with pytest.raises(dk.NumericalError, match=r"at time 0\.[45].*tamed"):
        dk.simulate(model, **sizes, refine=False)
    assert dk.simulate(model, **sizes, refine=False, scheme="tamed").values[-1].abs().max() < 3
    assert dk.simulate(model, **sizes).values[-1].abs().max() < 3


@pytest.mark.parametrize(("start", "dtype"), [(1e3, None), (1e4, None), (1e4, torch.float32)])
def test_float32_does_not_lose_the_drift(start, dtype):
    noise = Noise(0).normal(500, 4, 1)
    model, sizes = sde(lambda x: 0.05, 0.01, [start]), {"particles": 4, "steps": 500, "horizon": 1}
    end = dk.simulate(model, **sizes, noise=noise, dtype=dtype).values[-1]
    assert end.dtype == (dtype or torch.float64)
    torch.testing.assert_close(
        end - start, (0.05 + 0.01 * noise.sum(0) / 500**0.5).to(end), atol=1e-3, rtol=0
    )


def test_noise_does_not_hide_a_drift_that_is_below_rounding():
    noise = Noise(0).normal(500, 200, 1)
    sizes = {"particles": 200, "steps": 500, "horizon": 1, "noise": noise}
    moved, still = (dk.simulate(sde(lambda x, b=b: b, 30.0, [1e4]), **sizes).values[-1] for b in (0.1, 0.0))
    assert moved.dtype == torch.float32
    assert (moved - still).mean() == pytest.approx(0.1, abs=4.5 * 1e-3 * (500 / 6 / 200) ** 0.5)


ROOT_VARIANCE = 0.04 * 0.36 / 2 * (1 - math.exp(-2))


def heston_noise(x):
    return x[..., 1:, None].sqrt() * torch.tensor([[1.0, 0.0], [-0.36, 0.48]])


@pytest.mark.parametrize(
    ("model", "mean", "variance"),
    [
        (catalogue.ckls(a=0.04, b=-1, s=0.6, gamma=0.5, x0=0.04, spread=1e-6), 0.04, ROOT_VARIANCE),
        (
            sde(
                lambda x: torch.stack([-x[..., 1] / 2, 0.04 - x[..., 1]], -1),
                heston_noise,
                [0.0, 0.04],
                noise="dense",
                domain=lambda x: x[..., 1] >= 0,
            ),
            0.04,
            ROOT_VARIANCE,
        ),
        (
            sde(
                lambda x: 0.3 - x,
                lambda x: 1.5 * (x * (1 - x)).sqrt(),
                [0.3],
                domain=lambda x: x * (1 - x) > 0,
            ),
            0.3,
            0.21 * 2.25 / 4.25 * (1 - math.exp(-4.25)),
        ),
        (sde(torch.reciprocal, 1.0, [0.3], domain=lambda x: x > 0), 1.6196, 3.09 - 1.6196**2),
    ],
    ids=["past Feller's condition", "Heston", "Jacobi", "Bessel"],
)
def test_a_process_that_stays_in_its_domain_is_simulated(model, mean, variance):
    assert assert_moments(model, mean, variance, particles=8000, steps=50, horizon=1).min() >= 0


@pytest.mark.parametrize(
    "model",
    [
        catalogue.ckls(a=-0.1, b=-1, s=0.3, gamma=0.5, x0=0.02),
        sde(torch.zeros_like, 1.0, [0.2], domain=lambda x: x > 0),
    ],
)
def test_a_process_that_leaves_its_domain_is_refused(model):
    with pytest.raises(dk.NumericalError, match=r"left the model's domain at time .* true process leaves"):
        dk.simulate(model, particles=200, steps=20, horizon=1)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"record": {"x": lambda s, p: s.x}}, "mostly for its records"),
        ({"memory": {"past": dk.Delay(lag=0.9)}}, {}, "mostly for its memories"),
        ({}, {"particles": 10**9, "steps": 1}, "mostly for its particles"),
        ({}, {"keep": "all"}, 'keep="last"'),
        ({}, {"particles": 1, "steps": 10**9}, "steps must be .* 100,000,000"),
    ],
)
def test_a_simulation_that_is_too_large_is_refused_at_once(change, options, message):
    sizes = {"particles": 10**5, "steps": 10**5, "horizon": 1, "keep": "last"}
    with pytest.raises(dk.InputError, match=message):
        dk.simulate(dataclasses.replace(catalogue.linear(), **change), **sizes | options)
