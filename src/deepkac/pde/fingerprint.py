"""An equation's values at chosen points, by which saved solutions and checkpoints know it again.

The probes are (t, x, y, z) on the paths, followed by the same far beyond them. Points along single
coordinates and at many times are made from those, so that a file need not hold them.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from deepkac.core.chunks import rows_at_once
from deepkac.core.storage.fingerprint import Parts, described, point_by_point
from deepkac.dynamics.forward import Box, stretched
from deepkac.dynamics.rollout import sample_at
from deepkac.pde.equation import Equation

_FARTHEST = 12.0  # times the paths' own spread
_MOST_AXES = 128  # beyond that many, coordinates move in groups
_TIMES, _BLOCKS, _SCAN_NUMBERS = 2**16, 512, 2**23


def draw_probes(
    equation: Equation, process_steps: int, value: float, visited: Sequence[tuple[Tensor, Tensor]] = ()
) -> list[Tensor]:
    """With y around `value`. `visited` holds other places that matter, each as t (…) and x (…, d)."""
    noise, count = equation.noise(0, "fingerprint"), max(16, min(256, 4096 // equation.dim))
    t = equation.horizon * noise.uniform(count).sqrt()
    x = sample_at(equation, t, process_steps, noise)
    size = float(equation.g(x).std()) or abs(value) or 1.0
    y = value + size * noise.normal(count)
    z = noise.normal(count, equation.noise_dim) * size / (equation.horizon * equation.noise_dim) ** 0.5

    factors = torch.logspace(0.1, math.log10(_FARTHEST), count).to(x)
    times, places = [t.flip(0)], [stretched(equation, x, factors[:, None])]
    for when, where in visited:
        rows = noise.uniform(when.numel()).argsort()[: count // 2]
        times.append(when.flatten()[rows])
        places.append(where.reshape(-1, equation.dim)[rows])
    far_t, far_x = torch.cat(times), torch.cat(places)
    rows = torch.arange(len(far_t), device=equation.device) % count
    gain = factors.roll(count // 2)[rows].square()  # a cap on y or z may lie far out too
    far = [far_t, far_x, value + (y[rows] - value) * gain, z[rows] * gain[:, None]]
    return [part.detach().cpu() for part in (t, x, y, z, *far)]


def fits(equation: Equation, probes: list[Tensor]) -> bool:
    return (probes[1].shape[1], probes[3].shape[1]) == (equation.dim, equation.noise_dim)


@torch.no_grad()
def values_at(equation: Equation, probes: list[Tensor]) -> Parts:
    t, x, y, z, *far = (part.to(equation.x0) for part in probes)
    process = equation.process
    parts = {
        "drift": process.mu(t, x),
        "diffusion": process.dispersion(t, x).times(z),
        "terminal function": equation.g(x),
        "driver": equation.f(t, x, y, z),
        "x0": equation.x0,
        "horizon": x.new_tensor(equation.horizon),
        "kind of process": x.new_tensor(process.multiplicative),
    }
    found: Parts = {name: part.detach().cpu().clone() for name, part in parts.items()}
    if not far:  # as in the files of earlier releases
        return found
    spread = x.std(0)
    weights = torch.linspace(1, 2, equation.dim).to(x) / (spread + 1e-3 * x.abs().mean(0) + (spread == 0))
    beyond = [torch.cat(pair) for pair in zip(far, _along_axes(equation, t, x, y, z), strict=True)]
    with suppress(Exception):  # a function may refuse points that no path reaches
        values = _summaries(equation, weights, *beyond) | {"terminal function": equation.g(beyond[1])}
        found |= {f"{name}.far from the paths": point_by_point(part) for name, part in values.items()}
    scanned = _over_time(equation, weights, x, y, z)
    return found | {f"{name}.at some times": point_by_point(part) for name, part in scanned.items()}


def region_of(equation: Equation) -> Parts:
    if isinstance(equation.region, Box):
        return {"region": "Box"} | described("region", {"low": equation.low, "high": equation.high})
    return described("region", equation.region)


def _summaries(
    equation: Equation, weights: Tensor, t: Tensor, x: Tensor, y: Tensor, z: Tensor
) -> dict[str, Tensor]:
    """One number (B,) for each function of time."""
    return {
        "drift": equation.process.mu(t, x).abs() @ weights,
        "diffusion": equation.process.dispersion(t, x).times(z).abs() @ weights,
        "driver": equation.f(t, x, y, z),
    }


def _along_axes(equation: Equation, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> list[Tensor]:
    """Probes of which one coordinate is far out and the others are not, and those with all on one side."""
    groups = min(equation.dim, _MOST_AXES)
    group = torch.arange(equation.dim, device=equation.device) % groups
    moves = (group == torch.arange(groups + 1, device=equation.device)[:, None]).index_fill_(
        0, group.new_full((1,), groups), True
    )
    levels = torch.logspace(0, math.log10(_FARTHEST), max(3, 128 // groups)).tolist()
    edges = torch.cat([torch.stack(stretched(equation, x, level).aminmax(dim=0)) for level in levels])
    rows = torch.arange(len(edges) * len(moves), device=equation.device) % len(x)
    points = torch.where(moves, edges[:, None], x[rows].view(len(edges), *moves.shape)).flatten(0, 1)
    return [t[rows], points, y[rows], z[rows]]


def _over_time(equation: Equation, weights: Tensor, x: Tensor, y: Tensor, z: Tensor) -> dict[str, Tensor]:
    """Sums over blocks of closely spaced times, weighted so that a window shows where in a block it lies."""
    per_block = max(4, min(_TIMES, _SCAN_NUMBERS // equation.dim) // _BLOCKS)
    indices = torch.arange(_BLOCKS * per_block, device=equation.device)
    t = ((indices.double() + 0.5) * (equation.horizon / len(indices))).to(x)
    size = rows_at_once(equation.dim * min(equation.noise_dim, 4), equation.device)  # σ may be dense
    found = [
        _summaries(equation, weights, times, x[rows], y[rows], z[rows])
        for times, rows in zip(t.split(size), (indices % len(x)).split(size), strict=True)
    ]
    ramp = torch.linspace(1, 2, per_block).to(x)
    return {name: torch.cat([part[name] for part in found]).view(_BLOCKS, -1) @ ramp for name in found[0]}
