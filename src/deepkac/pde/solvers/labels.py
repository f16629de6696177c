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
    trip = walk(
        answer,
        start,
        grid,
        signs,
        delta,
        steered=pilot.steered,
        strength=strength,
        with_gradients=not pilot.labels_by_ratio,
    )

    # Half of a node's own weight lies ahead of it, less where a large discount cuts that stretch short.
    own_weights = grid.weights / 2 / (1 + (-trip.stacked("growth") * grid.weights / 2).clamp(min=0))
    later_terms = trip.terms[1:].flip(0).cumsum(0).flip(0) / trip.discounts[:-1]
    u = trip.stacked("y") + own_weights * trip.stacked("residual") + later_terms
    t, x, gradient = (trip.stacked(name).flatten(0, 1) for name in ("t", "x", "gradient"))
    if pilot.labels_by_ratio:
        z_corrections = _likelihood_ratio(trip.terms, grid, horizon) / trip.discounts[:-1, :, None]
        gradient += equation.process.sigma(t, x).gradient_from(z_corrections.flatten(0, 1))
    else:
        mismatch = value_and_gradient(equation.g, trip.arrivals[-1])[1] - trip.end_gradient
        gradient += _pathwise(trip, grid, own_weights, mismatch)

    weight = (grid.weights * (nodes / horizon) + E("W0", 0.3)).flatten()
    if pilot.terminal_smoothness != Smoothness.SMOOTH:  # z grows towards T, and so does the labels' noise
        weight *= (1.001 - t / horizon) ** E("WP", 0.5)
    return _finite(Labels(t, x, u.flatten(), gradient, weight))


def _finite(labels: Labels) -> Labels:
    """A path can leave f's domain while the network is still poor; its points get no weight."""
    is_finite = (labels.u + labels.gradient.sum(-1)).isfinite()
    rows = torch.where(
        is_finite, torch.arange(len(is_finite), device=is_finite.device), is_finite.byte().argmax()
    )
    t, x, u, gradient, weight = (column.index_select(0, rows) for column in vars(labels).values())
    return Labels(t, x, u, gradient, weight * is_finite)


def _pathwise(trip: Walk, grid: Grid, own_weights: Tensor, at_end: Tensor) -> Tensor:
    """The gradient of the correction, carried back along each path: (nodes·B, d)."""
    # Without the tilt's own feedback, a strong f makes each correction overshoot.
    feedback = (trip.stacked("feedback") * grid.times[:: grid.stride].diff(dim=0)).clamp(-3, 0.3)
    ratios = (trip.discounts[1:] / trip.discounts[:-1] * feedback.exp())[..., None]
    carried, corrections = at_end, []
    for index in reversed(range(len(trip.nodes))):
        source = trip.nodes[index].residual_gradient
        assert source is not None
        (carried,) = torch.autograd.grad(
            trip.arrivals[index], trip.departures[index], carried * ratios[index]
        )
        corrections.append(torch.addcmul(carried, source, own_weights[index, :, None]))
        carried = torch.addcmul(carried, source, grid.weights[index, :, None])
    return torch.cat(corrections[::-1])


def _likelihood_ratio(terms: Tensor, grid: Grid, horizon: float) -> Tensor:
    """σᵀ∇ of the expected `terms`, by the weight ΔW/Δt: (nodes, B, m)."""
    times = grid.times[:: grid.stride].T
    brownian = torch.cat([0 * grid.dw[:1], grid.dw.cumsum(0)])[:: grid.stride].transpose(0, 1)
    gaps = times[:, None] - times[:, :-1, None]
    # A gap shorter than the network can resolve would only add noise.
    weights = terms.T[:, None] * (gaps > 0) / (gaps.abs() + E("GAP", 1e-3) * horizon)
    return (weights @ brownian - weights.sum(-1, keepdim=True) * brownian[:, :-1]).transpose(0, 1)
