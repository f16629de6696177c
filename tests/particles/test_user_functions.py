"""Functions that write to their arguments, or that reach parameters by a side door."""

import dataclasses

import pytest
import torch
from torch.distributions import Normal

import deepkac as dk
from deepkac.particles.model import law

SIZES = {"particles": 30, "steps": 20, "horizon": 1.0}
NETWORK = torch.nn.Linear(1, 1, bias=False, dtype=torch.float64)
SETTINGS = {}
PLACES = "state", "time", "parameter", "statistic", "expectation", "kernel", "memory", "remembered", "path"


def model_with(drift, **more):
    return dk.MeanFieldSDE(
        drift=drift,
        diffusion=lambda s, p: p.sigma,
        parameters={"k": 1.0, "sigma": dk.Positive(0.5)},
        initial=Normal(0.0, 1.0),
        **more,
    )


def assert_same_fit(model, reference, paths):
    found, expected = (dk.fit(each.with_parameters(k=0.3), paths).parameters for each in (model, reference))
    for name, estimate in expected.items():
        assert estimate.stderr < 0.3
        assert found[name].interval == pytest.approx(estimate.interval, abs=1e-3 * estimate.stderr)


def through_numpy(x):
    x.numpy()[...] -= 1
    return x


def lowering(lower, where):
    """A model that takes 1 from some tensor that it is given, with the function `lower`."""
    drifts = {
        "state": lambda s, p: -p.k * lower(s.x) + s.law.mean / 2,
        "time": lambda s, p: -p.k * s.x + lower(s.t),
        "parameter": lambda s, p: lower(p.k) * s.x - s.x / 2,
        "statistic": lambda s, p: -p.k * s.x + lower(s.law.mean),
        "expectation": lambda s, p: -p.k * s.x + s.law.expect(lower),
        "kernel": lambda s, p: p.k * s.law.pairwise(lambda x, y: lower(y) - lower(x)),
        "memory": lambda s, p: -p.k * s.x + lower(s.memory.past) / 2,
    }
    past = {
        "remembered": dk.RunningMean(lambda s, p: lower(s.x)),
        "path": dk.StoppedPath(summary=lambda past, p: lower(past.x).mean(0)),
    }
    return model_with(
        drifts.get(where, drifts["memory"]),
        memory={"past": past.get(where, dk.RunningMean())},
        domain=lambda x: lower(x) < 100,
    )


@pytest.mark.parametrize(
    ("lower", "where"),
    [
        (through_numpy, "state"),
        *((lambda x: x.sub_(1), where) for where in PLACES),
    ],
)
def test_a_function_may_work_in_place(lower, where):
    writing, pure = lowering(lower, where), lowering(lambda x: x - 1, where)
    paths = dk.simulate(pure, **SIZES, dtype=torch.float64)
    values, times = paths.values.clone(), paths.times.clone()
    with torch.inference_mode(where == "state"):
        record = {"lowered": lambda s, p: lower(s.x)}
        assert torch.equal(dk.simulate(writing, **SIZES, record=record, dtype=torch.float64).values, values)
        assert_same_fit(writing, pure, paths)
    assert torch.equal(paths.values, values)
    assert torch.equal(paths.times, times)


def test_a_function_that_begins_to_write_later_is_refused():
    model = model_with(lambda s, p: -s.x.sub_(1) if s.t > 0.5 else -s.x)
    with pytest.raises(dk.InputError, match=r"drift writes to s\.x.*clone"):
        dk.simulate(model, **SIZES)


def by_network(x):
    return NETWORK(x)


def by_dictionary(x):
    return SETTINGS["k"] * x


def by_attribute(x):
    return by_attribute.holder.k * x


by_attribute.holder = dataclasses.make_dataclass("Holder", ["k"])(0.0)


@pytest.mark.parametrize("times_k", [by_network, by_dictionary, by_attribute])
@pytest.mark.parametrize("where", ["kernel", "expectation", "memory"])
def test_a_result_is_not_reused_once_what_it_reaches_has_changed(times_k, where):
    def model(scale):
        def drift(s, p):
            NETWORK.weight.data[:] = SETTINGS["k"] = by_attribute.holder.k = p.k
            if where == "memory":
                return -s.memory.past
            scaled = scale(p)
            if where == "kernel":
                return s.law.pairwise(lambda x, y: scaled(y - x))
            return -s.x * s.law.expect(lambda x: scaled(x * x))

        return model_with(drift, memory={"past": dk.RunningMean(lambda s, p: scale(p)(s.x))})

    reference = model(lambda p: lambda x: p.k * x)
    assert_same_fit(model(lambda p: times_k), reference, dk.simulate(reference, **SIZES))


def test_a_kernel_with_a_fixed_network_is_summed_once(monkeypatch):
    sums, summed = [], law.sum_tiles
    model = model_with(lambda s, p: p.k * s.law.pairwise(lambda x, y: y - x + 0 * NETWORK(x)))
    paths = dk.simulate(model, **SIZES, dtype=torch.float64)
    monkeypatch.setattr(law, "sum_tiles", lambda *given: sums.append(1) or summed(*given))
    dk.fit(model, paths)
    assert len(sums) <= 5  # the fit's, and those of the checks on other particles or times
