"""How hard f is for Newton's method."""

from dataclasses import dataclass

from torch import Tensor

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
        _, growth, tilt = equation.linearised(t, x, y, z)
        in_y = horizon * (equation.linearised(t, x, y + spread, z)[1] - growth).abs()
        in_z = (
            spread * (equation.linearised(t, x, y, 1.5 * z)[2] - tilt).norm(dim=-1) / (0.5 * z.norm(dim=-1))
        )
        before, after = tilt.chunk(2)
        steering = horizon * (after - before).square().sum(-1)
        return cls(
            max(_high(in_y, 0.75), _high(in_z, 0.75)),
            horizon * _high(growth.abs(), 0.75),
            horizon * float(growth.mean()),
            _high(steering, 0.95),
        )


def _high(values: Tensor, share: float) -> float:
    return float(values.nan_to_num(0.0, 0.0).quantile(share))
