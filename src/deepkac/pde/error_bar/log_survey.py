"""The error bar of u = ±eᵛ, from that of v."""

import math
from dataclasses import replace

from deepkac.core.errors import NumericalError
from deepkac.core.estimate import Estimate
from deepkac.pde.error_bar.interval import ErrorBar
from deepkac.pde.error_bar.samplers import ROUNDING


def exponentiated(bar: ErrorBar, sign: float) -> ErrorBar:
    reach = bar.value.half_width + ROUNDING  # g's own rounding, which is there even where v is zero
    if not (reach < 1 and abs(bar.value.mean) < 700):
        raise NumericalError(
            f"The solver cannot vouch for its answer: log|u| is only known to be {bar.value}. "
            "Try a higher effort."
        )
    size = math.exp(bar.value.mean)
    low, high = sorted(sign * size * math.exp(side * reach) for side in (-1, 1))
    return replace(
        bar,
        value=Estimate(sign * size, size * bar.value.stderr, (low, high)),
        sampling=size * bar.sampling,
        linearisation=size * bar.linearisation,
        time_step=size * bar.time_step,
    )
