"""Labels along paths: û and ∇û plus Newton's correction, at every node of a batch of paths."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.pde.answer import SmoothAnswer
from deepkac.pde.calculus import value_and_gradient
from deepkac.pde.paths import Grid, advance
from deepkac.pde.pilot import Pilot
from deepkac.pde.residual import Walk, probe_time, walk
from deepkac.pde.smoothness import Smoothness
from deepkac.pde.networks.structured import E


@dataclass(frozen=True)
class Labels:
    """Estimates of u (B,) and ∇u (B, d) at points (t, x), and the weight (B,) of each point."""

    t: Tensor
    x: Tensor
    u: Tensor
    gradient: Tensor
    weight: Tensor


def labels_along_paths(
    answer: SmoothAnswer, pilot: Pilot, paths: int, nodes: int, strength: float, noise: Noise
) -> Labels:
    equation, horizon = answer.equation, answer.equation.horizon
    # Tilted paths go where u(0, x0) is decided. Half run untilted for a while, to where the process goes.
    begin = (2 * noise.uniform(paths) - 1).clamp(min=0) * (0.9 * horizon)
    start = advance(equation, equation.starts(paths, noise), 0 * begin, begin, pilot.process_steps, noise)
    grid = Grid.draw(equation, begin, nodes, pilot.process_steps, noise)
    signs = noise.normal(nodes, paths, equation.noise_dim + 1).sign_()
    delta = probe_time(answer, E("DELTA", 3e-5))
    by_ratio = pilot.driver_jumps or E("LRALL", 0)
    trip = walk(answer, start, grid, signs, delta, strength=strength, with_gradients=not by_ratio)

    terms = trip.terms
    tails = terms.flip(0).cumsum(0).flip(0)
    value_corrections = (tails - terms / 2)[:-1] / trip.discounts[:-1]

    t, x, u, gradient = (
        torch.cat([getattr(node, name) for node in trip.nodes]) for name in ("t", "x", "y", "gradient")
    )
    terminal_jumps = pilot.terminal_smoothness == Smoothness.JUMPS
    slopes = torch.zeros_like(gradient)
    if not by_ratio:
        at_end = value_and_gradient(equation.g, trip.arrivals[-1])[1] - trip.end_gradient
        slopes = _pathwise(trip, grid, at_end * (not terminal_jumps))
    if by_ratio or terminal_jumps:
        z_corrections = _likelihood_ratio(terms, grid, 0 if by_ratio else nodes, horizon)
        z_corrections /= trip.discounts[:-1, :, None]
        slopes += equation.process.sigma(t, x).gradient_from(z_corrections.flatten(0, 1))
    sizes = (slopes * answer.coordinates.stretch(x)).norm(dim=-1).view(nodes, -1)
    gradient.addcmul_(
        slopes, (E("CLIP", 10.0) * sizes.mean(1, keepdim=True) / sizes).clamp(max=1).view(-1, 1)
    )
    weight = (grid.weights * (nodes / horizon) + E("W0", 0.3)).flatten()
    if pilot.terminal_smoothness:
        weight = weight * (1.001 - t / horizon) ** E("WP", 0.5)
    return Labels(t, x, u + value_corrections.flatten(), gradient, weight)


def _pathwise(trip: Walk, grid: Grid, at_end: Tensor) -> Tensor:
    """The gradient of the correction, carried back along each path: (nodes·B, d)."""
    carried, corrections = at_end, []
    ratios = trip.discounts[1:] / trip.discounts[:-1]
    lengths = grid.times[:: grid.stride].diff(dim=0)
    ratios = ratios * (trip.stacked("feedback") * lengths * E("FB", 1.0)).clamp(-3, 0.3).exp()
    for index in reversed(range(len(trip.nodes))):
        source, half_weight = trip.nodes[index].residual_gradient, grid.weights[index, :, None] / 2
        assert source is not None
        (carried,) = torch.autograd.grad(
            trip.arrivals[index], trip.departures[index], carried * ratios[index, :, None]
        )
        corrections.append(torch.addcmul(carried, source, half_weight))
        carried = torch.addcmul(corrections[-1], source, half_weight)
    return torch.cat(corrections[::-1])


def _likelihood_ratio(terms: Tensor, grid: Grid, first: int, horizon: float) -> Tensor:
    """σᵀ∇ of the expected `terms` from index `first` on, by the weight ΔW/Δt: (nodes, B, m)."""
    times = grid.times[:: grid.stride].T
    brownian = torch.cat([0 * grid.dw[:1], grid.dw.cumsum(0)])[:: grid.stride].transpose(0, 1)
    gaps = times[:, None, first:] - times[:, :-1, None]
    # A gap shorter than the network can resolve would only add noise.
    weights = terms.T[:, None, first:] * (gaps > 0) / (gaps.abs() + E("GAP", 1e-3) * horizon)
    return (weights @ brownian[:, first:] - weights.sum(-1, keepdim=True) * brownian[:, :-1]).transpose(0, 1)
