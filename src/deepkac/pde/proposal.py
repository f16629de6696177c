"""Importance sampling: a mixture of the noise's own law and of laws that lead paths to rare places."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.pde.paths import Grid


@dataclass(frozen=True)
class Lines:
    """J directions in the space of Brownian paths. Along each, ξ ∝ ∫ profile(t)·direction·dW is N(0, 1).

    `profiles` (J, K) are constant between `times` (K + 1,), and `directions` (J, m) have length one.
    """

    times: Tensor
    profiles: Tensor
    directions: Tensor

    def __len__(self) -> int:
        return len(self.profiles)

    def drifts(self, times: Tensor) -> Tensor:
        """Each profile (N, B, J) on the steps between `times` (N + 1, B), scaled so that ∫ profile² dt = 1."""
        cells = torch.bucketize((times[:-1] + times[1:]) / 2, self.times[1:-1], right=True)
        profiles = self.profiles.T[cells]
        energy = (profiles.square() * times.diff(dim=0)[..., None]).sum(0)
        return profiles * energy.clamp(min=torch.finfo(times.dtype).tiny).rsqrt()


@dataclass(frozen=True)
class Proposal:
    """Its components, whose `shares` add up to one, are in this order:

    - for each of `stretches` (S,), the noise with W_T that many times as large. The first is the plain law;
    - for each row of `bumps` (C, 3), which holds a line's index, a centre and a width, the noise with that
      line's ξ drawn from N(centre, width²).

    The plain law's share bounds every weight.
    """

    lines: Lines
    stretches: Tensor
    bumps: Tensor
    shares: Tensor

    @classmethod
    def over(cls, lines: Lines, bumps: Tensor) -> Proposal:
        """Equal shares for the bumps, beside a plain one and two stretched ones."""
        reach = (2 * lines.directions.shape[1]) ** -0.5
        stretches = bumps.new_tensor([1, 1 + 2 * reach, 1 + 4.5 * reach])
        shares = torch.cat([bumps.new_tensor([0.2, 0.08, 0.08]), torch.full_like(bumps[:, 0], 0.64) / len(bumps)])
        return cls(lines, stretches, bumps, shares / shares.sum())

    def applied(self, grid: Grid, noise: Noise) -> tuple[Grid, Draws]:
        """The grid with its increments drawn from the mixture."""
        paths, first_bump = grid.times.shape[1], len(self.stretches)
        places = (noise.uniform(paths).argsort() + noise.uniform(paths).double()) / paths
        chosen = torch.bucketize(places, self.shares.cumsum(0)[:-1])
        plain = self.bumps.new_tensor([0.0, 0.0, 1.0]).expand(first_bump, -1)
        line, centre, width = torch.cat([plain, self.bumps])[chosen].to(grid.dw).T
        stretch = torch.cat([self.stretches, torch.ones_like(self.bumps[:, 0])])[chosen].to(grid.dw)

        h, span = grid.times.diff(dim=0)[..., None], (grid.times[-1] - grid.times[0])[:, None]
        push = grid.dw.sum(0) * (stretch[:, None] - 1) / span
        dw = torch.addcmul(grid.dw, h, push)
        if not len(self.lines):
            return replace(grid, dw=dw), self._draws(dw, span, dw.new_zeros(paths, 0))
        drifts, directions = self.lines.drifts(grid.times), self.lines.directions[line.long()]
        own = drifts.take_along_dim(line.long()[None, :, None], -1)
        xi = (own[..., 0] * torch.einsum("nbm,bm->nb", dw, directions)).sum(0)
        dw.addcmul_(own * h, (centre + (width - 1) * xi)[:, None] * directions)
        return replace(grid, dw=dw), self._draws(dw, span, (drifts * (dw @ self.lines.directions.T)).sum(0))

    def _draws(self, dw: Tensor, span: Tensor, xi: Tensor) -> Draws:
        squared_radius = (dw.sum(0).double().square() / span).sum(-1, keepdim=True)
        return Draws(squared_radius, xi.double(), -(self.log_ratios(squared_radius, xi.double()) + self.shares.log()).logsumexp(1))

    def log_ratios(self, squared_radius: Tensor, xi: Tensor) -> Tensor:
        """The log of each component's density over the plain one: (B, S + C)."""
        line, centre, width = self.bumps.T
        along, dim = xi[:, line.long()], self.lines.directions.shape[1]
        stretched = squared_radius / 2 * (1 - self.stretches**-2) - dim * self.stretches.log()
        return torch.cat([stretched, (along.square() - ((along - centre) / width).square()) / 2 - width.log()], 1)


@dataclass(frozen=True)
class Draws:
    """Where B paths from a proposal lie: |W_T|²/T (B, 1) and each line's ξ (B, J)."""

    squared_radius: Tensor
    xi: Tensor
    log_weights: Tensor

    @classmethod
    def joined(cls, parts: Sequence[Draws]) -> Draws:
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


def proposed(grid: Grid, proposal: Proposal | None, noise: Noise) -> tuple[Grid, Draws | None]:
    return (grid, None) if proposal is None else proposal.applied(grid, noise)
