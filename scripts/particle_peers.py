"""The peers of bench_particles.py. Each function prepares a job, and imports its library only then."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
lazy import diffrax
lazy import jax
lazy import lineax
lazy import torchsde
lazy from pymle.core.TransitionDensity import EulerDensity
lazy from pymle.fit.AnalyticalMLE import AnalyticalMLE
lazy from pymle.models import CKLS
lazy from SFI import OverdampedLangevinInference, TrajectoryCollection
lazy from SFI.bases import X, extra_scalar, unit_axes
lazy from SFI.trajectory import time_series_extra

Job = Callable[[], Any]
Shape = tuple[int, int]
STEPS = 256
H = 1 / STEPS

# Functions of y - x, for the array library `xp`.
KERNELS = {
    "rational": lambda r, xp: r / (1 + r * r),
    "Gaussian": lambda r, xp: r * xp.exp(-0.5 * r * r),
    "kinked": lambda r, xp: r / (1 + abs(r)),
}


def linear_drift(x: Any) -> Any:
    return -0.5 * x + x.mean(-1)[:, None]


def numpy_loop(drift: Callable[[Any], Any], start: np.ndarray, steps: int) -> Job:
    def job() -> Any:
        x, generator = start, np.random.Generator(np.random.SFC64(0))
        for _ in range(steps):
            x = x + drift(x) / steps + steps**-0.5 * generator.standard_normal(x.shape, np.float32)
        return x

    return job


def torch_loop(drift: Callable[[Any], Any], start: np.ndarray, steps: int) -> Job:
    def job() -> Any:
        x = torch.tensor(start)
        for _ in range(steps):
            x.add_(drift(x), alpha=1 / steps).add_(torch.randn_like(x), alpha=steps**-0.5)
        return x

    return job


def jax_scan(drift: Callable[[Any], Any], start: np.ndarray, steps: int) -> Job:
    def step(x: Any, key: Any) -> Any:
        return x + drift(x) / steps + steps**-0.5 * jax.random.normal(key, x.shape), None

    run = jax.jit(lambda x, key: jax.lax.scan(step, x, jax.random.split(key, steps))[0])
    return lambda: run(start, jax.random.key(0)).block_until_ready()


def diffrax_linear(shape: Shape) -> Job:
    @jax.jit
    def run(key: Any) -> Any:
        noise = diffrax.UnsafeBrownianPath(shape, key)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, x, _: linear_drift(x)),
            diffrax.ControlTerm(lambda t, x, _: lineax.DiagonalLinearOperator(jax.numpy.ones(shape)), noise),
        )
        start = jax.numpy.ones(shape)
        return diffrax.diffeqsolve(terms, diffrax.Euler(), 0, 1, H, start, adjoint=diffrax.ForwardMode()).ys

    return lambda: run(jax.random.key(0)).block_until_ready()


def torchsde_linear(shape: Shape) -> Job:
    class Linear:
        noise_type, sde_type = "diagonal", "ito"

        def f(self, t: Any, x: Any) -> Any:
            return linear_drift(x)

        def g(self, t: Any, x: Any) -> Any:
            return torch.ones_like(x)

    def job() -> Any:
        noise = torchsde.BrownianInterval(0.0, 1.0, size=shape, dt=H)
        return torchsde.sdeint(Linear(), torch.ones(shape), [0.0, 1.0], noise, method="euler", dt=H)

    return job


def _linear(loop: Callable[..., Job]) -> Callable[[Shape], Job]:
    return lambda shape: loop(linear_drift, np.ones(shape, np.float32), STEPS)


def _pairwise(loop: Callable[..., Job], library: str) -> Callable[..., Job]:
    def prepare(kernel: Callable[..., Any], particles: int, steps: int) -> Job:
        xp = importlib.import_module(library)
        start = np.random.default_rng(0).standard_normal(particles, np.float32)
        return loop(lambda x: kernel(x - x[:, None], xp).mean(-1), start, steps)

    return prepare


LOOPS = {
    "lax.scan": (jax_scan, "jax.numpy"),
    "torch loop": (torch_loop, "torch"),
    "NumPy loop": (numpy_loop, "numpy"),
}
LINEAR = {name: _linear(loop) for name, (loop, _) in LOOPS.items()} | {
    "diffrax": diffrax_linear,
    "torchsde": torchsde_linear,
}
PAIRWISE = {name: _pairwise(*loop) for name, loop in LOOPS.items()}


def pymle_fit(sample: np.ndarray, dt: float, start: list[float]) -> Job:
    bounds = [(-10, 10), (-10, 10), (0.01, 5), (0.01, 3)]
    return lambda: AnalyticalMLE(sample, bounds, dt, EulerDensity(CKLS())).estimate_params(np.array(start))


def sfi_fit(values: np.ndarray, dt: float) -> Job:
    """StochasticForceInference has no empirical law, so it is given the mean ready-made."""
    jax.config.update("jax_enable_x64", True)
    extras = {"mean": time_series_extra(values.mean((1, 2)))}

    def job() -> Any:
        inference = OverdampedLangevinInference(
            TrajectoryCollection.from_arrays(X=values, dt=dt, extras_global=extras)
        )
        inference.compute_diffusion_constant(method="MSD")
        inference.infer_force_linear(X(dim=1) & (extra_scalar("mean") * unit_axes(1)[0]))
        inference.compute_force_error()
        return np.asarray(inference.force_coefficients)

    return job
