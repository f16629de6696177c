"""How often 95% intervals cover the truth, for every catalogue model: N = 200, 50 steps, T = 5.

    python scripts/bench_particle_coverage.py [--replicates 400] [--seed 0] [MODEL ... | common_noise]

The data come from a much finer scheme, and the fits are not told so. Exits with 1 if the default
estimator covers less than 92% or more than 98% of the time, or if Euler's passes on `linear`.
"""

import argparse
import sys
from collections import Counter
from typing import Any

import numpy as np
import torch
from measuring import heading, in_parallel, line

import deepkac as dk
from deepkac.core.noise import Noise
from deepkac.particles.catalogue import MODELS
from deepkac.particles.model.law import Law
from deepkac.particles.model.parameters import Parameters
from deepkac.particles.model.state import State

PARTICLES, STEPS, HORIZON = 200, 50, 5.0
SUBSTEPS = {"path_ou": 400, "double_well": 200}  # and 100 for the rest: the data keep 1/k of Euler's bias


def heun_values(model: dk.MeanFieldSDE, replicates: int, seed: int, substeps: int = 5) -> torch.Tensor:
    """Second order for additive noise and no memory: pairwise kernels cost too much for fine Euler steps."""
    noise, h = Noise(seed), HORIZON / STEPS / substeps
    p = Parameters(model.space, model.space.values, noise.dtype, noise.device)

    def state(x: torch.Tensor) -> State:
        return State(x.new_zeros(()), x, Law(x))

    path = [model.start((replicates, PARTICLES), noise)]
    for _ in range(STEPS * substeps):
        x = path[-1]
        drift = model.drift_at(state(x), p)
        guess = x + h * drift + model.diffusion_at(state(x), p) * h**0.5 * noise.normal(*x.shape)
        path.append(guess + h / 2 * (model.drift_at(state(guess), p) - drift))
    return torch.stack(path[::substeps])


def fine_values(model: dk.MeanFieldSDE, replicates: int, seed: int) -> torch.Tensor:
    if model.name == "cucker_smale":
        return heun_values(model, replicates, seed)
    k = SUBSTEPS.get(model.name, 100)
    sizes = {"particles": PARTICLES, "steps": STEPS * k, "horizon": HORIZON, "replicates": replicates}
    return dk.simulate(model, **sizes, keep=k, seed=seed).values


def study(
    model: dk.MeanFieldSDE, values: torch.Tensor, estimator: str
) -> dict[str, tuple[float, float, float]]:
    """For each parameter: coverage, bias in standard deviations, and mean stderr over standard deviation."""
    samples = [dk.read_paths(sample, dt=HORIZON / STEPS) for sample in values.unbind(1)]
    fits = [dk.fit(model, sample, estimator=estimator).parameters for sample in samples]
    rows = {}
    for name, truth in model.values.items():
        mean, stderr, low, high = np.array(
            [(f[name].mean, f[name].stderr, *f[name].interval) for f in fits]
        ).T
        covered = np.mean((low <= truth) & (truth <= high))
        rows[name] = (covered, (mean.mean() - truth) / mean.std(), stderr.mean() / mean.std())
    return rows


def common_noise(replicates: int, seed: int, substeps: int = 50) -> dict[str, float]:
    """`linear` with a correlation of 0.37 between any two particles' noise."""
    model, noise, steps = MODELS["linear"](), Noise(seed, "common"), STEPS * substeps
    truth, counts = model.values, Counter[str]()
    for _ in range(replicates):
        normals = 0.63**0.5 * noise.normal(steps, PARTICLES, 1) + 0.37**0.5 * noise.normal(steps, 1, 1)
        fine = dk.simulate(
            model, particles=PARTICLES, steps=steps, horizon=HORIZON, keep=substeps, noise=normals
        )
        paths = dk.read_paths(fine.values, dt=HORIZON / STEPS)
        fits = {errors: dk.fit(model, paths, errors=errors) for errors in ("time", "independent")}
        for errors, fit in fits.items():
            for name, estimate in fit.parameters.items():
                counts[f"errors={errors} covers {name}"] += (
                    estimate.interval[0] <= truth[name] <= estimate.interval[1]
                )
        larger = dk.fit(MODELS["memory"](), paths)
        counts["compare picks the absent memory"] += dk.compare(fits["time"], larger).best == "memory"
        counts["AIC picks it"] += larger.aic < fits["time"].aic
        counts["BIC picks it"] += larger.bic < fits["time"].bic
    return {event: count / replicates for event, count in counts.items()}


def measure(name: str, replicates: int, seed: int) -> Any:
    if name == "common_noise":
        return common_noise(replicates // 2, seed)
    model = MODELS[name]()
    values = fine_values(model, replicates, seed * len(MODELS) + list(MODELS).index(name))
    euler = {} if name == "cucker_smale" else study(model, values, "euler")  # it would double the time
    return study(model, values, "corrected"), euler


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["cucker_smale", *MODELS, "common_noise"])
    parser.add_argument("--replicates", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options, passed = parser.parse_args(), True
    names = list(dict.fromkeys(options.models))
    jobs = [(name, options.replicates, options.seed) for name in names]
    results = dict(zip(names, in_parallel(measure, jobs), strict=True))
    shared = results.pop("common_noise", {})
    heading("Model", "Parameter", "Default covers", "Bias / sd", "Stderr / sd", "Euler covers", "Bias / sd")
    for name, (default, euler) in results.items():
        for label, (covered, bias, ratio) in default.items():
            others = (f"{euler[label][0]:.1%}", f"{euler[label][1]:+.2f}") if euler else ("not run", "")
            line(f"`{name}`", f"`{label}`", f"{covered:.1%}", f"{bias:+.2f}", f"{ratio:.2f}", *others)
            passed &= 0.92 <= covered <= 0.98
        passed &= name != "linear" or min(row[0] for row in euler.values()) < 0.92
    heading("With common noise", "Share of data sets")
    for event, share in shared.items():
        line(event, f"{share:.1%}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
