"""The mean and covariance that a model gives to each observed increment, to first or second order."""

import dataclasses
import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.particles.inference.panel import Panel, Window
from deepkac.particles.inference.whitening import Dense, Diagonal
from deepkac.particles.model.law import Law
from deepkac.particles.model.parameters import Parameters
from deepkac.particles.model.state import State, with_rank
from deepkac.particles.stepping.euler import tame


@dataclass(frozen=True)
class Rule:
    """What happens between two observations: `substeps` Euler steps, and infinitely many in real data.

    One substep gives the Euler likelihood. `shifts` are the small moves of the state that measure how
    fast each coordinate relaxes; there are none where that is too slow to matter. With `holds_relaxation`,
    derivatives in the parameters leave out how that rate changes, which is z²/12 of them and costs the most.
    """

    substeps: float = 1
    tamed: bool = False
    shifts: tuple[Tensor, ...] = ()
    holds_relaxation: bool = field(default=False, repr=False)

    @property
    def late(self) -> float:
        """The weight of a step's end in the mean of a coefficient over the step: 1/2 for real data."""
        return (1 - 1 / self.substeps) / 2

    def with_late_end(self) -> Rule:
        """All but the same rule, solved as a corrected score even where it is Euler's."""
        return dataclasses.replace(self, substeps=max(self.substeps, 1 + 1e-6))


