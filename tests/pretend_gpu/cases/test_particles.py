import dataclasses
import math

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch.distributions import Gamma, MultivariateNormal, Normal

import deepkac as dk
from deepkac.core.noise import Noise
from deepkac.particles import catalogue

from .backend import counting


def remembering(memory):
    return dataclasses.replace(catalogue.delay(), memory={"past": memory})


def interacting(kernel):
    return dataclasses.replace(
        catalogue.linear(), drift=lambda s, p: p.theta * s.x + p.beta * s.law.pairwise(kernel)
    )


MODELS = {name: make() for name, make in catalogue.MODELS.items()} | {
    "running integral": remembering(dk.RunningIntegral()),
    "running mean": remembering(dk.RunningMean()),
    "running max": remembering(dk.RunningMax()),
    "running min": remembering(dk.RunningMin()),
    "fixed rate": remembering(dk.ExponentialMemory(rate=3.0)),
    "history as a function": remembering(dk.Delay(lag=0.25, history=lambda t: 1 + t)),
    "history as a tensor": remembering(dk.Delay(lag=0.25, history=torch.ones(1))),
    "stopped path": remembering(dk.StoppedPath(summary=lambda path, p: path.x.mean(0))),
    "smooth kernel": interacting(lambda x, y: (y - x).tanh()),
    "rough kernel": interacting(lambda x, y: (y - x).abs()),
    "dense noise": dk.MeanFieldSDE(
        drift=lambda s, p: s.x @ p.A.T + s.law.mean,
        diffusion=lambda s, p: p.L * (1 + 0.3 * s.x[..., :1, None].tanh()),
        noise="dense",
        parameters={"A": [[-1, 0.5], [0, -1.5]], "L": [[1, 0], [0.5, 0.7]]},
        initial=[1, 1],
    ),
}
SIZES = {"particles": 40, "steps": 20, "horizon": 2.0}


def moved(paths, device):
    return dataclasses.replace(paths, times=paths.times.to(device), values=paths.values.to(device))


def assert_same_fit(found, expected):
    for a, b in zip(found.parameters.values(), expected.parameters.values(), strict=True):
        assert (a.mean, a.stderr) == pytest.approx((b.mean, b.stderr), abs=1e-3 * b.stderr)
    assert (found.increments, found.warnings) == (expected.increments, expected.warnings)
    torch.testing.assert_close(found.residuals, expected.residuals, atol=1e-3, rtol=0, equal_nan=True)


@pytest.fixture(scope="module")
def paths():
    return dk.simulate(catalogue.delay(), **SIZES)


@pytest.mark.parametrize("name", MODELS)
def test_the_same_noise_gives_the_cpus_paths(gpu, name):
    dim, particles = MODELS[name].dim, 1500 if name == "smooth kernel" else 20  # enough to be interpolated
    noise = Noise(0).normal(21, 2, particles, dim)
    model = dataclasses.replace(MODELS[name], initial=1 + noise[0, 0].abs())
    options = SIZES | {"particles": particles, "replicates": 2, "record": {"std": lambda s, p: s.law.std}}
    options |= {"noise": noise[1:], "refine": False}
    here, there = (dk.simulate(model, **options, device=on) for on in ("cpu", gpu))
    assert there.values.device == there.records["std"].device == gpu
    torch.testing.assert_close(there.values.cpu(), here.values)
    torch.testing.assert_close(there.records["std"].cpu(), here.records["std"])


def test_noise_and_starting_points_may_be_on_either_device(gpu):
    noise, start = Noise(0).normal(20, 40, 1), Noise(1).normal(40, 1)
    expected, *others = (
        dk.simulate(
            dataclasses.replace(catalogue.linear(), initial=start.to(source)),
            **SIZES,
            scheme="tamed",
            noise=noise.to(source),
            device=device,
        ).values.cpu()
        for source in ("cpu", gpu)
        for device in ("cpu", gpu)
    )
    torch.testing.assert_close(others, [expected] * 3)


@pytest.mark.parametrize(
    "law", [lambda x: Normal(x, x), lambda x: Gamma(x, x), lambda x: MultivariateNormal(x, x.diag())]
)
@pytest.mark.parametrize(("source", "device"), [("cpu", "gpu"), ("gpu", "gpu"), ("gpu", "cpu")])
def test_a_distribution_on_either_device_is_drawn_from_the_seed(gpu, named, law, source, device):
    source, device, module = named[source], named[device], torch.get_device_module(gpu)
    model = dataclasses.replace(catalogue.linear(), initial=law(torch.ones(1, device=source)))
    states = torch.get_rng_state(), module.get_rng_state()
    first, again, other = (
        dk.simulate(model, particles=4000, steps=4, horizon=1, seed=seed, device=device).values
        for seed in (0, 0, 1)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first[0], other[0])
    assert abs(first[0].mean() - 1) < 4.5 / 4000**0.5
    assert all(map(torch.equal, states, (torch.get_rng_state(), module.get_rng_state()), strict=True))


