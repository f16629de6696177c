"""Finds regions that have corners, such as several coordinates far out at once, which no one normal leads to.

Very wide noise lands in them, and Markov chains then walk to where a region is most likely met.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.pde.pilot.search.lines import Atlas
from deepkac.pde.pilot.search.rays import Field, is_sharp_between

_MOST_DIM = 512  # beyond it, so few chains say too little of each coordinate
_PLAIN, _STARTS, _REPLICAS = 128, 24, 16
_BEYOND_GROWTH = 100
_MOVES, _KEPT = 80, 4  # of each chain; its last states are kept, some moves apart


@dataclass(frozen=True)
class Chains:
    """For each start: its date, and draws of `noises` (starts, B, m), with the field's `excess` (starts, B).

    A noise η stands for the path profile(t)·η·dt, with the start's row of `profiles` (starts, N).
    """

    dates: Tensor
    profiles: Tensor
    noises: Tensor
    excess: Tensor
    sharp: bool  # whether any of the regions begins with a kink or a jump


def sweep(atlas: Atlas, field: Field, dates: Tensor, noise: Noise) -> Chains | None:
    """Samples of excess × density where the field, at one of `dates`, is far from its plain values."""
    equation, dim = atlas.equation, atlas.equation.noise_dim
    if max(dim, equation.dim) > _MOST_DIM:
        return None
    profiles = atlas.steepest(noise.normal(len(dates), equation.dim), dates)[0].nan_to_num(0.0)

    def values(rows: Tensor, eta: Tensor) -> Tensor:
        return field(atlas.times[dates[rows]], atlas.reached(profiles[rows], eta, dates[rows])).double()

    steps = 1 if equation.process.exact else len(atlas.times)
    count = max(2 * _PLAIN, min(2**18, 2**21 // (steps * equation.dim)) // len(dates))
    rows = torch.arange(len(dates), device=dates.device).repeat_interleave(count)
    eta = _wide_noise(len(dates), count, dim, noise)
    found = values(rows, eta.flatten(0, 1)).view(len(dates), count)
    usual = found[:, :_PLAIN].nanmedian(1).values
    excess = (found - usual[:, None]).abs().nan_to_num(0.0, 0.0)
    least = 3 * excess[:, :_PLAIN].quantile(0.98, dim=1) + 1e-4 * usual.abs()
    # The greatest excess for its distance first, and from each date in turn.
    merit, order = (excess * (excess > least[:, None]) / eta.square().sum(-1)).sort(1, descending=True)
    columns, rows = (merit[:, :_STARTS].T > 0).nonzero()[:_STARTS].T
    if not len(rows):
        return None
    plain, eta, excess = (
        eta[rows, columns],
        eta[rows, order[rows, columns]],
        excess[rows, order[rows, columns]],
    )
    ends = (atlas.reached(profiles[rows], each, dates[rows]) for each in (plain, eta))
    is_sharp = is_sharp_between(equation, field, atlas.times[dates[rows]], *ends)
    is_hidden = is_sharp | (excess > _BEYOND_GROWTH * least[rows])
    if not is_hidden.any():  # steady growth, which the rays have followed
        return None
    rows, eta = rows[is_hidden], eta[is_hidden]
    chain_rows = rows.repeat_interleave(_REPLICAS)

    def excess_of(eta: Tensor) -> Tensor:
        excess = (values(chain_rows, eta) - usual[chain_rows]).abs().nan_to_num(0.0, 0.0)
        return excess * (excess > least[chain_rows])

    noises, excess = (
        torch.cat([state.unflatten(0, (len(rows), _REPLICAS)) for state in states], 1)
        for states in zip(*_walk(excess_of, eta.repeat_interleave(_REPLICAS, 0), noise), strict=True)
    )
    return Chains(dates[rows], profiles[rows], noises, excess, bool(is_sharp.any()))


def _wide_noise(dates: int, count: int, dim: int, noise: Noise) -> Tensor:
    """(dates, count, m): plain at first, then up to six times too large, a quarter with one shift for all."""
    eta = noise.normal(dates, count, dim)
    sizes, is_shifted = (
        noise.uniform(dates, count - _PLAIN, 1),
        noise.uniform(dates, count - _PLAIN, 1) < 0.25,
    )
    wide = eta[:, _PLAIN:]
    eta[:, _PLAIN:] = (wide + 8 * sizes - 4).where(is_shifted, wide * (1.5 + 4.5 * sizes.square()))
    return eta


def _walk(excess_of: Callable[[Tensor], Tensor], eta: Tensor, noise: Noise) -> list[tuple[Tensor, Tensor]]:
    """Metropolis moves that keep the normal law: some of the coordinates are drawn afresh, in part."""
    excess, kept = excess_of(eta), []
    for factor in (0.6, 0.75, 0.85, 0.85, 0.93):  # a start lies far too deep in its region
        nearer = excess_of(factor * eta)
        is_likelier = (nearer / excess).log() + (1 - factor**2) * eta.square().sum(-1) / 2 > 0
        eta, excess = (factor * eta).where(is_likelier[:, None], eta), nearer.where(is_likelier, excess)
    for move in range(_MOVES):
        shares = (noise.uniform(len(eta), 1) * math.log(min(0.5, max(1 / eta.shape[1], 0.03)))).exp()
        depths = (noise.uniform(len(eta), 1) * 0.8 / shares.sqrt()).clamp(max=1)
        mixing = depths * (noise.uniform(*eta.shape) < shares)
        tried = (1 - mixing.square()).sqrt() * eta + mixing * noise.normal(*eta.shape)
        is_taken = noise.uniform(len(eta)) * excess < (tried_excess := excess_of(tried))
        eta, excess = tried.where(is_taken[:, None], eta), tried_excess.where(is_taken, excess)
        if (left := _MOVES - 1 - move) % 4 == 0 and left < 4 * _KEPT:
            kept.append((eta, excess))
    return kept
