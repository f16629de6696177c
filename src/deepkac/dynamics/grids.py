"""Grids of time, and the Brownian increments on them."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.dynamics.forward import ForwardSDE


def increments(sde: ForwardSDE, times: Tensor, count: int, noise: Noise) -> Tensor:
    """Brownian increments (N, count, m) between `times` (N + 1,) or (N + 1, count)."""
    roots = times.diff(dim=0).clamp(min=0).sqrt().reshape(len(times) - 1, -1, 1)
    return noise.normal(len(roots), count, sde.noise_dim).mul_(roots)


def even_times(sde: ForwardSDE, begin: float, steps: int) -> Tensor:
    """Equal steps from `begin` to T: (steps + 1,)."""
    return torch.linspace(begin, sde.horizon, steps + 1, **_like(sde.x0))


def substeps_for(dates: int, process_steps: int) -> int:
    """The process's steps from one date to the next, if it needs `process_steps` over the whole horizon."""
    return math.ceil(process_steps / dates)


def subdivided(times: Tensor, parts: int) -> Tensor:
    """`times` (N + 1,) or (N + 1, B), with each step cut into equal `parts`."""
    fractions = (torch.arange(parts, **_like(times)) / parts).view(-1, *[1] * (times.ndim - 1))
    return torch.cat([torch.lerp(times[:-1, None], times[1:, None], fractions).flatten(0, 1), times[-1:]])


@dataclass(frozen=True)
class Grid:
    """Each path's own `times` (N + 1, B) and increments `dw` (N, B, m).

    Every `stride`-th time before T is a node, and Σ weights·φ(node) stands for ∫φ dt. Only the `weighted`
    nodes have any weight. Random nodes crowd towards both ends, where u changes fastest.
    """

    times: Tensor
    dw: Tensor
    weights: Tensor
    weighted: range

    @property
    def stride(self) -> int:
        return len(self.dw) // len(self.weights)

    @classmethod
    def lattice(cls, sde: ForwardSDE, begin: Tensor, nodes: int, process_steps: int, noise: Noise) -> Grid:
        """`begin` (B,), then a randomly shifted lattice, whose sum is unbiased."""
        shifted = (torch.arange(nodes - 1, **_like(begin))[:, None] + noise.uniform(len(begin))) / (nodes - 1)
        places = torch.cat([torch.zeros_like(begin)[None], shifted])
        nodes_at, pace = _crowded(begin, sde.horizon, places)
        stride = _stride(process_steps, nodes - 1)
        return cls._through(sde, nodes_at, pace / (nodes - 1), range(1, nodes), stride, noise)

    @classmethod
    def strata(cls, sde: ForwardSDE, begin: Tensor, count: int, process_steps: int, noise: Noise) -> Grid:
        """The starts of `count` random strata, each followed by a random node within it.

        The sum from any start on is unbiased. From a node of a lattice it is not, and labels made there
        amplify whatever varies faster in time than the lattice does.
        """
        shifted = (torch.arange(-1, count, **_like(begin))[:, None] + noise.uniform(len(begin))) / (count - 1)
        edges = shifted.clamp(0, 1)
        lengths = edges.diff(dim=0)
        within = noise.uniform(*lengths.shape)
        starts = _crowded(begin, sde.horizon, edges)[0]
        inner, pace = _crowded(begin, sde.horizon, edges[:-1] + lengths * within)
        weights = pace * lengths
        if len(cut := sde.timeline.with_brief(starts)) > len(starts):
            starts, weights = cut, cut.diff(dim=0)
            inner = starts[:-1] + weights * noise.uniform(*weights.shape)
        nodes_at, weights = (
            torch.stack(pair, 1).flatten(0, 1) for pair in ([starts[:-1], inner], [0 * weights, weights])
        )
        stride = _stride(process_steps, 2 * count - 1)
        return cls._through(sde, nodes_at, weights, range(1, len(weights), 2), stride, noise)

    @classmethod
    def stepping(cls, sde: ForwardSDE, times: Tensor, noise: Noise) -> Grid:
        """A node at each of the `times` (N + 1, B) but the last, weighted by the left-point rule."""
        return cls._through(sde, times[:-1], times.diff(dim=0), range(len(times) - 1), 1, noise)

    @classmethod
    def _through(
        cls, sde: ForwardSDE, nodes_at: Tensor, weights: Tensor, weighted: range, stride: int, noise: Noise
    ) -> Grid:
        times = subdivided(torch.cat([nodes_at, torch.full_like(nodes_at[:1], sde.horizon)]), stride)
        return cls(times, increments(sde, times, times.shape[1], noise), weights, weighted)

    def coarsened(self) -> Grid:
        """The same Brownian paths with every other step and node."""
        weights = 2 * self.weights[::2]
        return Grid(
            self.times[::2], self.dw[::2] + self.dw[1::2], weights, range(self.weighted.start, len(weights))
        )


def _crowded(begin: Tensor, horizon: float, places: Tensor) -> tuple[Tensor, Tensor]:
    """Times for `places` in [0, 1], mapped by sin², and their derivatives."""
    span, angles = horizon - begin, places * (math.pi / 2)
    return begin + span * angles.sin().square(), span * (2 * angles).sin() * (math.pi / 2)


def _stride(process_steps: int, gaps: int) -> int:
    return 1 if process_steps == 1 else math.ceil(process_steps * math.pi / 2 / gaps)


def _like(tensor: Tensor) -> dict[str, Any]:
    return {"dtype": tensor.dtype, "device": tensor.device}
