"""Plain Monte-Carlo references, independent of the quadratures, for drivers f = −½λ|z|²."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepkac.core.checks import positive_number, whole_number
from deepkac.core.chunks import rows_at_once
from deepkac.core.errors import InputError
from deepkac.core.estimate import Estimate
from deepkac.core.noise import Noise
from deepkac.dynamics.processes import Brownian
from deepkac.pde.problem import PDE


@dataclass(frozen=True)
class SampledSolution:
    """u and ∇u (d,) at one point. Distrust the standard errors when `effective_samples` is small."""

    u: Estimate
    grad: Tensor
    grad_stderr: Tensor
    effective_samples: float


def cole_hopf_monte_carlo(
    pde: PDE, *, t: float = 0.0, x: Tensor | None = None, samples: int = 1_000_000, seed: int = 0
) -> SampledSolution:
    """u = −log E w / λ and ∇u = E w∇g / E w, with w = exp(−λ g(X_T)), from X_t = x (by default x0).

    The process must be Brownian, and g continuous. λ is read from the driver.
    """
    samples = whole_number("samples", samples, least=2)
    remaining = positive_number("horizon − t", pde.horizon - t)
    start = torch.as_tensor(pde.x0 if x is None else x, dtype=torch.float64)
    noise, dim = Noise(seed, "cole-hopf", dtype=torch.float64), len(start)
    strength, process = _strength(pde, noise), pde.process.started_at(start)
    rows = rows_at_once(dim)
    shifts, sums = [], []
    for done in range(0, samples, rows):
        count = min(rows, samples - done)
        step = start.new_full((count,), remaining)
        dw = remaining**0.5 * noise.normal(count, dim)
        end = process.step(pde.horizon - step, start.expand(count, dim), step, dw)
        g = pde.terminal(end.requires_grad_())
        (slope,) = torch.autograd.grad(g.sum(), end)
        log_weight = -strength * g.detach()[:, None]
        weight = (log_weight - log_weight.max()).exp().expand_as(slope)
        terms = [weight, weight * slope, weight**2, weight**2 * slope, (weight * slope) ** 2]
        shifts.append(log_weight.max())
        sums.append(torch.stack([term.sum(0) for term in terms]))
    shift = torch.stack(shifts)
    rescale = (shift - shift.max()).exp()[:, None, None] ** torch.tensor([1, 1, 2, 2, 2])[:, None]
    w, w_slope, w2, w2_slope, w2_slope2 = (torch.stack(sums) * rescale).sum(0)
    grad, effective = w_slope / w, (w[0] ** 2 / w2[0]).item()
    u = -((w[0] / samples).log() + shift.max()).item() / strength
    return SampledSolution(
        u=Estimate.around(u, max(1 / effective - 1 / samples, 0) ** 0.5 / abs(strength)),
        grad=grad,
        grad_stderr=(w2_slope2 - 2 * grad * w2_slope + grad**2 * w2).clamp(min=0).sqrt() / w,
        effective_samples=effective,
    )


def _strength(pde: PDE, noise: Noise) -> float:
    x, z = noise.normal(2, 8, len(pde.x0))
    t, y = pde.horizon * noise.uniform(8), noise.normal(8)
    ratio = -2 * pde.driver(t, x, y, z) / z.square().sum(-1) if pde.driver else torch.zeros(8)
    if not (isinstance(pde.process, Brownian) and ratio[0] != 0 and torch.allclose(ratio, ratio[0])):
        raise InputError(
            "This reference needs a Brownian process and f = −½λ|z|² with λ ≠ 0. "
            "For other equations use solver='multilevel_picard'."
        )
    return ratio[0].item()
