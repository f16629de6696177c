"""The equation for v = log|u|, which suits a solution of one sign that spans orders of magnitude.

v solves the PDE with the terminal value log|g| and the driver f(t, x, u, u·z)/u + ½|z|², where u = ±eᵛ and
z is v's own. Errors in v are relative errors in u, and its extra drift leads paths to where u is decided.
"""

import math
from typing import Any

import torch
from torch import Tensor

from deepkac.core.calculus import dot
from deepkac.pde.answer import FunctionAnswer
from deepkac.pde.equation import Equation
from deepkac.pde.networks.function import StructuredFunction
from deepkac.pde.pilot.survey import Pilot
from deepkac.pde.problem import PDE


class LogEquation(Equation):
    def __init__(self, original: Equation, sign: float) -> None:
        def terminal(x: Tensor) -> Tensor:
            size = sign * original.g(x)
            # Where g has underflowed or changed sign v is unknown, and NaN cannot pass for a kink.
            return size.where(size >= torch.finfo(x.dtype).tiny, math.nan).log()

        def driver(t: Tensor, x: Tensor, v: Tensor, z: Tensor) -> Tensor:
            u = sign * v.exp()
            return original.f(t, x, u, u[:, None] * z) * (sign * (-v).exp()) + dot(z, z) / 2

        problem = PDE(
            process=original.process,
            terminal=terminal,
            driver=driver,
            x0=original.x0,
            horizon=original.horizon,
            region=original.region,
        )
        super().__init__(problem, original.device)
        self.original, self.sign = original, sign


class Exponential(FunctionAnswer):
    """u = sign·eᵛ. Without the `logarithm` v, one is built from the `settings`, ready for saved weights."""

    def __init__(
        self, equation: Equation, *, sign: float, logarithm: StructuredFunction | None = None, **settings: Any
    ) -> None:
        logarithm = logarithm or StructuredFunction(LogEquation(equation, sign), **settings)
        super().__init__(equation, sign=sign, **logarithm.settings)
        self.sign, self.logarithm = sign, logarithm

    def evaluate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        v, gradient = self.logarithm.evaluate(t, x)
        u = self.sign * v.exp()
        return u, gradient.mul_(u[:, None])

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        return self.sign * self.logarithm.value(t, x).exp()


def common_sign(pilot: Pilot) -> float:
    """±1 if g has that sign on all the pilot's paths, and the other nowhere in the search; otherwise 0."""
    least, greatest = pilot.findings.extent
    return float(least >= 0 and (pilot.g > 0).all()) - float(greatest <= 0 and (pilot.g < 0).all())


def as_solved(answer: FunctionAnswer) -> FunctionAnswer:
    """The function that was trained, which is the one that the error bar corrects."""
    return answer.logarithm if isinstance(answer, Exponential) else answer
