"""Sample paths of the forward process."""

import math
from dataclasses import dataclass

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

    Every `stride`-th time before T is a node, and Σ weights·φ(node) stands for ∫φ dt.
    """

    times: Tensor
    dw: Tensor
    weights: Tensor

    @property
    def stride(self) -> int:
        return len(self.dw) // len(self.weights)

    @classmethod
    def draw(cls, equation: Equation, begin: Tensor, nodes: int, process_steps: int, noise: Noise) -> "Grid":
        """`begin` (B,), then a randomly shifted, so unbiased, lattice that crowds at both ends."""
        span = equation.horizon - begin
        lattice = torch.arange(nodes - 1, device=begin.device)[:, None] + noise.uniform(len(begin))
        angles = torch.cat([torch.zeros_like(begin)[None], lattice * (math.pi / (nodes - 1))])
        weights = span * angles.sin() * (math.pi / 2 / (nodes - 1))
        at_nodes = begin + span * (angles / 2).sin().square()
        ends = torch.cat([at_nodes[1:], torch.full_like(begin, equation.horizon)[None]])
        stride = 1 if process_steps == 1 else math.ceil(process_steps * math.pi / 2 / (nodes - 1))
        fractions = torch.arange(stride).to(begin)[:, None] / stride
        times = torch.cat([torch.lerp(at_nodes[:, None], ends[:, None], fractions).flatten(0, 1), ends[-1:]])
        return cls(times, increments(equation, times, len(begin), noise), weights)

    @classmethod
    def even(cls, equation: Equation, begin: Tensor, nodes: int, process_steps: int, noise: Noise) -> "Grid":
        """Equal steps from `begin` (B,), whose weights are the left-point rule's."""
        shares = torch.linspace(0, 1, nodes * math.ceil(process_steps / nodes) + 1).to(begin)[:, None]
        span = equation.horizon - begin
        times = begin + shares * span
        return cls(times, increments(equation, times, len(begin), noise), (span / nodes).expand(nodes, -1))

    def coarsened(self) -> "Grid":
        """The same Brownian paths with every other step and node."""
        return Grid(self.times[::2], self.dw[::2] + self.dw[1::2], 2 * self.weights[::2])

    def cross(self, equation: Equation, node: int, x: Tensor, tilt: Tensor | None = None) -> Tensor:
        """X at the next node, with the extra drift σ·tilt."""
        for step in range(node * self.stride, (node + 1) * self.stride):
            t, h = self.times[step], self.times[step + 1] - self.times[step]
            dw = self.dw[step] if tilt is None else torch.addcmul(self.dw[step], tilt, h[:, None])
            x = equation.process.step(t, x, h, dw)
        return x
