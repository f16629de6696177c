"""How much work each `effort` stands for. Budgets count points and steps, never seconds, so runs repeat."""

from deepkac.pde.equation import Equation

ERROR_BAR_POINTS = {"quick": 40_000, "default": 400_000, "thorough": 8_000_000}
EFFORTS = list(ERROR_BAR_POINTS)


def batch_factor(equation: Equation) -> float:
    """Multiplies every count of points: fewer where each costs more, and more on a device that idles otherwise."""
    by_dimension = min(1.0, max((100 / equation.dim) ** 0.6, 1 / 8))
    return by_dimension * (1 if equation.device.type == "cpu" else 8)
