"""How much work each `effort` stands for. Budgets count points and steps, never seconds, so runs repeat."""

from typing import NamedTuple

from deepkac.core.checks import positive_number
from deepkac.core.errors import choose
lazy from deepkac.pde.equation import Equation


class ErrorBarBudget(NamedTuple):
    """The error bar always gets `points`, and up to `most_points` while its relative noise is above `aim`."""

    points: int
    most_points: int
    aim: float


EFFORTS = {
    "quick": ErrorBarBudget(40_000, 160_000, 2e-2),
    "default": ErrorBarBudget(300_000, 1_000_000, 5e-5),
    "thorough": ErrorBarBudget(3_000_000, 12_000_000, 5e-6),
}


def check_effort(effort: str = "default", tolerance: float | None = None) -> None:
    choose("effort", effort, EFFORTS)
    if tolerance is not None:
        positive_number("tolerance", tolerance)


def batch_factor(equation: Equation) -> float:
    """Multiplies counts of points: fewer where each costs more, and more on a device that would idle."""
    by_dimension = min(1.0, max((100 / equation.dim) ** 0.6, 1 / 8))
    return by_dimension * (1 if equation.device.type == "cpu" else 8)
