"""The example of Liu and Qiao, "Parameter estimation of path-dependent McKean-Vlasov stochastic
differential equations": its two tables and its two figures.

The paper gives neither x₀ nor, for Table 1, the horizon or the norm. The readings here are the ones that
match its numbers, so they are reconstructions.
"""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.data.paths import Paths
from deepkac.particles.catalogue import linear
from deepkac.particles.fit import fit
from deepkac.particles.simulate import simulate

FINE_STEPS = 1024
STEPS = (16, 32, 64, 128, 256)
PRINTED_TABLE_1 = {
    160: (0.0753, 0.0389, 0.0182, 0.0093, 0.0040),
    320: (0.0686, 0.0354, 0.0176, 0.0086, 0.0048),
    640: (0.0656, 0.0337, 0.0167, 0.0077, 0.0037),
    1280: (0.0670, 0.0331, 0.0158, 0.0077, 0.0034),
    2560: (0.0672, 0.0323, 0.0157, 0.0073, 0.0032),
}
PRINTED_TABLE_2 = {1: -1.0510, 2: -0.7420, 5: -0.5107, 8: -0.5009, 10: -0.4999}
_BATCH = 8  # runs at a time


def coupled(particles: int, steps: Sequence[int], runs: int, noise: Noise) -> tuple[Paths, list[Paths]]:
    """The McKean-Vlasov solution on a fine grid, and particle systems driven by the same Brownian paths."""
    system = linear()
    limit = dataclasses.replace(  # the law's mean is known, so these particles are independent
        system, drift=lambda s, p: p.theta * s.x + p.beta * torch.exp((p.theta + p.beta) * s.t)
    )
    normals = noise.normal(FINE_STEPS, runs, particles, 1)
    exact, *systems = (
        simulate(
            model,
            particles=particles,
            steps=count,
            horizon=1.0,
            replicates=runs,
            noise=normals.unflatten(0, (count, -1)).sum(1) * (count / FINE_STEPS) ** 0.5,
        )
        for model, count in [(limit, FINE_STEPS), *((system, count) for count in steps)]
    )
    return exact, systems


def table_1_row(particles: int, runs: int, seed: int) -> tuple[Tensor, Tensor]:
    """Two errors (runs, len(STEPS)) of the particle system Y against the solution X.

    The first is max_t mean_i |X_t - Y_η(t)|², with Y held constant between its steps, which is what the
    paper's table matches. The second is mean_i max_t |X_t - Y_t|² over Y's steps, which its theorem bounds.
    """
    held, bounded = [], []
    for first in range(0, runs, _BATCH):
        exact, systems = coupled(particles, STEPS, min(_BATCH, runs - first), Noise(seed, particles, first))
        x = exact.values[..., 0]
        ys = [system.values[..., 0] for system in systems]
        gaps = (x[:-1].unflatten(0, (len(y) - 1, -1)) - y[:-1, None] for y in ys)
        held.append(torch.stack([gap.square_().mean(-1).amax((0, 1)) for gap in gaps], dim=-1))
        gaps = (x[:: FINE_STEPS // (len(y) - 1)] - y for y in ys)
        bounded.append(torch.stack([gap.square_().amax(0).mean(-1) for gap in gaps], dim=-1))
    return torch.cat(held), torch.cat(bounded)


def single_path_estimates(paths: Paths, beta: float) -> Tensor:
    """The paper's formula (36) for θ, for every particle at once."""
    x, h = paths.values[..., 0], paths.times[1] - paths.times[0]
    start = x[:-1]
    return (start * (x.diff(dim=0) - beta * h * start.mean(-1, keepdim=True))).sum(0) / (
        h * start.square().sum(0)
    )


def table_2_column(horizon: int, runs: int, seed: int) -> tuple[Tensor, Tensor]:
    """For each run, the mean over particles of the single-path estimate of θ, and the pooled estimate."""
    model, estimates = linear(), []
    for run in range(runs):
        normals = Noise(seed, horizon, run, dtype=torch.float64).normal(256, 2560, 1)
        paths = simulate(model, particles=2560, steps=256, horizon=horizon, noise=normals)
        pooled = fit(model, paths, fixed=["beta", "sigma"], estimator="euler").parameters["theta"].mean
        estimates.append((float(single_path_estimates(paths, model.values["beta"]).mean()), pooled))
    single, pooled_runs = torch.tensor(estimates, dtype=torch.float64).T
    return single, pooled_runs
