"""The equation for v = log|u|, which suits a solution of one sign that spans orders of magnitude.

v solves the PDE with the terminal value log|g| and the driver f(t, x, u, u·z)/u + ½|z|², where u = ±eᵛ and
z is v's own. Errors in v are relative errors in u, and its extra drift leads paths to where u is decided.
"""

import math
from typing import Any

import torch
from torch import Tensor

from deepkac.core.calculus import dot
from deepkac.core.errors import NumericalError
from deepkac.core.estimate import Estimate
from deepkac.pde.answer import Answer, FunctionAnswer, Transformed
from deepkac.pde.correction.bar import ROUNDING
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


class Exponential(Transformed):
    """u = sign·eᵛ. Without the `logarithm` v, one is built from the `settings`, ready for saved weights."""

    def __init__(
        self, equation: Equation, logarithm: Answer | None = None, *, sign: float, **settings: Any
    ) -> None:
        logarithm = logarithm or StructuredFunction(LogEquation(equation, sign), **settings)
        assert isinstance(logarithm, FunctionAnswer)
        super().__init__(equation, sign=sign, **logarithm.settings)
        self.sign, self.logarithm = sign, logarithm

    @property
    def solved(self) -> FunctionAnswer:
        return self.logarithm

    def outward(self, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        u = self.sign * v.exp()
        return u, u, u

    def mapped(self, value: Estimate) -> tuple[float, list[float], float]:
        reach = value.half_width + ROUNDING  # g's own rounding, which is there even where v is zero
        if not (reach < 1 and abs(value.mean) < 700):
            raise NumericalError(
                f"The solver cannot vouch for its answer: log|u| is only known to be {value}. "
                "Try a higher effort."
            )
        u = self.sign * math.exp(value.mean)
        return u, [u * math.exp(-reach), u * math.exp(reach)], u


def common_sign(pilot: Pilot) -> float:
    """±1 if g has that sign on all the pilot's paths, and the other nowhere in the search; otherwise 0."""
    least, greatest = pilot.findings.extent
    return float(least >= 0 and (pilot.g > 0).all()) - float(greatest <= 0 and (pilot.g < 0).all())
