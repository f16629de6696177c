"""What a fit returns, and how it prints."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import stdtr
from torch import Tensor

from deepkac.core.errors import choose
from deepkac.core.estimate import Estimate
from deepkac.core.precision import full_precision
from deepkac.data.paths import Paths
from deepkac.particles.inference.estimator import Estimator
from deepkac.particles.inference.residuals import Check
from deepkac.particles.inference.sandwich import Sandwich
from deepkac.particles.inference.scoring import Scoring, determined_basis
from deepkac.particles.inference.transition import Rule
from deepkac.particles.model.sde import MeanFieldSDE

WIDTH = 88


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit:
    """What `fit` returns: the estimates, and the evidence for trusting them. Print it for a table.

    Attributes:
        parameters: Each free parameter, with its 95% interval.
        fixed: The values of the others.
        log_likelihood: The maximum of the Euler likelihood, or of your own estimator's.
        increments: How many were used.
        skipped: How many were not, by the reason.
        checks: Tests of the residuals, each with its `value`, `p_value` and whether it is `flagged`.
        unidentified: Parameters that the data cannot determine. Their errors are infinite.
        weak: Parameters whose errors are finite, but deserve less trust.
        warnings: The reasons to distrust the fit, in words.
        residuals: Standardised, (T − 1, N, q), with NaN where skipped.
        model: The model, with the estimates as its values.
    """

    parameters: Mapping[str, Estimate]
    fixed: Mapping[str, float]
    log_likelihood: float
    increments: int
    skipped: Mapping[str, int]
    checks: Mapping[str, Check]
    unidentified: Sequence[str]
    weak: Sequence[str]
    warnings: Sequence[str]
    notes: Sequence[str]
    residuals: Tensor
    model: MeanFieldSDE
    paths: Paths
    estimator: str
    errors: str
    seconds: float
    method: Estimator
    sandwich: Sandwich
    scoring: Scoring

    @property
    def aic(self) -> float:
        """Akaike's criterion. Unlike `compare`, it takes all increments to be independent."""
        return 2 * len(self.parameters) - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian criterion, likewise."""
        return math.log(self.increments) * len(self.parameters) - 2 * self.log_likelihood

    @property
    def covariance(self) -> np.ndarray:
        """In the order of `parameters`, with NaN for those that are unidentified."""
        known = np.array([name not in self.unidentified for name in self.parameters])
        return np.where(np.outer(known, known), self.sandwich.covariance, np.nan)

    @property
    def correlation(self) -> np.ndarray:
        errors = np.sqrt(self.covariance.diagonal())
        with np.errstate(invalid="ignore"):
            return self.covariance / np.outer(errors, errors)

    @torch.no_grad()
    @full_precision()
    def profile(self, name: str, points: int = 9) -> tuple[np.ndarray, np.ndarray]:
        """Values of one parameter, and the Euler log-likelihood less its maximum with the others free.

        The others are found by one scoring step from the ridge that the information predicts.
        """
        index = choose("parameter", name, {label: i for i, label in enumerate(self.parameters)})
        scoring, inverse, estimate = self.scoring, self.sandwich.inverse_information, self.parameters[name]
        peak, variance = scoring.progress.euler_values, inverse[index, index]
        unknown = name in self.unidentified
        margin = max(abs(estimate.mean), 1e-3) / 2 if unknown else 3 * math.sqrt(variance)
        ends = sorted([peak[index], estimate.mean])
        grid = np.linspace(ends[0] - margin, ends[1] + margin, points)
        ridge = np.eye(len(peak))[index] if unknown else inverse[index] / variance
        others, heights = np.arange(len(peak)) != index, np.full(points, np.nan)
        for number, value in enumerate(grid):
            values = peak + ridge * (value - peak[index])
            if ((scoring.low < values) & (values < scoring.high)).all():
                sums = scoring.likelihood.sums(values, scoring.progress.probes, Rule())
                if sums.finite:
                    pull = sums.score[others] @ determined_basis(sums.information[others][:, others])[0]
                    heights[number] = sums.log_likelihood + pull @ pull / 2 - self.log_likelihood
        return grid, heights

    def __repr__(self) -> str:
        shape, unit = self.paths.values.shape, self.paths.time_unit
        facts = [
            (
                "Model",
                self.model.name,
                f"Log-likelihood{' (Euler)' * self.method.is_built_in}",
                f"{self.log_likelihood:.4f}",
            ),
            ("Estimator", self.estimator, "AIC", f"{self.aic:.4f}"),
            ("Errors", {"time": "clustered by time"}.get(self.errors, self.errors), "BIC", f"{self.bic:.4f}"),
            (
                "Times, units",
                f"{shape[0]:,}, {shape[1:-1].numel():,}",
                "Increments used",
                f"{self.increments:,}",
            ),
            ("Time unit", unit or "as given", "Increments skipped", f"{sum(self.skipped.values()):,}"),
        ]
        lines = ["=" * WIDTH, *(f"{a + ':':<14}{b:>27}    {c + ':':<24}{d:>19}" for a, b, c, d in facts)]
        lines += ["-" * WIDTH, _row("", "estimate", "std err", "df", "P>|t|", "[0.025", "0.975]")]
        for (name, estimate), freedom in zip(self.parameters.items(), self.sandwich.freedom, strict=True):
            p_value = 2 * stdtr(freedom, -abs(estimate.mean) / max(estimate.stderr, 1e-300))
            numbers = (f"{estimate.mean:.6g}", f"{estimate.stderr:.3g}", f"{freedom:.3g}", f"{p_value:.3f}")
            lines.append(_row(name, *numbers, *(f"{end:.6g}" for end in estimate.interval)))
        lines += [_row(name, f"{value:.6g}", "fixed") for name, value in self.fixed.items()]
        lines += ["-" * WIDTH, f"{'Residuals':<20}{'value':>12}{'p':>11}"]
        for name, check in self.checks.items():
            verdict = "FLAGGED" if check.flagged else "ok"
            lines.append(
                f"{name.replace('_', ' '):<20}{check.value:>12.3f}{check.p_value:>11.3f}   {verdict}"
            )
        lines.append("=" * WIDTH)
        skipped = [f"Skipped {count:,} increments: {why}." for why, count in self.skipped.items()]
        for text in [*(f"Warning: {warning}" for warning in self.warnings), *skipped, *self.notes]:
            lines += textwrap.wrap(text, WIDTH, subsequent_indent="  ")
        return "\n".join(lines)


def _row(name: str, *cells: str) -> str:
    return f"{name:<19}" + "".join(
        f" {cell:>{width}}" for cell, width in zip(cells, (12, 10, 8, 7, 13, 13), strict=False)
    )