class Transition:
    """Evaluates a model on windows of a panel, in the coordinates that have noise."""

    def __init__(self, panel: Panel, p: Parameters, *, dense: bool) -> None:
        self.panel, self.model = panel, panel.model
        self.whitening = Dense if dense else Diagonal
        self.noisy = self._noisy(p)
        self.size = len(self.noisy)
        self.floor: Tensor | None = None  # as in `variance_floor`

    def drift(
        self, window: Window, p: Parameters, rule: Rule, law: Law | None = None, rates: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The drift at each step's start, and its mean over the step."""
        s, h = self._state(window, p, rule), self.panel.steps(window)
        s.law = law or s.law
        drift = self._drift(s, p, rule, h)
        start, end = _ends(drift)
        if not rule.shifts:
            return start, start.lerp(end, rule.late) if rule.late else start
        # These weights, and this shrinking of the residual, are exact for a coordinate that relaxes linearly.
        z = self._relaxation(s, p, rule, drift, h)[0] if rates is None else rates
        excess = (1 - rule.substeps**-2) * z / (12 + z.square() / 5)  # ≈ coth(z/2)/2 - 1/z
        velocity = self._pick(s.x).diff(dim=0) / h
        return start, velocity.lerp(start.lerp(end, rule.late - excess), (1 + z * excess).rsqrt())

    def residual(self, window: Window, mean_drift: Tensor) -> Tensor:
        x = self._pick(self.panel.x[window[0] : window[1] + 1])
        return (x[1:] - x[:-1]).addcmul_(mean_drift, self.panel.steps(window), value=-1)

    def covariance(self, window: Window, p: Parameters, rule: Rule) -> tuple[Tensor, Tensor]:
        """The covariance of each residual: from the step's start alone, and from both its ends."""
        s, h = self._state(window, p, rule), self.panel.steps(window)
        diffusion = self.model.diffusion_at(s, p)
        if self.model.dense:
            rows = self._pick(with_rank(diffusion, s.x.ndim + 1).mT).mT
            rate = (rows @ rows.mT).flatten(-2)
        else:
            rate = self._pick(with_rank(diffusion, s.x.ndim)).square()
            if self.whitening is Dense:
                rate = Dense.embed(rate.expand(*rate.shape[:-1], self.size))
        start, end = _ends(rate)
        plain = start * h
        early = plain if self.floor is None else plain + self.whitening.embed(self.floor)
        if not rule.late:
            return early, early
        return early, plain if start is end else start.lerp(end, rule.late) * h

    def expected_square(self, window: Window, p: Parameters, rule: Rule, covariance: Tensor) -> Tensor:
        """The covariance from both ends, with the next term in h where relaxation changes over the step."""
        if not rule.shifts:
            return covariance
        early, late = self.relaxation(window, p, rule)
        factor = (1 - (1 - rule.substeps**-2) * (late - early).clamp(-2, 2) / 3).sqrt()
        return covariance * self.whitening.outer(factor, factor)

    def relaxation(self, window: Window, p: Parameters, rule: Rule) -> list[Tensor]:
        s, h = self._state(window, p, rule), self.panel.steps(window)
        return self._relaxation(s, p, rule, self._drift(s, p, rule, h), h)

    def stiffened(self, rule: Rule, windows: list[Window], p: Parameters, count: int) -> Rule:
        """The rule with shifts, if without them `count` increments would leave a visible bias.

        A relaxation z a step biases the variance by z²/12, and its standard error is √(2/count).
        """
        x = self.panel.x[slice(windows[0][0], windows[0][1] + 1)]
        moves = x.diff(dim=0).square().flatten(0, -2).mean(0).sqrt().clamp(min=1e-9 * x.abs().max())

        def measure(sizes: Tensor) -> tuple[float, Rule]:
            """The mean of z² with shifts of these sizes, and the cheapest rule that gives it."""
            apart = dataclasses.replace(rule, shifts=tuple(torch.diag(sizes)[self.noisy]))
            together = dataclasses.replace(rule, shifts=(torch.stack(apart.shifts).sum(0),))
            square, coupled = 0.0, False
            for window in windows:
                s, h = self._state(window, p, rule), self.panel.steps(window)
                drift = self._drift(s, p, rule, h)
                z = self._relaxation(s, p, apart, drift, h)[0]
                square += float(z.square().mean()) / len(windows)
                if self.size > 1:
                    joint = self._relaxation(s, p, together, drift, h)[0]
                    coupled |= not torch.allclose(z, joint, atol=1e-3)
            chosen = apart if coupled else together
            is_costly = len(chosen.shifts) * len(self.model.space.labels) > 32
            return square, dataclasses.replace(chosen, holds_relaxation=is_costly and square < 0.25)

        visible = 12 * 0.1 * math.sqrt(2 / (count * self.size))
        square, shifted = measure(1e-3 * moves)
        if square < visible:
            return rule
        # At a jump of the drift the slope is a spike. What a path feels is the slope over a step's move.
        wide_square, widely_shifted = measure(moves)
        if wide_square < 0.8 * square:
            return rule if wide_square < visible else widely_shifted
        return shifted

    def _state(self, window: Window, p: Parameters, rule: Rule) -> State:
        return self.panel.state(window, p, hidden=1 - rule.substeps**-0.5)

    def _drift(self, s: State, p: Parameters, rule: Rule, h: Tensor) -> Tensor:
        drift = with_rank(self.model.drift_at(s, p), s.x.ndim)
        return self._pick(tame(drift, h[:1] / rule.substeps, s.x.shape[-1]) if rule.tamed else drift)

    def _relaxation(self, s: State, p: Parameters, rule: Rule, drift: Tensor, h: Tensor) -> list[Tensor]:
        """h·∂bᵢ/∂xᵢ at each step's start and end, with the law and the memories held still."""
        slope = torch.zeros_like(drift[:1, ..., :1, :])
        for shift in rule.shifts:
            x = s.x + shift
            moved = self._drift(State(s.t, x, s.law.seen_from(x), s.memory), p, rule, h)
            slope = slope + (moved - drift) * self._pick(torch.where(shift > 0, 1 / shift, 0))
        return [(end * h).nan_to_num_(0).clamp_(-6, 6) for end in _ends(slope)]

    def _pick(self, value: Tensor) -> Tensor:
        if value.shape[-1] == self.size or (value.shape[-1] == 1 and self.whitening is Diagonal):
            return value
        return value.expand(*value.shape[:-1], self.panel.x.shape[-1])[..., self.noisy]

    def _noisy(self, p: Parameters) -> list[int]:
        dim = self.panel.x.shape[-1]
        noisy = torch.zeros(dim, dtype=torch.bool, device=self.panel.x.device)
        for window in self.panel.windows(2**17 // (dim if self.model.dense else 1)):
            nonzero = self.model.diffusion_at(self.panel.state(window, p), p) != 0
            nonzero = nonzero.any(-1) if self.model.dense else nonzero
            noisy |= with_rank(nonzero, self.panel.x.ndim).flatten(0, -2).any(0)
            if noisy.all():
                break
        if not noisy.any():
            raise InputError(
                "The diffusion is zero at the starting parameters, so there is no likelihood. Start the "
                "noise's parameters away from zero."
            )
        return noisy.nonzero().flatten().tolist()


def _ends(value: Tensor) -> tuple[Tensor, Tensor]:
    return (value[:-1], value[1:]) if value.shape[0] > 1 else (value, value)
