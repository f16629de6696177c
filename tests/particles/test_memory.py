"""Each memory and each statistic of the law, against a naive loop on a system whose mean moves."""

import dataclasses

import numpy as np
import pytest
import torch
from torch.distributions import Normal

import deepkac as dk
from deepkac.particles.catalogue import linear
from deepkac.particles.inference.panel import Panel
from deepkac.particles.model.law import Law
from deepkac.particles.model.parameters import Parameters


def watched(s, p):
    return s.x * s.law.mean + s.t


def interpolated(times, values, at):
    return np.apply_along_axis(lambda column: np.interp(at, times, column), 0, values)


def exponential(t, f):
    fine = np.linspace(t[0], t[-1], 4001)
    return np.trapezoid(
        1.5 * np.exp(-1.5 * (t[-1] - fine))[:, None, None] * interpolated(t, f, fine), fine, axis=0
    )


CASES = {
    "integral": (dk.RunningIntegral(watched), lambda t, f: np.trapezoid(f, t, axis=0)),
    "mean": (dk.RunningMean(watched), lambda t, f: np.trapezoid(f, t, axis=0) / t[-1] if t[-1] else f[0]),
    "exponential": (dk.ExponentialMemory(of=watched, rate=1.5), exponential),
    "rate by name": (dk.ExponentialMemory(of=watched, rate="sigma"), exponential),
    "rate by function": (dk.ExponentialMemory(of=watched, rate=lambda p: -3 * p.theta), exponential),
    "max": (dk.RunningMax(watched), lambda t, f: f.max(0)),
    "min": (dk.RunningMin(watched), lambda t, f: f.min(0)),
    **{
        f"lag {lag}": (dk.Delay(of=watched, lag=lag), lambda t, f, lag=lag: interpolated(t, f, t[-1] - lag))
        for lag in (0.3, 0.37, 0.04)
    },
    "history": (
        dk.Delay(of=watched, lag=0.35, history=lambda t: 2 * t),
        lambda t, f: interpolated(t, f, t[-1] - 0.35) if t[-1] > 0.35 else 0 * f[0] + 2 * (t[-1] - 0.35),
    ),
    "path": (
        dk.StoppedPath(of=watched, summary=lambda past, p: (past.t * (past.x - past.law.mean)).amax(0)),
        lambda t, f: (t[:, None, None] * (f - f.mean(1, keepdims=True))).max(0),
    ),
}


def with_memory(memory):
    base = linear(sigma=1.5, dim=2)
    return dataclasses.replace(
        base, drift=lambda s, p: base.drift(s, p) - 0.1 * s.memory.m, memory={"m": memory}
    )


def scanned(model, paths):
    p = Parameters(model.space, model.space.values, torch.float64, torch.device("cpu"))
    return Panel(model, paths, torch.device("cpu")).state((0, len(paths.times) - 1), p).memory.m


def naive(rule, paths):
    t, x = paths.times.numpy(), paths.values.numpy()
    f = x * x.mean(1, keepdims=True) + t[:, None, None]
    return np.stack([rule(t[:k], f[:k]) for k in range(1, len(t) + 1)])


@pytest.mark.parametrize("name", CASES)
def test_steps_and_scans_agree_with_a_naive_loop(name):
    memory, rule = CASES[name]
    model, record = with_memory(memory), {"m": lambda s, p: s.memory.m}
    paths = dk.simulate(model, particles=5, steps=13, horizon=1.3, record=record, dtype=torch.float64)
    np.testing.assert_allclose(paths.records["m"], naive(rule, paths), atol=1e-5)
    np.testing.assert_allclose(scanned(model, paths), paths.records["m"], atol=1e-12)
    kept = [0, 1, 4, 5, 6, 9, 13]
    irregular = dk.Paths(times=paths.times[kept], values=paths.values[kept])
    np.testing.assert_allclose(scanned(model, irregular), naive(rule, irregular), atol=1e-5)


def test_a_memory_starts_when_its_unit_enters_and_bridges_a_gap():
    values = torch.tensor([[0.0, torch.nan], [1, torch.nan], [torch.nan, 2], [3, 4], [4, 4]])
    model = with_memory(dk.RunningIntegral())
    paths = dk.read_paths(values[..., None].expand(-1, -1, 2), dt=1)
    assert scanned(model, paths)[..., 0].T.tolist() == [[0, 0.5, 2, 4.5, 8], [0, 0, 0, 3, 7]]


def test_a_memory_may_use_earlier_ones_only():
    inner, outer = dk.RunningMax(), dk.RunningIntegral(of=lambda s, p: s.memory.inner - s.x)
    model = dataclasses.replace(with_memory(outer), memory={"inner": inner, "m": outer})
    paths = dk.simulate(model, particles=3, steps=9, horizon=1, record={"m": lambda s, p: s.memory.m})
    np.testing.assert_allclose(scanned(model, paths), paths.records["m"], atol=1e-5)
    with pytest.raises(dk.InputError, match="no memory 'inner'"):
        scanned(dataclasses.replace(model, memory={"m": outer, "inner": inner}), paths)


@pytest.mark.parametrize("masked", [False, True])
def test_the_law_agrees_with_a_naive_loop(masked):
    x = torch.randn(3, 300, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64) + 2
    counted = torch.arange(300) % 3 > 0 if masked else torch.ones(300, dtype=torch.bool)
    law = Law(x, (counted.double() / counted.sum())[:, None].expand(3, -1, -1) if masked else None)
    others = x[:, counted]

    def kernel(own, other):
        return (other - own) * (own * other).sum(-1, keepdim=True).cos() + law.mean

    pairs = torch.stack([kernel(x, others[:, j, None]) for j in range(others.shape[1])]).mean(0)
    torch.testing.assert_close(law.pairwise(kernel), pairs)
    torch.testing.assert_close(law.pairwise(kernel, of=x), pairs)
    torch.testing.assert_close(law.variance, others.var(1, correction=0, keepdim=True))
    torch.testing.assert_close(law.expect(lambda y: y > 2), (others > 2).double().mean(1, keepdim=True))


def flock(drift):
    parameters = {"pull": 2.0, "width": dk.Positive(1.0), "sigma": dk.Positive(0.3)}
    return dk.MeanFieldSDE(
        drift=drift, diffusion=lambda s, p: p.sigma, parameters=parameters, initial=Normal(0.0, 2.0)
    )


def test_a_kernel_is_reused_only_while_its_parameters_stand_still():
    def through_p(s, p):
        return p.pull * s.law.pairwise(lambda x, y: (y - x) / (p.width + (y - x) ** 2))

    def through_a_local(s, p):
        width = p.width
        return p.pull * s.law.pairwise(lambda x, y: (y - x) / (width + (y - x) ** 2))

    paths = dk.simulate(flock(through_p), particles=40, steps=30, horizon=3)
    cached, plain = (dk.fit(flock(drift), paths) for drift in (through_p, through_a_local))
    assert cached.parameters == plain.parameters
    assert not cached.unidentified


def test_a_kernel_compiles_in_one_piece_and_gives_the_same_paths():
    def model(compiled):
        return flock(lambda s, p: s.law.pairwise(lambda x, y: (y - x) / (p.width + y * y), compiled=compiled))

    graphs = []
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph):
        runs = [
            dk.simulate(model(choice), particles=20, steps=3, horizon=1).values for choice in (False, True)
        ]
    torch.testing.assert_close(*runs)
    assert len(graphs) == 1
