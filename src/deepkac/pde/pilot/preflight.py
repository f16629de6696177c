"""Calls of the user's functions before any training, so that a mistake in them is reported at once."""

from torch import Tensor

from deepkac.dynamics.rollout import sample_at
from deepkac.dynamics.step_check import check_determinism
from deepkac.pde.equation import Equation


def check_functions(equation: Equation) -> None:
    """Call g and f on a few points just off the start, so that a mistake in them is reported at once."""
    if equation.process.has_own_step:
        check_determinism(equation)
    noise = equation.noise(0, "check")
    count = min({8, 9, 10} - {equation.dim, equation.noise_dim})  # so that no two axes can be confused
    t = equation.x0.new_full((count,), equation.horizon / 2048)
    x = sample_at(equation, t, 1, noise)
    equation.process.check(t, x)
    checked_call(equation, t, x)


def checked_call(equation: Equation, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """g and ∇g, once g and f are known to keep their contract at these points."""
    equation.g.check(x)
    g, g_gradient = equation.g.linearised(x)
    equation.f.check(t, x, g, g_gradient)
    return g, g_gradient
