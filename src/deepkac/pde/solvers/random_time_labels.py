"""The estimator of Chan-Wai-Nam, Mikael and Warin (2019): u and ∇u from one random time on each path."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.pde.answer import FunctionAnswer
from deepkac.pde.solvers.malliavin import inner_mean, leap


@dataclass(frozen=True)
class GammaTime:
    """The law of the random time. `shape` 1 is the exponential; z has a finite variance only below that."""

    shape: float
    rate: float

    def density(self, time: Tensor) -> Tensor:
        scaled = self.rate * time
        return self.rate * (torch.xlogy(self.shape - 1, scaled) - scaled - math.lgamma(self.shape)).exp()

    def survival(self, time: Tensor) -> Tensor:
        return torch.special.gammaincc(time.new_full((), self.shape), self.rate * time)

    def stratified(self, count: int, noise: Noise) -> Tensor:
        """One draw from each of `count` equally likely strata, by Newton's method on the logarithms."""
        shares = (torch.arange(count, device=noise.device) + noise.uniform(count).double()) / count
        target, shape = shares.clamp(min=1e-12).log(), shares.new_full((), self.shape)
        # This start is below the root and the function is concave, so the iterates rise to it.
        log_time = (target + math.lgamma(self.shape + 1)) / self.shape
        for _ in range(12):
            log_share = torch.special.gammainc(shape, log_time.exp()).log()
            log_slope = self.shape * log_time - log_time.exp() - math.lgamma(self.shape) - log_share
            log_time += (target - log_share) / log_slope.exp()
        return (log_time.exp() / self.rate).to(noise.dtype)


@torch.no_grad()
def operator_at_random_times(
    answer: FunctionAnswer,
    t: Tensor,
    x: Tensor,
    noise: Noise,
    *,
    law: GammaTime,
    n_inner: int,
    steps: int,
    centre: Tensor | float = 0.0,
) -> tuple[Tensor, Tensor]:
    """ū (B,) and v̄ (B, d), which estimate the Feynman-Kac operator of `answer` and its gradient.

    With τ from `law`, φ is f/density(τ) at t + τ if that is before T, and g/survival(T − t) at T otherwise.
    ū is the mean of φ over `n_inner` antithetic pairs, and v̄ that of half their difference times the
    Malliavin weight. `centre` is taken out of g and put back, which changes the variance and not the mean.
    """
    equation = answer.equation
    waits = law.stratified(n_inner, noise).clamp(min=1e-12 * equation.horizon)

    def sample(t: Tensor, x: Tensor, index: Tensor) -> Tensor:
        wait, remaining = waits[index], equation.horizon - t
        ends, weight = leap(equation, t, x, wait.minimum(remaining), noise, steps=steps, twins=True)
        phi = (equation.g(ends) - centre).view(2, -1) / law.survival(remaining)
        is_early = wait < remaining
        # Picking rows out saves work, but on another device it would wait for their number.
        rows = is_early.nonzero()[:, 0] if t.is_cpu else torch.arange(len(t), device=t.device)  # CPU only
        if len(rows):
            times = (t + wait.minimum(remaining))[rows].repeat(2)
            places = ends.unflatten(0, (2, -1))[:, rows].flatten(0, 1)
            y, gradient = answer.evaluate(times, places)
            f = equation.f(times, places, y, equation.z(times, places, gradient)).view(2, -1)
            phi[:, rows] = torch.where(is_early[rows], f / law.density(wait[rows]), phi[:, rows])
        return torch.cat([phi.mean(0)[:, None], (phi[0] - phi[1])[:, None] / 2 * weight], -1)

    means = inner_mean(sample, t, x, n_inner)
    return centre + means[:, 0], equation.process.dispersion(t, x).gradient_from(means[:, 1:])
