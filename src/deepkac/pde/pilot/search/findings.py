"""What the search has found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.dynamics.importance import Proposal


@dataclass(frozen=True)
class Goal:
    """A place that a control may prefer, `distance` standard deviations away.

    The noise gets there with the drift `drifts` (K, m) between `times` (K + 1,).
    """

    times: Tensor
    drifts: Tensor
    distance: float

    def tilt(self, paths: int, noise: Noise) -> Callable[[Tensor], Tensor]:
        """A drift (B, m) for times (B,) that leads half of the paths towards it, some further than others."""
        shares = 1.2 * noise.uniform(paths, 1).sqrt() * (noise.uniform(paths, 1) < 0.5)
        return lambda t: shares * self.drifts[torch.bucketize(t, self.times[1:-1], right=True)]


class Witnesses(NamedTuple):
    """Increments (K, R·B, m) on the proposal's times, typical of R rare regions, and their gains (R, B)."""

    dw: Tensor
    gains: Tensor

    def weighted_gain(self, proposal: Proposal) -> float:
        """What one from the worst covered region would add to a sum, if the proposal drew it."""
        times = proposal.times[:, None].expand(-1, self.gains.numel())
        weights = proposal.located(times, self.dw).log_weights.exp().view_as(self.gains)
        return float((weights * self.gains).median(1).values.max())


@dataclass(frozen=True)
class Findings:
    proposal: Proposal  # a first mixture, which tries every place that may matter
    places: tuple[Tensor, Tensor]  # t (B,) and x (B, d) on both sides of each feature
    witnesses: tuple[Witnesses, ...]
    far_mass: float  # about how much of E|g| + E∫|f| comes from beyond four standard deviations

    extent: tuple[float, float]  # the least and the greatest g on any ray
    rough: bool  # whether g has a kink, a jump or a spike that may matter
    far_kinks: float  # about what g's kinks and jumps add to u, if that is too little to make g `rough`
    needle: float  # the height of g's thinnest spikes, less for one that is also far; 0 if it has none

    sharp_driver: bool  # whether f has a kink, a jump or a spike in x that may matter
    thin_driver: bool  # whether it has a spike
    stiffness: float  # the greatest −T·∂f/∂y within the reach of paths

    curvature: float  # of f in z, over long distances
    goal: Goal | None
    has_barrier: bool  # whether a control's far gain lies beyond places that are worse than staying

    @property
    def abrupt_driver(self) -> bool:
        """Whether a path can cross, between two random times, a place where f does much."""
        return self.sharp_driver and (self.stiffness > 16 or self.thin_driver)
