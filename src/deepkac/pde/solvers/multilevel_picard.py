"""Multilevel Picard iteration (E, Hutzenthaler, Jentzen and Kruse): u(0, x0) by Monte Carlo alone."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from scipy.special import stdtrit
from torch import Tensor

from deepkac.core.calculus import gradients
from deepkac.core.errors import InputError, NumericalError
from deepkac.core.estimate import Estimate
from deepkac.core.noise import Noise
from deepkac.pde.equation import Equation
from deepkac.pde.networks.settings import NetworkChoice
from deepkac.pde.optim.settings import OptimizerChoice
from deepkac.pde.pilot.survey import Pilot
from deepkac.pde.solvers.base import Solver
from deepkac.pde.solvers.job import Job
from deepkac.pde.solvers.malliavin import inner_mean, leap
from deepkac.pde.solvers.options import checked_network, checked_options

_SIZES = {
    "quick": {"levels": 4, "samples": 4, "replicates": 256},
    "default": {"levels": 5, "samples": 5, "replicates": 64},
    "thorough": {"levels": 6, "samples": 5, "replicates": 64},
}
_MOST_WORK = 1e12  # in normal draws, which is hours


class MultilevelPicard(Solver):
    """The mean of `replicates` independent runs of U_n, with n = `levels` and M = `samples`:

        U_n = mean of Mⁿ draws of g(X_T) + Σₗ mean of Mⁿ⁻ˡ draws of ∫ (f(Uₗ) − f(Uₗ₋₁)) dt,  l < n,  U₀ = 0.

    U₀ is g instead if f is singular at zero. z comes from Malliavin weights on antithetic pairs, but a
    continuous g is differentiated along its path, which is d times less noisy. Work grows as about (3M)ⁿ.

    The interval adds to the sampling error the size of the last levels, for those left out, what paths
    too rare to be drawn may add, and the effect of doubling the step of a process that is not exact.
    """

    def __init__(
        self,
        *,
        levels: int | None = None,
        samples: int | None = None,
        replicates: int | None = None,
        network: NetworkChoice = None,
        optimizer: OptimizerChoice = None,
    ) -> None:
        super().__init__()
        checked_network("multilevel_picard", network, optimizer)
        self.given = checked_options(
            "multilevel_picard", levels=levels, samples=samples, replicates=replicates
        )

    @torch.no_grad()
    def fit(self, job: Job) -> None:
        equation, sizes = job.equation, _SIZES[job.effort] | self.given
        _require_plain_sampling(job.pilot)
        levels, samples, replicates = sizes.values()
        steps = 1 if equation.process.exact else 2 * job.pilot.process_steps
        if replicates * _draws(levels, samples) * steps * max(equation.dim, 16) > _MOST_WORK:
            raise InputError(f"{levels} levels of {samples} samples would take many hours. Lower either.")
        start, traits = equation.x0.expand(replicates, -1), _traits(job)

        def terms(merged: int) -> Tensor:
            recursion = _Recursion(
                equation, equation.noise(job.seed, "picard"), samples, steps, merged, *traits
            )
            return torch.stack(recursion.terms(levels, start.new_zeros(replicates), start))[..., 0].double()

        found = terms(1)
        values, step_bias = found.sum(0), 0.0
        bias = _truncation(found, samples, job.pilot.u_scale) + 2 * job.pilot.findings.far_mass
        if not equation.process.exact:
            step_bias = 1.5 * abs(float((values - terms(2).sum(0)).mean()))
        stderr, quantile = float(values.std()) / math.sqrt(replicates), stdtrit(replicates - 1, 0.975)
        rounding = 4 * torch.finfo(equation.dtype).eps * float(found.abs().sum(0).mean())
        self.estimate = Estimate.around(
            float(values.mean()), stderr, quantile=quantile, bias=bias + step_bias + rounding
        )

    def learned(self) -> Estimate:
        return self.estimate

    def _made_with(self) -> dict[str, dict[str, Any]]:
        return {"solver": _SIZES[self.job.effort] | self.given}


def _require_plain_sampling(pilot: Pilot) -> None:
    causes = {
        "changes abruptly in time or in x": pilot.abrupt or pilot.irregular or pilot.findings.needle,
        "rewards a control for going far from where plain paths go": pilot.findings.has_barrier,
    }
    for cause, holds in causes.items():
        if holds:
            raise NumericalError(
                f"Multilevel Picard cannot vouch for a value, because the equation {cause}. "
                "Use the fixed_point solver."
            )


@dataclass(frozen=True)
class _Recursion:
    """Its estimates are (B, 1 + m), y and then z; or (B, 1) if f does not need z."""

    equation: Equation
    noise: Noise
    samples: int
    steps: int
    merged: int
    needs_z: bool
    continuous: bool
    starts_from_g: bool

    def terms(self, levels: int, t: Tensor, x: Tensor) -> list[Tensor]:
        """The term of g and then each level's, which add up to U_levels."""
        found = [inner_mean(self._terminal, t, x, self.samples**levels)]
        for level in range(levels):
            draws = math.ceil(self.samples ** (levels - level) / (1 + self.needs_z))
            found.append(inner_mean(partial(self._level, level), t, x, draws))
        return found

    def _terminal(self, t: Tensor, x: Tensor, _: Tensor) -> Tensor:
        pathwise = self.needs_z and self.continuous
        with torch.set_grad_enabled(pathwise):
            start = x.detach().requires_grad_(pathwise)
            ends, weight = self._leap(t, start, self.equation.horizon - t, twins=True)
            pair = self.equation.g(ends).view(2, -1)
            mean = pair.mean(0)
        if not pathwise:
            return self._with_z(pair, weight)
        return torch.cat([mean.detach()[:, None], self.equation.z(t, x, gradients(mean, [start])[0])], -1)

    def _level(self, level: int, t: Tensor, x: Tensor, _: Tensor) -> Tensor:
        remaining, draw, copies = self.equation.horizon - t, self.noise.uniform(len(t)), 1 + self.needs_z
        # The weight for z grows as 1/√time, so its variance is finite only if short times are favoured.
        share, stretch = (draw * draw, 2 * draw) if self.needs_z else (draw, 1)
        places, weight = self._leap(t, x, share * remaining, twins=self.needs_z)
        times = (t + share * remaining).repeat(copies)
        change = self._driver(level, times, places)
        if level:
            change = change - self._driver(level - 1, times, places)
        return self._with_z(change.view(copies, -1) * (remaining * stretch), weight)

    def _with_z(self, values: Tensor, weight: Tensor) -> Tensor:
        mean = values.mean(0)[:, None]
        return torch.cat([mean, (values[0, :, None] - mean) * weight], -1) if self.needs_z else mean

    def _driver(self, levels: int, t: Tensor, x: Tensor) -> Tensor:
        y, z = torch.zeros_like(t), x.new_zeros(()).expand(len(x), self.equation.noise_dim)
        if levels:
            estimate = torch.stack(self.terms(levels, t, x)).sum(0)
            y, z = estimate[:, 0], estimate[:, 1:] if self.needs_z else z
        elif self.starts_from_g:
            y, gradient = self.equation.g.linearised(x)
            z = self.equation.z(t, x, gradient)
        return self.equation.f(t, x, y, z)

    def _leap(self, t: Tensor, x: Tensor, length: Tensor, twins: bool) -> tuple[Tensor, Tensor]:
        return leap(
            self.equation, t, x, length, self.noise, steps=self.steps, twins=twins, merged=self.merged
        )


