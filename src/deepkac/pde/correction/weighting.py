"""Learns from trial paths how to sample: where the noise should go, and how far to trust û's martingale."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.dynamics.importance import Draws, Proposal

RARE_WEIGHT = 0.01  # a path with less weight is one that plain sampling seldom draws
_RARE_SHARE = 0.25  # of the variance; above it, a plain sample's own variance cannot be believed
_PLAIN_SHARE, _TRIAL_SHARE = 0.15, 0.1  # kept for the plain law, and for all that the search proposed
_NEW_BUMPS = 6


class Sample(NamedTuple):
    """Estimates (B,) under the plain law, a part of each whose mean is zero, and where the paths lie."""

    values: Tensor
    martingale: Tensor
    draws: Draws | None

    @classmethod
    def joined(cls, samples: Sequence[Sample]) -> Sample:
        values, martingales, draws = zip(*samples, strict=True)
        return cls(torch.cat(values), torch.cat(martingales), Draws.joined(draws))


@dataclass(frozen=True)
class Weighting:
    """A path gives centre + weight·(value + `returned`·martingale − centre)."""

    proposal: Proposal | None = None
    centre: float = 0.0
    returned: float = 0.0
    far_variance: float = 0.0  # what paths too rare for plain sampling add, as f's curvature weighs them

    def estimates(self, sample: Sample) -> Tensor:
        values = sample.values + self.returned * sample.martingale if self.returned else sample.values
        return values if sample.draws is None else self.centre + weighted(values - self.centre, sample.draws)


def weighted(values: Tensor, draws: Draws | None) -> Tensor:
    """A path that overflows where the density has long since underflowed counts for nothing."""
    if draws is None:
        return values
    weights = draws.log_weights.exp()
    return (weights * values).where(values.isfinite() | (weights > 1e-5), 0.0)


def learn_weighting(
    draw: Callable[[Proposal], Sample], first: Proposal, *, curvature: float = 0.0, gain: float = 2.0
) -> Weighting:
    """The mixture with the least variance; none if plain paths are safe and it would not `gain` enough."""
    sample = draw(first)
    assert sample.draws is not None
    is_rare = sample.draws.log_weights < math.log(RARE_WEIGHT)
    plain, errors = _fitted(sample, None)
    far = far_variance(sample, curvature)
    squares = weighted(errors.square(), sample.draws)
    is_safe = squares[is_rare].sum() <= _RARE_SHARE * squares.sum()
    if not squares.sum().isfinite():
        return replace(plain, proposal=first, far_variance=far)
    if is_safe and gain == math.inf:
        return replace(plain, far_variance=far)
    mixed, variance = _improved(sample, first, first)
    if is_safe and gain * variance >= squares.mean():
        return replace(plain, far_variance=far)
    assert mixed.proposal is not None
    sample = draw(mixed.proposal)
    far = max(far, far_variance(sample, curvature))
    return replace(_improved(sample, mixed.proposal, first)[0], far_variance=far)


def _fitted(sample: Sample, proposal: Proposal | None) -> tuple[Weighting, Tensor]:
    """The centre and the martingale's share that suit this proposal or the plain law, and the errors left."""
    assert sample.draws is not None
    is_finite = sample.values.isfinite()
    weights = (sample.draws.log_weights * (1 if proposal is None else 2)).exp() * is_finite
    columns = torch.stack([sample.values, sample.martingale]).nan_to_num(0.0, 0.0, 0.0)
    means = columns @ weights / weights.sum()
    values, martingale = columns - means[:, None]
    slope = -(weights * martingale) @ values / (weights @ martingale.square())
    returned = float(slope.nan_to_num(0.0, 0.0, 0.0).clamp(0, 1))
    returned = round(returned) if min(returned, 1 - returned) < 0.05 else returned
    errors = (values + returned * martingale) * is_finite
    return Weighting(proposal, float(means[0] + returned * means[1]), returned), errors


def _improved(sample: Sample, used: Proposal, first: Proposal) -> tuple[Weighting, Tensor]:
    """A better mixture than the one `used`, with the variance that it would give."""
    draws = sample.draws
    assert draws is not None
    weighting, errors = _fitted(sample, used)
    squares = weighted(errors, draws).square()
    proposal = replace(used, bumps=torch.cat([used.bumps, _bumps_at(draws.xi, squares)]))
    ratios = (proposal.log_ratios(draws.cloud_ratios, draws.xi) + draws.log_weights[:, None]).exp()
    fixed = _TRIAL_SHARE * torch.nn.functional.pad(first.shares, (0, ratios.shape[1] - len(first.shares)))
    fixed[0] += _PLAIN_SHARE
    free = torch.full_like(fixed, 1 / len(fixed))
    for _ in range(30):  # the variance is convex in the shares, and these steps descend on it
        density = ratios @ (fixed + (1 - _PLAIN_SHARE - _TRIAL_SHARE) * free)
        free = free * ((squares / density.square()) @ ratios).sqrt() + 1e-300
        free /= free.sum()
    shares = fixed + (1 - _PLAIN_SHARE - _TRIAL_SHARE) * free
    return replace(weighting, proposal=replace(proposal, shares=shares)), (squares / (ratios @ shares)).mean()


def _bumps_at(xi: Tensor, squares: Tensor) -> Tensor:
    """Narrow bumps where the heaviest paths crowd together on a line, as they do on a spike."""
    heaviest = xi[squares.topk(min(_NEW_BUMPS, len(squares))).indices]
    if not xi.shape[1]:
        return xi.new_zeros(0, 3)
    spread = (heaviest - heaviest.median(0).values).abs().median(0).values
    line = spread.argmin()
    if spread[line] > 0.15:
        return xi.new_zeros(0, 3)
    centre = heaviest[:, line].median()
    return torch.stack([torch.stack([line, centre, 0.01 + wider * spread[line]]) for wider in (2, 6)])


def far_variance(sample: Sample, curvature: float, usual: float | None = None) -> float:
    """Where f curves by c in z, an error e counts as 2(exp(ce) − 1 − ce)/c², not as e².

    A control goes a long way for a gain, and keeps clear of a loss however large. For an f that is quadratic
    in z this is exact, by the Cole-Hopf transform.
    """
    assert sample.draws is not None
    log_weights, is_finite = sample.draws.log_weights, sample.values.isfinite()
    is_rare = is_finite & (log_weights < math.log(RARE_WEIGHT))
    common = log_weights.exp() * (is_finite & ~is_rare)
    if usual is None:
        usual = float(common @ sample.values.nan_to_num(0.0, 0.0, 0.0) / common.sum())
    errors = sample.values[is_rare] - usual
    squares, gains = errors.square(), curvature * errors
    if not curvature:
        return float(log_weights[is_rare].exp() @ squares) / len(log_weights)
    excess = (
        (gains.expm1() - gains).where(gains.abs() > 1e-4, gains.square() / 2).log().where(gains < 30, gains)
    )
    total = (excess + log_weights[is_rare]).logsumexp(0) - math.log(len(log_weights))
    return 2 / curvature**2 * float(torch.logaddexp(total, total.new_zeros(())))
