"""The error bar of u = ±eᵛ, from that of v."""

import math
from dataclasses import replace

from torch import Tensor

from deepkac.core.errors import NumericalError
from deepkac.core.estimate import Estimate
from deepkac.pde.error_bar.driverless import Driverless
from deepkac.pde.error_bar.interval import ROUNDING, ErrorBar, Survey
from deepkac.pde.logarithm import Exponential
from deepkac.pde.pilot import Traits


class LogSurvey(Survey):
    """`traits` are those of the equation for v."""

    def __init__(
        self, answer: Exponential, traits: Traits, t: float, x: Tensor, points: int, seed: int
    ) -> None:
        super().__init__(answer.logarithm, traits, t, x, points, seed)
        self.sign = answer.sign
        self.without_f = Driverless(answer.equation, traits.process_steps, t, x, seed).estimate

    def error_bar(self) -> ErrorBar:
        bar = super().error_bar()
        reach = bar.value.half_width + ROUNDING  # g's own rounding, which is there even where v is zero
        if not (reach < 1 and abs(bar.value.mean) < 700):
            raise NumericalError(
                f"The solver cannot vouch for its answer: log|u| is only known to be {bar.value}. "
                "Try a higher effort."
            )
        size = math.exp(bar.value.mean)
        low, high = sorted(self.sign * size * math.exp(side * reach) for side in (-1, 1))
        return replace(
            bar,
            value=Estimate(self.sign * size, size * bar.value.stderr, (low, high)),
            driverless=self.without_f,
            sampling=size * bar.sampling,
            linearisation=size * bar.linearisation,
            time_step=size * bar.time_step,
        )
