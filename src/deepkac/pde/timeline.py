"""The times that a grid must not step over."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Timeline:
    """`breaks` (K,) are the times at which f, μ or σ jumps, and enough others to follow any pulse.

    A jump's break is the first number after it, so a step that starts there sees the new value.
    """

    breaks: Tensor
    brief: bool = False  # whether something happens so quickly that random times would seldom meet it
    rounding: float = 0.0  # the share of u's scale that is lost because times are rounded

    def merged(self, times: Tensor, most: int | None = None) -> Tensor:
        """`times` (N + 1, B) with the breaks among them. Breaks outside their range make empty steps."""
        breaks = self.breaks
        if most is not None and len(breaks) > most:  # so many are no longer rare
            return times
        inside = breaks[:, None].clamp(times[:1], times[-1:])
        return torch.cat([times, inside]).sort(0).values if len(breaks) else times

    def with_brief(self, times: Tensor) -> Tensor:
        """The same for a grid that is drawn in every round of training, and so must stay small."""
        return self.merged(times, 64) if self.brief else times
