"""Tests the slopes of g, f, μ and σ on the pilot's paths, and mends those that autograd gets wrong."""

from collections.abc import Callable

import torch
from torch import Tensor

from deepkac.core.calculus import dot
from deepkac.core.noise import Noise
from deepkac.dynamics.processes import Diffusion
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.differences import Differenced, misleads

_MOST_COORDINATES = 32  # slopes in x only guide the training, so differences must not cost more than it


@torch.no_grad()
def mend_slopes(equation: Equation, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> bool:
    """Give f, μ and σ differences where they need them, and say whether g's slope is wrong.

    The arguments are f's, at B points. The network's u holds g and is differentiated twice, which
    differences are too coarse for, so such a g must be solved without its slope.
    """
    noise, y_scale = equation.noise(0, "slopes"), scale_of(y)
    z_scale = torch.maximum(z.std(0), y_scale / (equation.horizon * equation.noise_dim) ** 0.5)
    scales = {1: scale_of(x), 2: y_scale, 3: z_scale}
    rows = (noise.uniform(max(32, min(512, 8192 // equation.dim))) * (len(t) - 1)).long()
    t, x, y, z = t[rows], x[rows], y[rows], z[rows]
    if equation.dim <= _MOST_COORDINATES:
        _mend_process(equation, t, x, scales[1], noise)
    wrong = {
        index: scale
        for index, scale in scales.items()
        if (index > 1 or equation.dim <= _MOST_COORDINATES)
        and misleads_in(equation.f, [t, x, y, z], index, scale, noise)
    }
    if wrong:
        equation.f.mended = Differenced(equation.f.given, wrong)
    return misleads(equation.g, x, scales[1], noise, nan_too=False)


def _mend_process(equation: Equation, t: Tensor, x: Tensor, scale: Tensor, noise: Noise) -> None:
    if not isinstance(process := equation.process, Diffusion):
        return
    weights, dw = noise.normal(equation.dim) / scale, noise.normal(equation.noise_dim)
    if misleads_in(lambda t, x: dot(process.mu(t, x), weights), [t, x], 1, scale, noise):
        process.drift = Differenced(process.drift, {1: scale})

    def shock(t: Tensor, x: Tensor) -> Tensor:
        return dot(process.dispersion(t, x).times(dw.expand(len(x), -1)), weights)

    if misleads_in(shock, [t, x], 1, scale, noise):
        process.diffusion = Differenced(process.diffusion, {1: scale})


def misleads_in(
    function: Callable[..., Tensor], arguments: list[Tensor], index: int, scale: Tensor, noise: Noise
) -> bool:
    def of_one(points: Tensor) -> Tensor:
        copies = [torch.cat([part] * (len(points) // len(part))) for part in arguments]
        return function(*copies[:index], points, *copies[index + 1 :])

    return misleads(of_one, arguments[index], scale, noise, nan_too=True)


def scale_of(values: Tensor) -> Tensor:
    """How much each column varies, whatever its tails; if it does not, its size; failing that, one."""
    spread, size = (values - values.median(0).values).abs().mean(0), values.abs().mean(0)
    return spread.where(spread > 0, size + (size == 0))
