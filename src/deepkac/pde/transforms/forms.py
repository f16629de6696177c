"""The forms in which an equation can be solved, and which of them to try first."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from deepkac.core.errors import DeepkacError
from deepkac.pde.answer import Answer
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import Pilot, run_pilot
from deepkac.pde.transforms.logarithm import Exponential, LogEquation, common_sign

_HEAVY_TAIL = 2.0  # g's standard deviation over its mean
_STIFF = 3.5  # T·|∂f/∂y|, by whose exponential f can multiply u


class Form(NamedTuple):
    """An equation to solve, and the map from its answer to that of the user's own, unless it is that."""

    equation: Equation
    pilot: Pilot
    restore: Callable[[Answer], Answer] | None = None


def forms(equation: Equation, pilot: Pilot, seed: int) -> Iterator[Form]:
    """The equation for u and, if there can be one, that for log|u|. The more promising comes first."""
    own, g, stiffness = Form(equation, pilot), pilot.g[-1].double(), pilot.difficulty.stiffness
    is_heavy = g.std() > _HEAVY_TAIL * g.mean().abs()
    logs = _in_logs(own, seed) if is_heavy or stiffness > _STIFF else None
    if logs and (is_heavy or logs.pilot.difficulty.stiffness < stiffness / 2):
        yield from (logs, own)
        return
    yield own
    if logs := logs or _in_logs(own, seed):
        yield logs


def _in_logs(own: Form, seed: int) -> Form | None:
    if not (sign := common_sign(own.pilot)):
        return None
    equation = LogEquation(own.equation, sign)
    try:
        pilot = run_pilot(equation, seed)
    except DeepkacError:  # g underflows, or f/u is not finite
        return None
    if pilot.rough > own.pilot.rough:  # the logarithm of a g that touches zero is harder than g itself
        return None
    return Form(equation, pilot, partial(Exponential, own.equation, sign=sign))
