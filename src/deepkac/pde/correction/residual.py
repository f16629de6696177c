"""How far a smooth û is from solving the PDE, along paths: the source of labels and of the error bar.

With R = ∂ₜû + ℒû + f(t, x, û, ẑ), Newton's correction to û is

    u − û ≈ E[∫ Γ R ds + Γ_T (g − û(T))],

on paths with the extra drift σ ∂f/∂z, and with Γ = exp ∫ ∂f/∂y. This is the Feynman-Kac operator with the
martingale of û taken out exactly, so every error of time stepping is multiplied by û's own small error.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepkac.core.calculus import dot, exponential_mean, gradients, unit
from deepkac.core.noise import Noise
from deepkac.core.ranks import mean_over_ranks
from deepkac.dynamics.grids import Grid
from deepkac.dynamics.rollout import cross
from deepkac.pde.answer import SmoothAnswer
from deepkac.pde.pilot.survey import Traits


@dataclass(frozen=True)
class Node:
    """û and the PDE's residual at one time of each path. Where it was not probed, the residual is zero."""

    t: Tensor
    x: Tensor
    y: Tensor
    gradient: Tensor
    z: Tensor
    f: Tensor
    growth: Tensor  # ∂f/∂y
    tilt: Tensor  # ∂f/∂z
    residual: Tensor
    residual_gradient: Tensor | None = None
    feedback: Tensor | None = None  # the mean rate at which the tilt pulls neighbouring paths apart


@dataclass(frozen=True)
class Walk:
    nodes: list[Node]
    departures: list[Tensor]  # x at each node and ...
    arrivals: list[Tensor]  # ... at the next, joined by a graph if gradients were asked for
    tilts: list[Tensor]  # the extra drifts that were used
    discounts: Tensor  # Γ at each node and at T: (nodes + 1, B)
    weights: Tensor  # of the nodes
    terms: Tensor  # of the correction: Γ·R·weight at each node, then Γ·(g − û) at T
    end_gradient: Tensor  # ∇û at T

    def stacked(self, name: str) -> Tensor:
        return torch.stack([getattr(node, name) for node in self.nodes])


def walk(
    answer: SmoothAnswer,
    start: Tensor,
    grid: Grid,
    signs: Tensor,
    delta: Tensor,
    traits: Traits,
    *,
    damped: bool = False,
    strength: float = 1.0,
    with_gradients: bool = False,
) -> Walk:
    """Follow the tilted paths from `start`. `strength` multiplies f; `signs` is (weighted nodes, B, m + 1).

    Where the tilt changes quickly along a path, a step uses Heun's mean of it at both ends.
    Frozen at the start, it would lead the paths to other places than those that decide u.
    If `damped`, a node's ∂f/∂y holds for all the time that it stands for, so that no stiff term overshoots.
    """
    equation, x = answer.equation, start
    times = grid.times[:: grid.stride]
    nodes, departures, arrivals, tilts = [], [], [], []
    for index, (t, h) in enumerate(zip(times, times.diff(dim=0), strict=False)):
        if index in grid.weighted:
            nodes.append(
                examine(answer, t, x, signs[grid.weighted.index(index)], delta, strength, with_gradients)
            )
        else:
            nodes.append(_glance(answer, t, x, strength))
        tilt = limited(nodes[-1].tilt, h, traits.fastest_tilt)
        if traits.steered:
            ahead = _glance(answer, times[index + 1], cross(equation, grid, index, x, tilt), strength)
            tilt = torch.lerp(tilt, limited(ahead.tilt, h, traits.fastest_tilt), 0.5)
        tilts.append(tilt)
        with torch.set_grad_enabled(with_gradients):
            departures.append(x.detach().requires_grad_(with_gradients))
            arrivals.append(cross(equation, grid, index, departures[-1], tilt))
        x = arrivals[-1].detach()
    growth, weights = torch.stack([node.growth for node in nodes]), grid.weights
    if damped:
        gamma = torch.cat([0 * times[:1], growth * weights]).cumsum(0).clamp(min=-60).exp()
        weights = weights * exponential_mean(growth * weights)
    else:
        gamma = discounts(growth, times)
    end_u, end_gradient = answer.evaluate(times[-1], x)
    residuals = torch.stack([node.residual for node in nodes]) * weights
    terms = gamma * torch.cat([residuals, equation.g.residual(x, end_u)[None]])
    return Walk(nodes, departures, arrivals, tilts, gamma, weights, terms, end_gradient)


def _glance(answer: SmoothAnswer, t: Tensor, x: Tensor, strength: float) -> Node:
    y, gradient = answer.evaluate(t, x)
    z = answer.equation.z(t, x, gradient)
    f, growth, tilt = answer.equation.f.linearised(t, x, y, z, strength)
    return Node(t, x, y, gradient, z, f.detach(), growth, tilt, torch.zeros_like(y))


