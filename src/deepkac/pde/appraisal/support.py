"""Where an answer was trained, and so where it can be believed."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.pde.appraisal.clouds import Cloud
from deepkac.pde.equation import Equation

_TAIL = 0.007  # of the wide paths, which lie beyond about seven standard deviations of the true ones
_MOST_AXES = 16
_THINNEST = 0.1  # a direction's spread, as a share of a coordinate's


class Tube(NamedTuple):
    """A cloud between each two of its `dates`, in logs for a geometric motion.

    A point's offset from the `centres` (N + 1, d) is measured in `scales` (N, d). It must lie between `low`
    and `high` (N, d), and its length between the two `radii` (N, 2). That length allows for correlations, by
    multiplying the squared parts along the `axes` (d, k) by 1 + `gains` (k,).
    """

    dates: Tensor
    centres: Tensor
    scales: Tensor
    low: Tensor
    high: Tensor
    radii: Tensor
    axes: Tensor
    gains: Tensor

    @classmethod
    def of(cls, equation: Equation, cloud: Cloud) -> Tube:
        x, wide = (equation.process.chart(points) for points in (cloud.x, cloud.wide))
        x = x[:, x.sum((0, 2)).isfinite()]
        centres = x.mean(1)
        offsets, wide = x.sub_(centres[:, None]), (wide - centres[:, None]).nan_to_num_(0.0, 0.0, 0.0)
        spreads = offsets.square().mean(1).sqrt()
        scales = _scales(centres, spreads, cloud.bends)
        # A cloud that hardly spreads is as wide as its scale, which then stands for what is not known of it.
        slack = 6 * (1 - torch.maximum(spreads[:-1], spreads[1:]) / scales)
        low, high = (
            side * (_reach(offsets, wide, side) / scales).clamp(min=2).add(slack) for side in (-1, 1)
        )

        # The axes fit the paths that chose them too well, so the radii come from the others.
        half = len(scales) // 2
        axes, gains = _whitening(offsets[half + 1 :, ::2] / scales[half:, None])
        lengths = (
            torch.stack(
                [_lengths(end[:, 1::2] / scales[:, None], axes, gains) for end in (part[:-1], part[1:])]
            )
            for part in (offsets, wide)
        )
        inner, outer = _radii(*lengths)
        outer += slack.square().mean(-1).sqrt() * (1 + gains.clamp(min=0).amax()).sqrt()
        return cls(
            cloud.t, centres, scales, low, high, torch.stack([inner * cloud.hollow, outer], -1), axes, gains
        )

    def covers(self, t: Tensor, points: Tensor) -> Tensor:
        index = (torch.searchsorted(self.dates, t.contiguous()) - 1).clamp(0, len(self.scales) - 1)
        share = (t - self.dates[index]) / self.dates.diff()[index]

        def at(rows: Tensor) -> Tensor:
            return rows.index_select(0, index)

        offsets = at(self.centres.diff(dim=0)).mul_(-share[:, None]).add_(points).sub_(at(self.centres))
        offsets.div_(at(self.scales))
        inner, outer = at(self.radii).T
        length = _lengths(offsets, self.axes, self.gains)
        excess = torch.maximum(at(self.low).sub_(offsets).amax(-1), offsets.sub_(at(self.high)).amax(-1))
        return (excess <= 0) & (length >= inner) & (length <= outer) & (share >= 0) & (share <= 1.001)


class Support:
    """The union of several tubes, the first of which is that of the process's own paths."""

    def __init__(self, equation: Equation, tubes: list[Tube]) -> None:
        self.equation = equation
        self.tubes = [Tube(*(part.to(equation.x0).contiguous() for part in tube)) for tube in tubes]

    @classmethod
    def of(cls, equation: Equation, clouds: list[Cloud]) -> Support:
        return cls(equation, [Tube.of(equation, cloud) for cloud in clouds])

    def covers(self, t: Tensor, x: Tensor) -> Tensor:
        """Whether each point lies about where some paths go at its time: (B,)."""
        points = self.equation.process.chart(x)
        covered = self.tubes[0].covers(t, points)
        for tube in self.tubes[1:]:
            if len(rest := (~covered).nonzero()[:, 0]):
                covered[rest] = tube.covers(t[rest], points[rest])
        return covered


def _scales(centres: Tensor, spreads: Tensor, bends: Tensor | float) -> Tensor:
    """The larger spread at an interval's ends, and more where another time step or rounding counts."""
    rounding = 1e-5 * centres[1:].abs() + torch.finfo(centres.dtype).tiny ** 0.5
    last_spread = spreads[-1].minimum(10 * spreads.median(0).values)
    unknown = 0.03 * centres.diff(dim=0).abs().amax(0) + 0.3 * bends + 0.02 * last_spread + rounding
    return torch.maximum(spreads[:-1], spreads[1:]).maximum(unknown)


def _reach(offsets: Tensor, wide: Tensor, side: int) -> Tensor:
    """How far each coordinate may go to one side (N, d), with a margin for the few paths that tell it."""
    paths = wide.shape[1]
    far = wide.mT.topk(math.ceil(_TAIL * paths), largest=side > 0).values[..., -1]
    far = torch.maximum(side * far, offsets.amax(1) if side > 0 else -offsets.amin(1))
    return (1 + 90 / paths) * torch.maximum(far[:-1], far[1:])


def _whitening(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """The main axes of `offsets` (N, B, d), and their gains over the rest, which is taken to be round."""
    rows = offsets.flatten(0, 1).double()
    rows = rows[:: max(1, len(rows) * rows.shape[1] // 2**16)]
    if (dim := rows.shape[1]) <= len(rows):
        variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    else:
        variances, combinations = torch.linalg.eigh(rows @ rows.T / len(rows))
        axes = torch.nn.functional.normalize(rows.T @ combinations, dim=0)
    if dim <= _MOST_AXES:
        return axes.to(offsets), (1 / (variances + _THINNEST**2) - 1).to(offsets)
    kept = min(_MOST_AXES, len(variances) // 4 + 1)
    rest = variances[:-kept].sum() / (dim - kept) + _THINNEST**2
    gains = (rest / variances[-kept:].clamp(min=rest)) - 1
    return axes[:, -kept:].to(offsets), gains.to(offsets)


def _lengths(offsets: Tensor, axes: Tensor, gains: Tensor) -> Tensor:
    squares = torch.linalg.vector_norm(offsets, dim=-1).square() + (offsets @ axes).square() @ gains
    return squares.clamp(min=0).sqrt()


def _radii(lengths: Tensor, wide_lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest length (N,) to allow, from those (2, N, B) at both ends of each interval.

    In many dimensions lengths hardly differ, and noise that is too large in every coordinate at once is far
    rarer than any path. So the wide paths count only as much as the lengths vary.
    """
    tail = math.ceil(_TAIL * lengths.shape[-1])
    low, high, wide = (
        part.topk(tail, largest=largest).values[..., -1]
        for part, largest in ((lengths, False), (lengths, True), (wide_lengths.nan_to_num(1e18, 1e18), True))
    )
    middle = lengths.median(-1).values
    variation = 1 - middle / (high + 1e-6)
    outer = torch.lerp(high, wide, (2 * variation).clamp(0.1, 1)).maximum(lengths.amax(-1))
    inner = middle * (low / (middle + 1e-6)) ** 4
    return (0.8 * inner.amin(0) - 0.5).clamp(min=0), 1.15 * outer.amax(0) + 0.5
