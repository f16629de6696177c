"""The times that a grid must not step over."""

from dataclasses import dataclass

import torch
from torch import Tensor

_FEW = 64  # more breaks than this are no longer rare


@dataclass(frozen=True)
class Timeline:
    """`breaks` (K,) are the times at which f, μ or σ jumps, and enough others to follow any pulse.

    A jump's break is the first number after it, so a step that starts there sees the new value.
    """

    breaks: Tensor
    progress: Tensor | None = None  # the share of the brief events that has happened by each break, if any
    rounding: float = 0.0  # the share of u's scale that is lost because times are rounded

    @property
    def brief(self) -> bool:
        """Whether something happens so quickly that random times would seldom meet it."""
        return self.progress is not None

    def merged(self, times: Tensor) -> Tensor:
        """`times` (N + 1, B) with the breaks among them. Breaks outside their range make empty steps."""
        inside = self.breaks[:, None].clamp(times[:1], times[-1:])
        return torch.cat([times, inside]).sort(0).values if len(self.breaks) else times

    def with_brief(self, times: Tensor) -> Tensor:
        """The same for a grid that is drawn in every round of training, and so must stay small."""
        return self.merged(times) if self.brief and len(self.breaks) <= _FEW else times