@pytest.mark.parametrize("name", [name for name in MODELS if "kernel" not in name])
def test_a_simulation_does_not_wait_for_the_device_at_each_step(gpu, name):
    def work(steps):
        with counting() as done:
            dk.simulate(MODELS[name], particles=10, steps=steps, horizon=0.2, device=gpu)
        return done

    short, long = work(10), work(50)
    assert long.kernels > 2 * short.kernels
    assert long.waits == short.waits


@pytest.mark.parametrize("domain", [lambda x: x > 0, lambda x: x[..., 0] > 0])
def test_a_boundary_gives_the_cpus_paths_without_waiting_at_each_step(gpu, domain):
    model = catalogue.ckls(a=0.04, b=-1, s=0.6, gamma=0.5)
    model, noise = dataclasses.replace(model, initial=[1e-3], domain=domain), Noise(0).normal(6, 40, 1)

    def run(steps, device):
        sizes = {"particles": 40, "steps": steps, "horizon": steps / 50, "refine": False}
        with counting() as done:
            return dk.simulate(model, **sizes, noise=noise[:steps].to(device), device=device).values, done

    (_, short), (there, long) = run(4, gpu), run(6, gpu)
    torch.testing.assert_close(there.cpu(), run(6, "cpu")[0])
    assert there.min() < 1e-6
    assert long.waits == short.waits


def test_a_long_step_is_divided(gpu):
    paths = dk.simulate(catalogue.linear(theta=-1, beta=0), particles=2000, steps=2, horizon=3, device=gpu)
    assert float(paths.values[-1].var()) == pytest.approx(0.5, rel=4.5 * (2 / 2000) ** 0.5 + 0.03)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gets_the_cpus_fit_in_spite_of_gaps(gpu, name):
    model, fixed = MODELS[name], ["L[0,1]"] if name == "dense noise" else []
    values = dk.simulate(model, **SIZES).values
    values[:3, 0] = values[8:10, 1] = math.nan
    data = dk.read_paths(values, dt=0.1)
    assert_same_fit(dk.fit(model, data, fixed=fixed, device=gpu), dk.fit(model, data, fixed=fixed))


@pytest.mark.parametrize("runtime", [None, dk.Runtime()])
@pytest.mark.parametrize("estimator", ["corrected", "euler", "single_path"])
def test_a_fit_runs_where_its_paths_are(gpu, paths, estimator, runtime):
    there, options = moved(paths, gpu), {"estimator": estimator, "runtime": runtime}
    found, expected = (dk.fit(catalogue.linear(), data, **options) for data in (there, paths))
    assert found.scoring.likelihood.panel.x.device == gpu
    assert_same_fit(found, expected)
    assert "theta" in str(found)
    np.testing.assert_allclose(found.profile("theta"), expected.profile("theta"), atol=1e-4)


def test_a_device_that_is_asked_for_serves_the_data_and_lightning_alike(gpu, paths):
    class Devices(pl.Callback):
        def on_train_start(self, trainer, module):
            self.used = {module.device.type, module.scoring.likelihood.panel.x.device.type}

    seen = Devices()
    for source, of_runtime, device, expected in [
        ("cpu", gpu, None, gpu.type),
        ("cpu", "cpu", gpu, gpu.type),
        (gpu, "cpu", None, "cpu"),
        (gpu, gpu, "cpu", "cpu"),
    ]:
        runtime = dk.Runtime(device=of_runtime, callbacks=[seen])
        dk.fit(catalogue.linear(), moved(paths, source), device=device, runtime=runtime)
        assert seen.used == {expected}


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_gpu_may_be_the_programs_default_device(gpu, named, device):
    def fit():
        model = catalogue.memory()
        return dk.fit(model, dk.simulate(model, **SIZES, device=named[device]))

    with gpu:
        found = fit()
    assert_same_fit(found, fit())


