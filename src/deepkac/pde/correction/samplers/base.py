"""Paths on each of which an answer, corrected by one Newton step, gives an estimate of u at the start."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from deepkac.core.chunks import paths_at_once
from deepkac.core.noise import Noise
from deepkac.dynamics.importance import Proposal
from deepkac.pde.answer import FunctionAnswer, PathAnswer
from deepkac.pde.correction.bar import ROUNDING, ErrorBar
from deepkac.pde.correction.weighting import Sample
from deepkac.pde.pilot.survey import Pilot


@dataclass(frozen=True)
class Trail:
    """Where f was (nodes, B, ·), with Γ, the quadrature `weights` and the correction's `terms`."""

    t: Tensor
    x: Tensor
    y: Tensor
    z: Tensor
    discounts: Tensor
    weights: Tensor
    terms: Tensor  # (nodes + 1, B): the last is that of T


@dataclass(frozen=True)
class Checks:
    """For each path: what halving the steps changed, and squares that estimate two kinds of noise."""

    trail: Trail
    step_effects: Tensor
    martingale_effects: Tensor
    probe_squares: Tensor
    quadrature_squares: Tensor


class Draw(NamedTuple):
    """Estimates of u and, where they can be had, twins (B,) on the same paths whose mean is E g(X_T)."""

    sample: Sample
    twins: Tensor | None
    checks: Checks | None


class Sampler(ABC):
    """Draws estimates of u(t, x), for one number t and one point x (d,), with steps halved `level` times."""

    first_level = 0
    last_level = 4
    has_twins = False
    is_linear = False  # whether its estimates leave no remainder
    rounding = ROUNDING  # as a share of the estimates' mean
    blind_spot = 0.0  # the most that features of g add to u without showing in its estimates
    most_stiffness = math.inf  # the greatest −T·∂f/∂y that it can follow

    def __init__(self, answer: FunctionAnswer | PathAnswer, pilot: Pilot, t: float, x: Tensor) -> None:
        self.equation, self.pilot, self.t, self.x = answer.equation, pilot, t, x
        self.answer = answer

    @abstractmethod
    def draw(
        self, paths: int, level: int, noise: Noise, proposal: Proposal | None, *, checked: bool
    ) -> Draw: ...

    @abstractmethod
    def corrections(self, t: Tensor, x: Tensor, level: int, noise: Noise) -> Tensor:
        """Estimates of u − û at the points t (B,), x (B, d) of a trail; NaN if the answer is no function."""

    @abstractmethod
    def nodes(self, level: int) -> int:
        """How often a path evaluates f."""

    @abstractmethod
    def paths_for(self, points: int, level: int) -> int:
        """The paths that cost about as much as the PDE's residual at so many `points`."""

    @abstractmethod
    def numbers_a_path(self, level: int) -> int:
        """How many are kept while it is drawn."""

    def batch(self, level: int) -> int:
        return max(16, paths_at_once(self.numbers_a_path(level), self.equation.device))

    def is_blind_when_stiff(self, level: int) -> bool:
        """Whether steps that are longer than f takes to act may hide their own effect."""
        return True

    def raw_value(self) -> float:
        """The answer's uncorrected u(t, x)."""
        if isinstance(self.answer, PathAnswer):
            return self.answer.raw_value()
        return float(self.answer.evaluate(self.x.new_full((1,), self.t), self.x[None])[0])

    # A sampler that estimates a function of u overrides these three.

    def own_value(self) -> float:
        return self.raw_value()

    def gain(self, change: float) -> float:
        """What such a change in a path's payoff does to its estimate."""
        return change

    def finished(self, bar: ErrorBar) -> ErrorBar:
        return bar