def examine(
    answer: SmoothAnswer,
    t: Tensor,
    x: Tensor,
    signs: Tensor,
    delta: Tensor,
    strength: float = 1.0,
    with_gradient: bool = False,
) -> Node:
    """R, and perhaps ∇R, at (t, x), from û there and a time `delta` of diffusion away."""
    equation, process = answer.equation, answer.equation.process
    y, gradient, time_derivative = answer.derivatives(t, x)
    with torch.enable_grad():
        place = x.detach().requires_grad_(with_gradient)
        sigma, mu = process.dispersion(t, place), process.mu(t, place)
        z = sigma.transposed_times(gradient)
        f, growth, tilt = equation.f.linearised(t, place, y, z, strength)
        probe = _probe(z.detach(), signs, answer.aligned)
        push, transport = sigma.times(probe), dot(mu, gradient) + f
    node = Node(t, x, y, gradient, z.detach(), f.detach(), growth, tilt, time_derivative + transport.detach())
    # Lengths differ from path to path, so that rounding x + push cannot be biased.
    later = t + delta * torch.linspace(0.7, 1.3, len(t), dtype=t.dtype, device=t.device)
    h = (later - t)[:, None]
    if not with_gradient:
        # One side is enough: the difference's leading error is odd in the probe, so its mean is zero.
        up = answer.evaluate(t, process.confine(torch.addcmul(x, push.detach(), h.sqrt())))[1]
        return replace(
            node, residual=node.residual + dot(push.detach(), up - gradient) / (2 * h.sqrt()[:, 0])
        )

    with torch.no_grad():
        centre, reach = torch.addcmul(x, h, mu + sigma.times(tilt)), h.sqrt() * push
        up, down = answer.evaluate(
            later.repeat(2), process.confine(torch.cat([centre + reach, centre - reach]))
        )[1].chunk(2)
        bend = (up - down).mul_(0.5)
        moved_tilt = equation.f.linearised(t, x, y, node.z + sigma.transposed_times(bend), strength)[2]
    with torch.enable_grad():
        curvature = dot(push, bend) / h.sqrt()[:, 0]
        (through_coefficients,) = gradients(transport + curvature, [place])
    through_u = (down + bend - gradient).div_(h).addcmul_(growth[:, None], gradient)
    return replace(
        node,
        residual=node.residual + curvature.detach() / 2,
        residual_gradient=through_u.add_(through_coefficients),
        feedback=dot(moved_tilt - tilt, probe) / (h.sqrt()[:, 0] * equation.noise_dim),
    )


def choose_probes(answer: SmoothAnswer, t: Tensor, x: Tensor, noise: Noise) -> None:
    """Set `answer.aligned` to whichever kind of probe is less noisy at these points."""
    delta, spreads = probe_time(answer, 1e-5), []
    signs = noise.normal(2 * len(t), answer.equation.noise_dim + 1).sign_()
    for aligned in (0.0, 1.0):
        answer.aligned.fill_(aligned)
        first, second = examine(answer, t.repeat(2), x.repeat(2, 1), signs, delta).residual.chunk(2)
        spreads.append((first - second).abs().nan_to_num(0.0, 0.0).mean())
    plain, along_z = mean_over_ranks(torch.stack(spreads))
    answer.aligned.copy_(along_z < plain)


def probe_time(answer: SmoothAnswer, share: float) -> Tensor:
    """A `delta` of this share of the horizon, or longer where rounding x would swamp so short a move."""
    rounding = answer.coordinates.rounding()
    return answer.equation.horizon * torch.maximum((100 * rounding) ** 2, 1e6 * share * rounding).clamp(
        share, 0.01
    )


def discounts(growth: Tensor, times: Tensor) -> Tensor:
    """Γ at `times` (N + 1, B), from ∂f/∂y at all but the last, by the trapezoid rule."""
    mean_growth = (growth + torch.cat([growth[1:], growth[-1:]])) / 2
    exponents = (mean_growth * times.diff(dim=0)).cumsum(0)
    return torch.cat([torch.ones_like(times[:1]), exponents.clamp(min=-60).exp()])


def limited(tilt: Tensor, h: Tensor, fastest: float) -> Tensor:
    """A tilt that moves no coordinate by over three standard deviations in a step h, plus `fastest`·h."""
    most = 3 * h.clamp(min=torch.finfo(h.dtype).tiny).rsqrt()[:, None] + fastest
    return tilt.clamp(-most, most)


def _probe(z: Tensor, signs: Tensor, aligned: Tensor) -> Tensor:
    """A vector v with E vvᵀ = I, so that vᵀ(σᵀ∇²û σ)v estimates the trace in ℒû.

    Random signs are exact for a diagonal Hessian. If `aligned`, the component along z is set to ±1, which is
    exact where û depends on one combination of coordinates. Gaussian noise would be exact for neither.
    """
    direction, across = unit(z), signs[:, 1:]
    return torch.addcmul(across, direction, aligned * (signs[:, 0] - dot(direction, across))[:, None])
