"""Calls of the user's functions before any training, so that a mistake in them is reported at once."""

from torch import Tensor

from deepkac.core.calculus import value_and_gradient
from deepkac.pde.equation import Equation
from deepkac.dynamics.grids import advance
from deepkac.dynamics.step_check import check_determinism


def check_functions(equation: Equation) -> None:
    """Call g and f on a few points just off the start, so that a mistake in them is reported at once."""
    if equation.process.has_own_step:
        check_determinism(equation)
    noise = equation.noise(0, "check")
    count = min({8, 9, 10} - {equation.dim, equation.noise_dim})  # so that no two axes can be confused
    t = equation.x0.new_full((count,), equation.horizon / 2048)
    x = advance(equation, equation.starts(count, noise), 0 * t, t, 1, noise)
    equation.process.check(t, x)
    checked_call(equation, t, x)


def checked_call(equation: Equation, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """g and ∇g, once g and f are known to keep their contract at these points."""
    equation.check_g(x)
    g, g_gradient = value_and_gradient(equation.g, x)
    equation.check_f(t, x, g, g_gradient)
    return g, g_gradient
