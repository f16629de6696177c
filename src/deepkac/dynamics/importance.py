"""Importance sampling: a mixture of the noise's own law and of laws that lead paths to rare places."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.dynamics.grids import Grid


class Lines(NamedTuple):
    """J directions in the space of Brownian paths. Along each, ξ ∝ ∫ profile(t)·direction·dW is N(0, 1)."""

    profiles: Tensor  # (J, K)
    directions: Tensor  # (J, m), each of length one


class Clouds(NamedTuple):
    """S normal laws for η ∝ ∫ profile(t) dW, whose m coordinates are independent N(0, 1) if plain."""

    profiles: Tensor  # (S, K)
    means: Tensor  # (S, m)
    scales: Tensor  # (S, m)


class Draws(NamedTuple):
    """Where B paths from a proposal lie: each cloud's log density over the plain one, and each line's ξ."""

    cloud_ratios: Tensor
    xi: Tensor
    log_weights: Tensor

    @classmethod
    def joined(cls, parts: Sequence[Draws]) -> Draws:
        return cls(*map(torch.cat, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Proposal:
    """A mixture of the `clouds` and then the `bumps`, with `shares` that add up to one.

    The first cloud is the plain law, whose share bounds every weight. A row of `bumps` (C, 3) holds a line's
    index, a centre and a width: that line's ξ is drawn from N(centre, width²). Profiles are constant between
    `times` (K + 1,).
    """

    times: Tensor
    clouds: Clouds
    lines: Lines
    bumps: Tensor
    shares: Tensor

    @classmethod
    def over(cls, times: Tensor, lines: Lines, bumps: Tensor, found: Sequence[Clouds] = ()) -> Proposal:
        """The plain law and two stretched ones, beside all that a search has found."""
        dim = lines.directions.shape[1]
        scales = (1 + times.new_tensor([[0.0], [2.0], [4.5]]) / (2 * dim) ** 0.5).expand(-1, dim)
        stretched = Clouds(times.new_ones(3, len(times) - 1), 0 * scales, scales)
        clouds = Clouds(*map(torch.cat, zip(stretched, *found, strict=True)))
        groups = [(1, 0.2), (2, 0.12), (len(clouds.means) - 3, 0.2), (len(bumps), 0.6)]
        shares = bumps.new_tensor([total / count for count, total in groups for _ in range(count)])
        return cls(times, clouds, lines, bumps, shares / shares.sum())

    def applied(self, grid: Grid, noise: Noise) -> tuple[Grid, Draws]:
        """The grid with its increments drawn from the mixture."""
        paths, clouds = grid.times.shape[1], len(self.clouds.means)
        places = (noise.uniform(paths).argsort() + noise.uniform(paths).double()) / paths
        chosen, h = torch.bucketize(places, self.shares.cumsum(0)[:-1]), grid.times.diff(dim=0)[..., None]
        is_bump = chosen >= clouds
        cloud = chosen * ~is_bump
        drift = self._drifts(self.clouds.profiles, grid.times).take_along_dim(cloud[None, :, None], -1)
        eta = (drift * grid.dw).sum(0)
        dw = torch.addcmul(
            grid.dw, drift * h, self.clouds.means[cloud] + (self.clouds.scales[cloud] - 1) * eta
        )
        if len(self.bumps):
            line, centre, width = self.bumps[(chosen - clouds).clamp(min=0)].to(dw).T
            direction = self.lines.directions[line.long()]
            drift = self._drifts(self.lines.profiles, grid.times).take_along_dim(
                line.long()[None, :, None], -1
            )
            xi = ((drift * dw).sum(0) * direction).sum(-1)
            dw.addcmul_(drift * h, ((centre + (width - 1) * xi) * is_bump)[:, None] * direction)
        return replace(grid, dw=dw), self.located(grid.times, dw)

    def located(self, times: Tensor, dw: Tensor) -> Draws:
        """Of any paths, with increments dw (N, B, m) between `times` (N + 1, B)."""
        eta = torch.einsum("nbs,nbm->bsm", self._drifts(self.clouds.profiles, times), dw).double()
        cloud_ratios = _log_ratio(eta, self.clouds.means.double(), self.clouds.scales.double()).sum(-1)
        xi = (self._drifts(self.lines.profiles, times) * (dw @ self.lines.directions.T)).sum(0).double()
        return Draws(cloud_ratios, xi, -(self.log_ratios(cloud_ratios, xi) + self.shares.log()).logsumexp(1))

    def log_ratios(self, cloud_ratios: Tensor, xi: Tensor) -> Tensor:
        """The log of each component's density over the plain one: (B, S + C)."""
        line, centre, width = self.bumps.T
        return torch.cat([cloud_ratios, _log_ratio(xi[:, line.long()], centre, width)], 1)

    def _drifts(self, profiles: Tensor, times: Tensor) -> Tensor:
        """Each profile (N, B, ·) on the steps between `times` (N + 1, B), scaled to ∫ profile² dt = 1."""
        drifts = profiles.T[torch.bucketize((times[:-1] + times[1:]) / 2, self.times[1:-1], right=True)]
        h, tiny = times.diff(dim=0)[..., None], torch.finfo(times.dtype).tiny
        # A profile that these steps miss would give every path ξ = 0, and so a false weight.
        drifts = drifts.where((drifts.square() * h).sum(0) > tiny, 1.0)
        return drifts * (drifts.square() * h).sum(0).clamp(min=tiny).rsqrt()


def proposed(grid: Grid, proposal: Proposal | None, noise: Noise) -> tuple[Grid, Draws | None]:
    return (grid, None) if proposal is None else proposal.applied(grid, noise)


def _log_ratio(values: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    return (values.square() - ((values - mean) / scale).square()) / 2 - scale.log()
