"""Sample paths of the forward process."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.pde.equation import Equation


def simulate(equation: Equation, start: Tensor, times: Tensor, dw: Tensor) -> Tensor:
    """States (N + 1, B, d) from `start` (B, d), at `times` (N + 1,) or (N + 1, B), driven by dw (N, B, m)."""
    times = times.reshape(len(times), -1).expand(-1, len(start))
    states = [start]
    for t, h, increment in zip(times, times.diff(dim=0), dw, strict=False):
        states.append(equation.process.step(t, states[-1], h, increment))
    return torch.stack(states)


def increments(equation: Equation, times: Tensor, count: int, noise: Noise) -> Tensor:
    """Brownian increments (N, count, m) between `times` (N + 1,) or (N + 1, count)."""
    roots = times.diff(dim=0).clamp(min=0).sqrt().reshape(len(times) - 1, -1, 1)
    return noise.normal(len(roots), count, equation.noise_dim).mul_(roots)


def advance(equation: Equation, x: Tensor, begin: Tensor, end: Tensor, steps: int, noise: Noise) -> Tensor:
    """X at `end` (B,), given x (B, d) at `begin` (B,), in equal steps that are not kept."""
    h = (end - begin) / steps
    for step in range(steps):
        dw = noise.normal(len(x), equation.noise_dim) * h.sqrt()[:, None]
        x = equation.process.step(begin + step * h, x, h, dw)
    return x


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
    def lattice(cls, equation: Equation, begin: Tensor, nodes: int, process_steps: int, noise: Noise) -> Grid:
        """`begin` (B,), then a randomly shifted lattice, whose sum is unbiased."""
        shifted = (torch.arange(nodes - 1, **_like(begin))[:, None] + noise.uniform(len(begin))) / (nodes - 1)
        places = torch.cat([torch.zeros_like(begin)[None], shifted])
        return cls._warped(equation, begin, places, 1 / (nodes - 1), range(1, nodes), process_steps, noise)

    @classmethod
    def strata(cls, equation: Equation, begin: Tensor, count: int, process_steps: int, noise: Noise) -> Grid:
        """The starts of `count` random strata, each followed by a random node within it.

        The sum from any start on is unbiased. From a node of a lattice it is not, and labels made there
        amplify whatever varies faster in time than the lattice does.
        """
        shifted = (torch.arange(-1, count, **_like(begin))[:, None] + noise.uniform(len(begin))) / (count - 1)
        edges = shifted.clamp(0, 1)
        lengths = edges.diff(dim=0)
        places = torch.stack([edges[:-1], edges[:-1] + lengths * noise.uniform(*lengths.shape)], 1).flatten(
            0, 1
        )
        shares = torch.stack([0 * lengths, lengths], 1).flatten(0, 1)
        return cls._warped(equation, begin, places, shares, range(1, 2 * count, 2), process_steps, noise)

    @classmethod
    def even(cls, equation: Equation, begin: Tensor, nodes: int, process_steps: int, noise: Noise) -> Grid:
        """Equal steps from `begin` (B,), whose weights are the left-point rule's."""
        shares = torch.linspace(0, 1, nodes * math.ceil(process_steps / nodes) + 1, **_like(begin))[:, None]
        span = equation.horizon - begin
        times = begin + shares * span
        dw = increments(equation, times, len(begin), noise)
        return cls(times, dw, (span / nodes).expand(nodes, -1), range(nodes))

    @classmethod
    def _warped(
        cls,
        equation: Equation,
        begin: Tensor,
        places: Tensor,
        shares: Tensor | float,
        weighted: range,
        process_steps: int,
        noise: Noise,
    ) -> Grid:
        """Nodes at `places` in [0, 1], each standing for its share of that range, mapped to times by sin²."""
        span, angles = equation.horizon - begin, places * (math.pi / 2)
        at_nodes = begin + span * angles.sin().square()
        ends = torch.cat([at_nodes[1:], torch.full_like(begin, equation.horizon)[None]])
        stride = 1 if process_steps == 1 else math.ceil(process_steps * math.pi / 2 / (len(places) - 1))
        fractions = torch.arange(stride, **_like(begin))[:, None] / stride
        times = torch.cat([torch.lerp(at_nodes[:, None], ends[:, None], fractions).flatten(0, 1), ends[-1:]])
        weights = span * (2 * angles).sin() * shares * (math.pi / 2)
        return cls(times, increments(equation, times, len(begin), noise), weights, weighted)

    def coarsened(self) -> Grid:
        """The same Brownian paths with every other step and node."""
        weights = 2 * self.weights[::2]
        return Grid(
            self.times[::2], self.dw[::2] + self.dw[1::2], weights, range(self.weighted.start, len(weights))
        )

    def cross(self, equation: Equation, node: int, x: Tensor, tilt: Tensor | None = None) -> Tensor:
        """X at the next node, with the extra drift σ·tilt."""
        for step in range(node * self.stride, (node + 1) * self.stride):
            t, h = self.times[step], self.times[step + 1] - self.times[step]
            dw = self.dw[step] if tilt is None else torch.addcmul(self.dw[step], tilt, h[:, None])
            x = equation.process.step(t, x, h, dw)
        return x


def _like(tensor: Tensor) -> dict[str, Any]:
    return {"dtype": tensor.dtype, "device": tensor.device}
