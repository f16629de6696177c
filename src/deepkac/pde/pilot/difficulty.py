"""How hard f is for Newton's method."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepkac.core.calculus import dot
from deepkac.core.noise import Noise
from deepkac.pde.equation import Equation


@dataclass(frozen=True)
class Difficulty:
    """All are free of units, and small below one."""

    nonlinearity: float  # how much f's slopes change when u changes by its own spread
    stiffness: float  # T·|∂f/∂y|
    growth: float  # T·∂f/∂y, on average
    steering: float  # T·|the change of ∂f/∂z from one date of a path to the next|²

    @classmethod
    def of(cls, equation: Equation, arguments: list[Tensor], spread: float, noise: Noise) -> Difficulty:
        """`arguments` are f's (t, x, y, z) at B points, followed by the next B on the same paths."""
        (t, x, y, z), horizon = arguments, equation.horizon
        z = z + noise.normal(*z.shape) * (0.1 * spread / (horizon * equation.noise_dim) ** 0.5)
        _, growth, tilt = equation.f.linearised(t, x, y, z)
        in_y = horizon * (equation.f.linearised(t, x, y + spread, z)[1] - growth).abs()
        in_z = (
            spread * (equation.f.linearised(t, x, y, 1.5 * z)[2] - tilt).norm(dim=-1) / (0.5 * z.norm(dim=-1))
        )
        before, after = tilt.chunk(2)
        steering = horizon * (after - before).square().sum(-1)
        return cls(
            max(_high(in_y, 0.75), _high(in_z, 0.75)),
            horizon * _high(growth.abs(), 0.75),
            horizon * float(growth.mean()),
            _high(steering, 0.95),
        )


def exact_curvature(equation: Equation, t: Tensor, x: Tensor, y: float, size: float, noise: Noise) -> float:
    """c if f = a(t, x) + b(t, x)·z + c|z|²/2, and otherwise 0.

    It tries f at these points, with y and z from far below to far above u's `size`.
    """
    sizes = size * (10 * noise.uniform(2, len(t)) - 6).exp()
    z = noise.normal(len(t), equation.noise_dim) * (sizes[0] / equation.horizon**0.5)[:, None]
    level, still = y + sizes[1] * noise.normal(len(t)), torch.zeros_like(z)
    f, growth, tilt = equation.f.linearised(t, x, level, z)
    at_rest, _, drift = equation.f.linearised(t, x, torch.full_like(t, y), still)
    curvature = (dot(tilt - drift, z) / dot(z, z)).nanmedian()
    terms = torch.stack([-f, at_rest, dot(drift, z), curvature / 2 * dot(z, z)]).detach()
    gaps = (tilt - drift - curvature * z).norm(dim=-1) - 1e-4 * (tilt.norm(dim=-1) + drift.norm(dim=-1))
    is_off = (terms.sum(0).abs() > 1e-4 * terms.abs().sum(0)) | (gaps > 0) | (growth != 0)
    return 0.0 if is_off.any() or not abs(curvature) * size > 1e-3 else float(curvature)


def _high(values: Tensor, share: float) -> float:
    return float(values.nan_to_num(0.0, 0.0).quantile(share))
