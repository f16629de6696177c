"""Choosing among models fitted to the same data, in a way that common noise does not fool."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.core.precision import full_precision
from deepkac.particles.fit import fit_increments
from deepkac.particles.inference.panel import Panel
from deepkac.particles.inference.residuals import has_common_noise
from deepkac.particles.inference.result import WIDTH, Fit
from deepkac.particles.inference.transition import Transition

_DRAWS = 4000


@dataclass(frozen=True)
class Contest:
    """`gain` in log-likelihood over the simpler `rival`, and its p-value if that rival were true."""

    rival: str
    gain: float
    p_value: float


@dataclass(frozen=True, repr=False)
class Comparison:
    """`best` names the model to keep. `fits` are all on the same increments, simplest first."""

    best: str
    fits: Mapping[str, Fit]
    contests: Mapping[str, Contest]

    def __repr__(self) -> str:
        lines = [
            f"{'':<16}{'parameters':>11}{'AIC':>15}{'BIC':>15}{'gain':>11}{'p':>8}   against",
            "-" * WIDTH,
        ]
        for name, fit in self.fits.items():
            contest = self.contests.get(name)
            result = f"{contest.gain:>11.2f}{contest.p_value:>8.3f}   {contest.rival}" if contest else ""
            lines.append(f"{name:<16}{len(fit.parameters):>11}{fit.aic:>15.2f}{fit.bic:>15.2f}{result}")
        verdict = f"Keep {self.best}. All are fitted to {self.fits[self.best].increments:,} increments."
        return "\n".join(
            [*lines, "-" * WIDTH, verdict, "The p-values allow for common noise; AIC and BIC do not."]
        )


@torch.no_grad()
@full_precision()
def compare(*fits: Fit, level: float = 0.05, **named: Fit) -> Comparison:
    """Keep the simplest model, unless a larger one gains more than chance allows at this `level`.

    Fits are named by their models, or by keywords. They need not be nested. Of two with equally many
    parameters the better is kept. Fits that skipped different increments are redone on those they share,
    and fits from different devices on one of them.
    """
    entries = dict(named)
    for number, fit in enumerate(fits):
        if not isinstance(fit, Fit):
            raise InputError(f"compare takes results of dk.fit, as compare(a, b); got {type(fit).__name__}.")
        name = fit.model.name
        entries[f"{name} {number + 1}" if name in entries else name] = fit
    if len(entries) < 2 or not 0 < level < 1:
        raise InputError("compare needs at least two fits, and a level between 0 and 1.")
    _check_alike(list(entries.values()))
    usable = (fit.scoring.likelihood.usable for fit in entries.values())
    shared = functools.reduce(lambda first, other: first & other.to(first.device), usable)
    ranked = sorted(entries.items(), key=lambda entry: len(entry[1].parameters))
    entries = {name: _on(shared, fit) for name, fit in ranked}
    best, *challengers = entries
    contests = {}
    for name in challengers:
        gain = _gain(entries[best], entries[name])
        contests[name] = Contest(best, gain, _p_value(entries[best], entries[name], gain))
        is_larger = len(entries[name].parameters) > len(entries[best].parameters)
        if gain > 0 and (not is_larger or contests[name].p_value < level):
            best = name
    return Comparison(best, entries, contests)


def _check_alike(fits: Sequence[Fit]) -> None:
    first = fits[0]
    for fit in fits[1:]:
        a, b = first.scoring.likelihood, fit.scoring.likelihood
        if not (_same(a.panel.values, b.panel.values) and _same(a.panel.times, b.panel.times)):
            raise InputError("These fits are of different data. Fit every model to the same paths.")
        if (fit.estimator, fit.errors) != (first.estimator, first.errors):
            raise InputError("These fits differ in `estimator` or `errors`. Use the same for all.")
        if a.transition.noisy != b.transition.noisy:
            raise InputError(
                "These models have noise in different coordinates, so no likelihood compares them."
            )


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and first.allclose(second.to(first), rtol=0, atol=0, equal_nan=True)


def _on(usable: Tensor, fit: Fit) -> Fit:
    """The fit to these increments, on their device."""
    likelihood, panel = fit.scoring.likelihood, fit.scoring.likelihood.panel
    lost = likelihood.count - int(usable.count_nonzero())
    if panel.x.device != usable.device:
        panel = Panel(panel.model, panel.paths, usable.device)
    elif not lost:
        return fit
    skipped = {**fit.skipped, "another model in the comparison cannot use them": lost}
    free = likelihood.space.select(likelihood.labels)
    return fit_increments(panel, free, usable, skipped, fit.method, fit.errors)


def _gain(simple: Fit, large: Fit) -> float:
    """The score's integral from one fitted model to the other, by the trapezoid rule.

    For the Euler score that is the gain in log-likelihood. For the corrected score it is the gain without
    the Euler step's bias, which a larger model could otherwise soak up and pass off as a better fit.
    """
    if not large.method.is_built_in:
        return large.log_likelihood - simple.log_likelihood
    fits, dense = (simple, large), simple.model.dense or large.model.dense
    likelihood = simple.scoring.likelihood
    points = [fit.scoring.likelihood.parameters(fit.scoring.progress.values) for fit in fits]
    transitions = [
        Transition(fit.scoring.likelihood.panel, p, dense=dense) for fit, p in zip(fits, points, strict=True)
    ]
    floors = [fit.scoring.likelihood.transition.floor for fit in fits]
    for transition in transitions:
        transition.floor = next((floor for floor in floors if floor is not None), None)
    total = 0.0
    for window in likelihood.windows:
        drifts, residuals, errors, whitenings = [], [], [], []
        for fit, p, transition in zip(fits, points, transitions, strict=True):
            drift, mean = transition.drift(window, p, fit.scoring.rule)
            residual = transition.residual(window, mean)
            early, full = transition.covariance(window, p, fit.scoring.rule)
            whitenings.append(transition.whitening(early, likelihood.mask(window)))
            drifts.append(drift * likelihood.panel.steps(window))
            residuals.append(residual)
            expected = transition.expected_square(window, p, fit.scoring.rule, full)
            errors.append(transition.whitening.outer(residual, residual) - expected)
        for sign, whitening in zip((1, -1), whitenings, strict=True):
            means = whitening.vector(drifts[1] - drifts[0]) * whitening.vector(residuals[0] + residuals[1])
            spreads = whitening.diagonal(whitening.matrix(errors[0] + errors[1]))
            total += float(means.sum() + sign * spreads.sum()) / 4
    return total


def _p_value(simple: Fit, large: Fit, gain: float) -> float:
    """If the simple model is true, the gain is a difference of quadratic forms in the two scores.

    Its law is found by giving each cluster's scores a random weight, the same in both models.
    """
    generator = np.random.default_rng(0)
    freedom = float(large.sandwich.freedom.min())
    if freedom > 1e6:  # no clusters to draw from, so the noise is independent
        extra = max(1, len(large.sandwich.inverse_slope) - len(simple.sandwich.inverse_slope))
        chance = generator.chisquare(extra, _DRAWS) / 2
    else:
        weights = generator.standard_normal((_DRAWS, len(large.sandwich.scores)))
        halves = []
        for spread in (simple.sandwich, large.sandwich):
            score = weights @ spread.scores
            halves.append((score @ spread.inverse_slope * score).sum(1) / 2)
        chance = (halves[1] - halves[0]) * freedom / generator.chisquare(freedom, _DRAWS)
    doubling = 1 + (has_common_noise(large.checks) and large.errors == "time")  # as for intervals
    return min(1.0, doubling * float(1 + (chance >= gain).sum()) / (1 + _DRAWS))
