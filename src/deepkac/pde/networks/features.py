"""Layers that reduce d coordinates to a few features, each for a kind of structure that solutions have.

Tensors here are (features, B): joining and splitting features then copies nothing but whole rows.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu


class TimeFeatures(nn.Module):
    """Powers (5, B) of the share of time that remains: 1, itself, a root at each end, and nearly its log.

    `blur` is the finest share that they resolve near T. With `events`, a rising list of remaining shares and
    a list of levels, the root at the start gives way to the broken line through them, which u may follow.
    """

    size = 5
    table: Tensor

    events: Tensor | None

    def __init__(self, blur: float, events: list[list[float]] | None) -> None:
        super().__init__()
        self.register_buffer("events", torch.tensor(events) if events else None, persistent=False)
        rows = [  # offset, slope, power, gain, shift
            [1.0, 0.0, 1.0, 1.0, 0.0],
            [1.0, 1.0, 1.0, 2.0, -3.0],
            [blur, 1.0, 0.5, 2.0, -1.2],
            [1.01, -1.0, 0.5, 2.0, -1.2],
            [blur, 1.0, 0.05, 10.0, -9.5],
        ]
        self.register_buffer("table", torch.tensor(rows).T[..., None].contiguous())

    def forward(self, remaining: Tensor) -> Tensor:
        offset, slope, power, gain, shift = self.table
        rows = torch.addcmul(shift, gain, (torch.addcmul(offset, slope, remaining).log() * power).exp())
        if self.events is None:
            return rows
        knots, levels = self.events
        cell = torch.bucketize(remaining.detach(), knots[1:-1])
        share = (remaining - knots[cell]) / knots.diff()[cell].clamp(min=1e-7)
        return torch.cat([rows[:3], torch.lerp(levels[cell], levels[cell + 1], share)[None], rows[4:]])


def _log_gains(count: int, power: float, level: float) -> Tensor:
    """Weights on the clock for gains e^level·remaining^(−power), as a diffused edge sharpens towards T."""
    return torch.tensor([level + power, 0, 0, 0, -2 * power]).repeat(count, 1)


class Squares(nn.Module):
    """Quadratic forms, of the coordinates and of `rank` learned combinations of them."""

    size = 4

    def __init__(self, dim: int, rank: int) -> None:
        super().__init__()
        self.axes = nn.Parameter(torch.zeros(rank, dim))
        own, turned = torch.linspace(1, 0, dim), torch.linspace(1, 0, rank)
        self.weight = nn.Parameter(torch.block_diag(own**0, torch.stack([turned**0, turned**2, turned**8])))

    def forward(self, time: Tensor, xi: Tensor) -> Tensor:
        own, turned = self.weight.split([len(xi), len(self.axes)], 1)
        return torch.addmm(own @ (xi * xi), turned, (self.axes @ xi).square())


class Sums(nn.Module):
    """Σᵢ wᵢ·step(ξᵢ), for steps that move and sharpen with time: a u that adds up over coordinates."""

    def __init__(self, dim: int, size: int, power: float) -> None:
        super().__init__()
        centres = torch.zeros(size, TimeFeatures.size)
        centres[:, 0] = 1.5 * torch.special.ndtri((torch.arange(size) + 0.5) / size)
        self.size, self.shape = size, nn.Parameter(torch.cat([_log_gains(size, power, 0.3), centres]))
        self.weight = nn.Parameter(torch.ones(size, dim))

    def forward(self, time: Tensor, xi: Tensor) -> Tensor:
        log_gain, centre = (self.shape @ time)[:, None].chunk(2)
        return (((xi - centre) * log_gain.exp()).sigmoid() * self.weight[..., None]).sum(1)


class Extremes(nn.Module):
    """The largest and the smallest coordinate, softened by the time that remains."""

    size = 2
    signs: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.shape, self.affine = nn.Parameter(_log_gains(2, 0.5, 0.3)), nn.Parameter(torch.zeros(2, dim))
        self.register_buffer("signs", torch.tensor([[1.0], [-1.0]]))

    def forward(self, time: Tensor, xi: Tensor) -> Tensor:
        gain = (self.shape @ time).exp() * self.signs
        offset, slope = self.affine[..., None]
        exponents = gain[:, None] * torch.addcmul(offset, slope, xi)
        peak = exponents.detach().amax(1)
        # The floor keeps exp, and its derivative, out of the subnormal numbers, which are very slow.
        return ((exponents - peak[:, None]).clamp(min=-30).exp().sum(1).log() + peak) / gain


class Edges(nn.Module):
    """Ramps and steps across combinations of features, which sharpen towards T as calls and digitals do."""

    def __init__(self, features: int, count: int) -> None:
        super().__init__()
        self.size, self.shape = 2 * count, nn.Parameter(_log_gains(count, 0.5, 0.0))
        self.position = nn.Parameter(torch.zeros(count, TimeFeatures.size + features))

    def forward(self, time: Tensor, inputs: Tensor) -> list[Tensor]:
        gain = (self.shape @ time).exp()
        distance = (self.position @ inputs) * gain
        return [silu(distance) / gain, distance.clamp(-30, 30).sigmoid()]
