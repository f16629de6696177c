"""A value with the parts of its interval."""

from dataclasses import dataclass, replace

import torch

from deepkac.core.estimate import Estimate

ROUNDING = 4 * torch.finfo(torch.float32).eps  # networks work in float32


@dataclass(frozen=True)
class ErrorBar:
    """The corrected value, that with f = 0, the three parts of the half-width, and the work behind it."""

    value: Estimate
    driverless: Estimate
    sampling: float
    linearisation: float
    time_step: float
    paths: int
    nodes: int

    def mapped(self, mean: float, ends: list[float], slope: float) -> ErrorBar:
        """The error bar of a function of the value, given at its mean and ends, and its slope at the mean."""
        return replace(
            self,
            value=Estimate(mean, abs(slope) * self.value.stderr, (min(ends), max(ends))),
            sampling=abs(slope) * self.sampling,
            linearisation=abs(slope) * self.linearisation,
            time_step=abs(slope) * self.time_step,
        )