def test_a_fit_resumes_on_another_device(gpu, paths, tmp_path):
    class Crash(pl.Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            if index == 1:
                raise KeyError

    def fit(device, *callbacks):
        checkpoints = dk.Checkpoints(tmp_path, seconds=1e-9)
        runtime = dk.Runtime(device=device, callbacks=callbacks, checkpoints=checkpoints)
        return dk.fit(catalogue.delay(), paths, runtime=runtime)

    with pytest.raises(KeyError):
        fit(gpu, Crash())
    assert_same_fit(fit("cpu"), dk.fit(catalogue.delay(), paths))


@pytest.mark.parametrize("devices", [("gpu", "gpu"), ("cpu", "gpu"), ("gpu", "cpu")])
@pytest.mark.parametrize("history", ["auto", "unknown"])
def test_fits_are_compared_wherever_they_were_made(named, paths, devices, history):
    def contest(*devices):
        models = zip((catalogue.linear(), catalogue.delay()), devices, strict=True)
        fits = [dk.fit(model, paths, history=history, device=named[on]) for model, on in models]
        return dataclasses.astuple(dk.compare(*fits).contests["delay"])

    assert contest(*devices) == pytest.approx(contest("cpu", "cpu"), abs=1e-3)


@pytest.mark.parametrize(
    "given", [lambda x: x, lambda x: x.clone().requires_grad_(), list], ids=["tensor", "with a graph", "list"]
)
def test_paths_are_read_from_gpu_tensors(gpu, paths, given):
    read = dk.read_paths(given(paths.values.to(gpu)), time=given(paths.times.to(gpu)))
    assert torch.equal(read.values.cpu(), paths.values)
    assert torch.equal(read.times.cpu(), paths.times)


@pytest.mark.parametrize("suffix", ["npz", "csv", "parquet"])
def test_gpu_paths_are_saved(gpu, suffix, tmp_path):
    paths = dk.simulate(catalogue.linear(), **SIZES, record={"mean": lambda s, p: s.law.mean}, device=gpu)
    paths.save(tmp_path / f"paths.{suffix}")
    torch.testing.assert_close(dk.read_paths(tmp_path / f"paths.{suffix}").values.float(), paths.values.cpu())


def test_errors_name_their_place(gpu):
    data = dk.read_paths([1, 2, 3, -1, 2, 1, 2, 3], dt=1)
    with pytest.raises(dk.InputError, match=r"\[-1.0\] at time 3, unit 0 is outside"):
        dk.fit(catalogue.ckls(), data, device=gpu)
    with pytest.raises(dk.InputError, match=r"diffusion.*time 3"):
        dk.fit(dataclasses.replace(catalogue.ckls(), domain=None), data, device=gpu)
    exploding = dataclasses.replace(catalogue.linear(), drift=lambda s, p: 100 * s.x**3)
    with pytest.raises(dk.NumericalError, match="tamed"):
        dk.simulate(exploding, **SIZES, device=gpu)


def test_no_product_of_a_fit_is_rounded_to_tf32(gpu, paths, allow_tf32):
    one = torch.ones(1, 1, device=gpu)
    model = dataclasses.replace(catalogue.linear(), drift=lambda s, p: (p.theta * s.x + p.beta) * (one @ one))
    allow_tf32()
    with counting() as work:
        fit = dk.fit(model, paths, device=gpu)
        fit.profile("theta")
        dk.compare(fit, dk.fit(model, paths, fixed="beta", device=gpu))
    assert work.rounded == 0


def test_tf32_changes_nothing_beyond_rounding(gpu, allow_tf32):
    def values():
        return dk.simulate(MODELS["dense noise"], **SIZES, device=gpu).values.cpu()

    exact = values()
    allow_tf32()
    torch.testing.assert_close(values(), exact)
    with torch.inference_mode():
        torch.testing.assert_close(values(), exact)


def test_an_outside_memory_and_estimator_give_the_cpus_fit(gpu):
    class Lagging(dk.Memory):
        def start(self, value, p):
            return value

        def step(self, memory, previous, value, h, p):
            return memory + h * (value - memory)

    class LeastSquares(dk.Estimator):
        def log_density(self, increments):
            s = increments.start
            return -(increments.end.x - s.x - increments.h * increments.drift(s)).square().sum(-1)

    model = dk.MeanFieldSDE(
        drift=lambda s, p: -p.pull * s.memory.trend,
        diffusion=lambda s, p: 0.3,
        memory={"trend": Lagging()},
        parameters={"pull": 1.0},
        initial=torch.ones(1),
    )
    paths = dk.simulate(model, particles=10, steps=10, horizon=0.5, device=gpu)
    here, there = (dk.fit(model, paths, estimator=LeastSquares(), device=on) for on in ("cpu", gpu))
    assert there.parameters["pull"].interval == pytest.approx(here.parameters["pull"].interval, rel=1e-4)
