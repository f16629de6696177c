"""A researcher's own memory and estimator."""

import math
from dataclasses import dataclass

import pytest
import torch
from torch.distributions import Normal

import deepkac as dk
from deepkac.particles import catalogue


@dataclass(frozen=True, kw_only=True)
class Fading(dk.Memory):
    rate: str

    def start(self, value, p):
        return 0 * value

    def step(self, memory, previous, value, h, p):
        z = (p[self.rate] * h).clamp(min=1e-30)
        average = -(-z).expm1() / z
        return (-z).exp() * (memory - previous) + average * (previous - value) + value


def remembering(memory):
    return dk.MeanFieldSDE(
        drift=lambda s, p: p.pull * s.memory.trend - s.x,
        diffusion=lambda s, p: p.sigma,
        memory={"trend": memory},
        parameters={"pull": -2.0, "rate": dk.Positive(2.0), "sigma": dk.Positive(0.5)},
        initial=torch.ones(1, dtype=torch.float64),
    )


def test_an_outside_memory_gives_the_fit_of_the_built_in_one_that_it_imitates():
    own, built_in = remembering(Fading(rate="rate")), remembering(dk.ExponentialMemory(rate="rate"))
    paths, same = (dk.simulate(model, particles=50, steps=60, horizon=3.0) for model in (own, built_in))
    torch.testing.assert_close(paths.values, same.values)
    paths.values[:7, :9] = math.nan  # some units enter late
    first, second = (dk.fit(model, paths, history="entry").parameters for model in (own, built_in))
    assert all(abs(first[name].mean - found.mean) < 1e-2 * found.stderr for name, found in second.items())


@pytest.mark.parametrize(
    "memory",
    [
        Fading(rate="rate"),
        dk.RunningIntegral(),
        dk.RunningMean(),
        dk.RunningMax(),
        dk.ExponentialMemory(rate="rate"),
        dk.Delay(lag=0.33),
        dk.StoppedPath(summary=lambda past, p: past.x.mean(0)),
    ],
)
def test_memories_keep_the_contract(memory):
    dk.testing.check_memory(memory, {"rate": 2.0}, dim=2)


def test_a_broken_memory_is_refused_by_name():
    with pytest.raises(dk.InputError, match=r"Mine lacks step\(memory, previous, value, h, p\)"):
        remembering(type("Mine", (dk.Memory,), {"start": Fading.start})())
    flat = type("Mine", (Fading,), {"start": lambda self, value, p: value.sum(-1)})(rate="rate")
    with pytest.raises(dk.InputError, match=r"Mine.start returned shape \(5,\)"):
        dk.simulate(remembering(flat), particles=5, steps=4, horizon=1.0)


def test_a_memory_that_mixes_replicates_is_refused():
    mixing = type("Mine", (Fading,), {"step": lambda self, m, before, x, h, p: m + h * (x - x.mean(0))})
    with pytest.raises(dk.InputError, match="memory 'tried' depends on the leading axes"):
        dk.testing.check_memory(mixing(rate="rate"))


class Euler(dk.Estimator):
    def __init__(self, weight=1.0):
        self.weight = weight

    def log_density(self, increments):
        s, h = increments.start, increments.h
        law = Normal(s.x + h * increments.drift(s), increments.diffusion(s).abs() * h.sqrt())
        return self.weight * law.log_prob(increments.end.x).sum(-1)


@pytest.mark.parametrize("weight", [1.0, 1e-6])
def test_the_euler_density_at_any_scale_gives_the_euler_estimator(weight):
    paths = dk.simulate(catalogue.linear(), particles=100, steps=100, horizon=5.0)
    paths.values[10:20, :30] = math.nan
    start = catalogue.linear(theta=0.0, beta=0.0, sigma=0.1)
    own, built_in = (dk.fit(start, paths, estimator=each) for each in (Euler(weight), "euler"))
    assert own.log_likelihood == pytest.approx(weight * built_in.log_likelihood)
    for name, found in built_in.parameters.items():
        assert abs(own.parameters[name].mean - found.mean) < 0.02 * found.stderr
        assert own.parameters[name].stderr == pytest.approx(found.stderr, rel=0.1)
    torch.testing.assert_close(own.residuals, built_in.residuals, atol=1e-2, rtol=0, equal_nan=True)


class Exact(dk.Estimator):
    def log_density(self, increments):
        p, decay = increments.p, (-increments.p.rate * increments.h).exp()
        law = Normal(decay * increments.start.x + p.shift, p.sigma * ((1 - decay**2) / (2 * p.rate)).sqrt())
        return law.log_prob(increments.end.x).sum(-1)


def test_an_exact_density_is_right_where_the_step_is_far_too_long_for_euler(tmp_path):
    model = dk.MeanFieldSDE(
        drift=lambda s, p: p.shift - p.rate * s.x,
        diffusion=lambda s, p: p.sigma,
        parameters={"rate": dk.Positive(1.0), "sigma": dk.Positive(1.0), "shift": 0.0},
        initial=torch.zeros(1),
    )
    paths = dk.simulate(model, particles=50, steps=20_000, horizon=100.0, keep=200)
    start, runtime = (
        model.with_parameters(rate=3.0, sigma=0.2),
        dk.Runtime(checkpoints=dk.Checkpoints(tmp_path)),
    )
    large, simple = (
        dk.fit(start, paths, estimator=Exact(), runtime=runtime),
        dk.fit(start, paths, estimator=Exact(), fixed="shift"),
    )
    assert all(
        abs(found.mean - model.values[name]) < 5 * found.stderr < 0.2
        for name, found in large.parameters.items()
    )
    assert dk.compare(simple=simple, large=large, level=1e-3).best == "simple"
    assert max(large.profile("rate")[1]) == pytest.approx(0, abs=0.01)
    assert "Exact" in str(large)


@pytest.mark.parametrize("estimator", [Euler(), dk.Estimator("corrected"), dk.Estimator("euler")])
def test_estimators_keep_the_contract(estimator):
    dk.testing.check_estimator(estimator)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({}, "Mine lacks log_density"),
        ({"log_density": Euler(-1.0).log_density}, "change its sign"),
        ({"log_density": lambda self, increments: increments.end.x}, r"returned shape \(4, 5, 1\)"),
        ({"log_density": lambda self, increments: increments.end.x.sum(-1) * math.nan}, "not finite"),
    ],
)
def test_a_broken_estimator_is_refused_by_name(methods, message):
    paths = dk.simulate(catalogue.linear(), particles=5, steps=4, horizon=0.1)
    with pytest.raises(dk.InputError, match=message):
        dk.fit(catalogue.linear(), paths, estimator=type("Mine", (dk.Estimator,), methods)())