def _draws(levels: int, samples: int) -> int:
    counts = [0]
    for n in range(1, levels + 1):
        below = [1 + counts[level] + (counts[level - 1] if level else 0) for level in range(n)]
        counts.append(samples**n + sum(samples ** (n - level) * cost for level, cost in enumerate(below)))
    return counts[-1]


def _traits(job: Job) -> tuple[bool, bool, bool]:
    """Whether f changes with z, whether g is continuous, and whether f is singular at U₀ = 0."""
    f, pilot = job.equation.f, job.pilot
    t, x, y = pilot.t.flatten(), pilot.x.flatten(0, 1), pilot.g.flatten()
    zero = x.new_zeros(len(x), job.equation.noise_dim)
    plain = f(t, x, y, zero)
    # NaN shows any arithmetic on z, and ±∞ a comparison.
    needs_z = not all(torch.equal(plain, f(t, x, y, zero + z)) for z in (math.nan, math.inf, -math.inf))
    return needs_z, not pilot.labels_by_ratio, not f(t, x, 0 * y, zero).isfinite().all()


def _truncation(terms: Tensor, samples: int, scale: float) -> float:
    """A bound on the levels left out, from `terms` (1 + levels, replicates), if those are shrinking."""
    means, stderrs = terms.mean(1).abs().tolist(), (terms.std(1) / math.sqrt(terms.shape[1])).tolist()
    negligible = 1e-6 * max(means)
    shrinks = means[-1] - 3 * stderrs[-1] <= 0.5 * (means[-2] + 3 * stderrs[-2]) + negligible
    if not (terms.isfinite().all() and shrinks and means[-1] + 3 * stderrs[-1] < 0.25 * scale):
        sizes = ", ".join(
            f"{mean:.2g} ± {stderr:.1g}" for mean, stderr in zip(means[1:], stderrs[1:], strict=True)
        )
        raise NumericalError(
            f"Multilevel Picard has not converged: its levels contribute {sizes}. The driver is too strong "
            "for this horizon, or z too noisy. Raise `levels` and `samples`, or use the fixed_point solver."
        )
    # The last level can be small by cancellation, so the one before it counts too, at the rate seen so far.
    return 2 * (means[-1] + means[-2] * min(samples**-0.5, 2 * means[-2] / (means[-3] or 1e-300)))
