"""How far the learned u and z are from the true ones, found without a reference."""

import math
from dataclasses import dataclass

import torch

from deepkac.pde.answer import Answer, FunctionAnswer, PathAnswer, SmoothAnswer
from deepkac.pde.appraisal.dated import dated_squares
from deepkac.pde.appraisal.smooth import smooth_squares
from deepkac.pde.effort import EFFORTS, batch_factor
from deepkac.pde.pilot.survey import Pilot, Traits

_EVALUATIONS = 0.45  # of the network, for each point that the error bar gets
_DATED_FACTOR = 3  # the published solvers train for longer, and an increment is cheaper than a residual


@dataclass(frozen=True)
class Accuracy:
    """Estimates of the relative L² errors of `u` and `z` at points (t, X_t), with t uniform before 0.999 T.

    Each is absolute where the function itself is zero.
    """

    u: float
    z: float

    def __str__(self) -> str:
        return f"u to {self.u:.1e} and z to {self.z:.1e}"


@torch.no_grad()
def accuracy_of(
    answer: Answer, traits: Traits, effort: str, seed: int, least_u_error: float = 0.0
) -> Accuracy | None:
    """None for an answer that is only one point."""
    if not isinstance(answer, FunctionAnswer | PathAnswer):
        return None
    equation = answer.equation
    evaluations = int(_EVALUATIONS * EFFORTS[effort].points * batch_factor(equation))
    noise = equation.noise(seed, "accuracy")
    if isinstance(answer, FunctionAnswer) and isinstance(answer.solved, SmoothAnswer):
        squares = smooth_squares(answer.solved, answer.outward, traits, evaluations, noise)
    else:
        squares = dated_squares(answer, traits, _DATED_FACTOR * evaluations, noise)
    u, z = squares.likely_errors(equation.horizon * _usual_ratio(equation.noise_dim, traits))
    rounding = 1e-5 * math.sqrt(squares.u / equation.horizon)
    stated = Accuracy(_relative(u, squares.u, 0.0), _relative(z, squares.z, rounding))
    if least_u_error <= 3 * u:
        return stated
    # What plain paths do not show of u, the network has not learned of z either.
    missed = least_u_error / math.hypot(math.sqrt(squares.u), least_u_error)
    return Accuracy(missed, max(missed, stated.z))


def _relative(error: float, mean_square: float, rounding: float) -> float:
    """A function that has learned little is smaller than the true one, by about its error."""
    is_zero = not mean_square and error <= rounding
    size = 1.0 if is_zero or error == math.inf else math.hypot(math.sqrt(mean_square), error)
    return max(error / size, torch.finfo(torch.float32).eps / 4)


def _usual_ratio(noise_dim: int, traits: Traits) -> float:
    """E(u − û)² over T·E|z − ẑ|². It is ½ for an error that is linear in x, and less for a finer one.

    Errors are finer in few dimensions, and near a kink or a jump.
    """
    has_jump = isinstance(traits, Pilot) and traits.labels_by_ratio
    return min(0.5, max(0.13, 0.09 * noise_dim**0.33)) * (
        (0.25 if has_jump else 0.55) if traits.rough else 1.0
    )
