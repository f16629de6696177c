"""Labels along paths: û and ∇û plus Newton's correction, at several points of each path."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepkac.core.calculus import tail_sums
from deepkac.core.noise import Noise
from deepkac.dynamics.grids import Grid
from deepkac.dynamics.rollout import sample_at
from deepkac.pde.answer import SmoothAnswer
from deepkac.pde.correction.residual import Walk, probe_time, walk
from deepkac.pde.pilot.survey import Pilot

_FORGETTING = 3.0  # a label keeps e^−3 of a residual that lies a whole horizon ahead
_PROBE_SHARE = 3e-5  # longer than the error bar's, because ∇R is a second difference


@dataclass(frozen=True)
class Labels:
    """Estimates of u (B,) and ∇u (B, d) at points (t, x). `weight` is (B,), or (B, 2) with one for each."""

    t: Tensor
    x: Tensor
    u: Tensor
    gradient: Tensor
    weight: Tensor


def labels_along_paths(
    answer: SmoothAnswer, pilot: Pilot, paths: int, count: int, strength: float, noise: Noise
) -> Labels:
    """`count` labelled points on each path, for f multiplied by `strength`."""
    equation, horizon = answer.equation, answer.equation.horizon
    # Tilted paths go where u(0, x0) is decided. Most run untilted for a while, to where the process goes.
    begin = horizon * (1.2 * noise.uniform(paths) - 0.3).clamp(min=0)
    steps, goal = pilot.process_steps, pilot.findings.goal
    lead = goal.tilt(paths, noise) if goal else None
    start = sample_at(equation, begin, steps, noise, lead)
    grid = Grid.strata(equation, begin, count, steps, noise)
    count = len(grid.weighted)
    signs = noise.normal(count, paths, equation.noise_dim + 1).sign_()
    delta, pathwise = probe_time(answer, _PROBE_SHARE), not pilot.labels_by_ratio
    trip = walk(
        answer,
        start,
        grid,
        signs,
        delta,
        pilot,
        damped=pilot.abrupt or pilot.findings.stiffness > 64,
        strength=strength,
        with_gradients=pathwise,
    )

    t, x, u, gradient = (
        torch.cat([getattr(node, name) for node in trip.nodes[::2]]) for name in ("t", "x", "y", "gradient")
    )
    # Distant residuals are mostly noise to a label, and later rounds carry their effect back anyway.
    fade = (-_FORGETTING / horizon * grid.times[:: grid.stride]).exp()
    trip = replace(trip, terms=trip.terms * fade, discounts=trip.discounts * fade)
    u += (tail_sums(trip.terms) / trip.discounts)[:-1:2].flatten()
    if pathwise:
        g_gradient = equation.g.linearised(trip.arrivals[-1])[1]
        gradient += _pathwise(trip, grid, g_gradient - trip.end_gradient)
    else:
        sigma = equation.process.dispersion(t, x)
        change = sigma.gradient_from(_likelihood_ratio(trip, grid, horizon))
        gradient += change if equation.process.multiplicative else change * sigma.audibility()

    # Points count by the time that they stand for, and early ones more: they are the least tilted.
    early = 0.6 ** torch.arange(count, dtype=t.dtype, device=t.device)[:, None]
    weight = (grid.weights[1::2] * (count / horizon) + early + 0.3).view(-1, 1).repeat(1, 2)
    if pilot.rough:  # z grows towards T, and so does the labels' noise
        weight[:, 1] *= (1.001 - t / horizon) ** 0.5
    return _finite(Labels(t, x, u, gradient, weight))


def _finite(labels: Labels) -> Labels:
    """A path can leave f's domain while the network is still poor; its points get no weight."""
    is_finite = (labels.u + labels.gradient.sum(-1)).isfinite()
    rows = torch.arange(len(is_finite), device=is_finite.device).where(is_finite, is_finite.byte().argmax())
    t, x, u, gradient, weight = (column.index_select(0, rows) for column in vars(labels).values())
    return Labels(t, x, u, gradient, weight * is_finite[:, None])


def _pathwise(trip: Walk, grid: Grid, at_end: Tensor) -> Tensor:
    """The gradient of the correction, carried back along each path to the labelled points: (count·B, d)."""
    ratios = (trip.discounts[1:] / trip.discounts[:-1])[..., None]
    carried, corrections = at_end, []
    for index, node in reversed(list(enumerate(trip.nodes))):
        (carried,) = torch.autograd.grad(
            trip.arrivals[index], trip.departures[index], carried * ratios[index]
        )
        if node.residual_gradient is None or node.feedback is None:
            corrections.append(carried)
        else:
            # Without the tilt's own feedback, a strong f makes each correction overshoot.
            weight = trip.weights[index, :, None]
            damping = (node.feedback[:, None] * weight / 2).clamp(-1.5, 0.15).exp()
            carried = (carried * damping).addcmul_(node.residual_gradient, weight).mul_(damping)
    return torch.cat(corrections[::-1])


def _likelihood_ratio(trip: Walk, grid: Grid, horizon: float) -> Tensor:
    """σᵀ∇ of the correction, by the weight ΔW/Δt on each of its terms: (count·B, m)."""
    times = grid.times[:: grid.stride].T
    brownian = torch.cat([0 * grid.dw[:1], grid.dw.cumsum(0)])[:: grid.stride].transpose(0, 1)
    gaps = times[:, None] - times[:, :-1:2, None]
    # A gap shorter than the network can resolve would only add noise.
    weights = trip.terms.T[:, None] * (gaps > 0) / (gaps.abs() + 1e-3 * horizon)
    sums = weights @ brownian - weights.sum(-1, keepdim=True) * brownian[:, :-1:2]
    return (sums.transpose(0, 1) / trip.discounts[:-1:2, :, None]).flatten(0, 1)
