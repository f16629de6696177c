"""From a solved score to a result: intervals, and the reasons there may be to distrust them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import exprel, stdtrit

from deepkac.core.estimate import Estimate
from deepkac.data.paths import date_text
from deepkac.particles.inference.diagnosis import law_noise
from deepkac.particles.inference.estimator import Estimator
from deepkac.particles.inference.likelihood import Likelihood
from deepkac.particles.inference.panel import Panel, count_by_time
from deepkac.particles.inference.residuals import check_residuals, has_common_noise
from deepkac.particles.inference.result import Fit
from deepkac.particles.inference.sandwich import Sandwich, sandwich
from deepkac.particles.inference.scoring import Scoring, determined_basis

_WARNINGS = {
    "unidentified": "The data cannot determine or separate {names}: other values fit as well. Use fixed=.",
    "tied": "The data barely separate {names}: only a combination of them is well determined.",
    "starved": (
        "The data say little about {names} apart from the rest of the drift{others}: the law hardly moves "
        "beyond its sampling noise, as when the mean has decayed. More units will not help."
    ),
    "at_bound": "The estimate of {names} is at its bound, where intervals are only approximate.",
    "biased": (
        "Using every other time changes {names} by more than chance. The step is too coarse for this model, "
        "or the model is wrong at this time scale. The intervals are widened by half of that change."
    ),
    "unchecked": "One step alone determines {names}, so noise common to all units goes unseen there.",
    "few": 'Few times inform {names}, so intervals are wide. Without common noise, use errors="independent".',
}


def summarised(scoring: Scoring, estimator: Estimator, errors: str, skipped: Mapping[str, int]) -> Fit:
    likelihood, progress = scoring.likelihood, scoring.progress
    model, paths, values = likelihood.panel.model, likelihood.panel.paths, progress.values
    labels, details = np.array(likelihood.labels), scoring.details()
    spread, checks = sandwich(details, clustered=errors == "time"), check_residuals(details.residuals, paths)
    unidentified = spread.unidentified | progress.held
    stderr = np.where(unidentified, math.inf, np.sqrt(spread.covariance.diagonal().clip(min=0)))
    shift = _shift_with_doubled_step(scoring) if scoring.rule.late else np.zeros_like(values)
    bias = np.where(np.abs(shift) > stdtrit(spread.freedom, 0.9995) * stderr, np.abs(shift) / 2, 0.0)
    # What only common noise informs rests on one short path. There t statistics stray as they do near a
    # unit root, and a 95% interval covers about 90%; halving the tail makes up some of that.
    common = 1 - spread.inverse_information.diagonal() / np.maximum(stderr**2, 1e-300)
    tail = 0.025 * (1 - has_common_noise(checks) * (errors == "time") * common.clip(0, 1) / 2)
    reach = stdtrit(spread.freedom, 1 - tail) * stderr + bias
    low = np.maximum(values - _stretched(reach, scoring.high - values), scoring.low)
    high = np.minimum(values + _stretched(reach, values - scoring.low), scoring.high)

    found = {
        "tied": _tied(spread),
        "starved": _starved(scoring, spread),
        "at_bound": np.minimum(values - scoring.low, scoring.high - values) < 0.01 * stderr,
        "biased": bias > 0,
        "unchecked": spread.unchecked & (errors == "time"),
        "few": spread.freedom < 4,
    }
    found = {"unidentified": unidentified} | {kind: mask & ~unidentified for kind, mask in found.items()}
    warnings = [
        _WARNINGS[kind].format(names=", ".join(labels[mask]), others=_others(labels, mask, spread))
        for kind, mask in found.items()
        if mask.any()
    ]
    warnings += [check.meaning for check in checks.values() if check.flagged and estimator.is_built_in]
    return Fit(
        parameters={
            name: Estimate(float(values[i]), float(stderr[i]), (float(low[i]), float(high[i])))
            for i, name in enumerate(likelihood.labels)
        },
        fixed={name: value for name, value in model.values.items() if name not in likelihood.labels},
        log_likelihood=progress.log_likelihood,
        increments=likelihood.count,
        skipped=skipped,
        checks=checks,
        unidentified=labels[unidentified].tolist(),
        weak=labels[found["tied"] | found["starved"]].tolist(),
        warnings=warnings,
        notes=[*paths.notes, *_notes(scoring, estimator)],
        residuals=details.residuals,
        model=model.with_parameters(dict(zip(likelihood.labels, values, strict=True))),
        paths=paths,
        estimator=estimator.name,
        method=estimator,
        errors=errors,
        seconds=0.0,
        sandwich=spread,
        scoring=scoring,
    )


def _stretched(reach: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Errors often grow with the distance from a bound, so on that side the interval is logarithmic."""
    ratio = np.divide(reach, room, out=np.zeros_like(reach), where=np.isfinite(reach) & (room > 0))
    return reach * exprel(np.minimum(ratio, 2))


def _shift_with_doubled_step(scoring: Scoring) -> np.ndarray:
    """How far the estimate moves on every other time. A bias of second order is a third of that."""
    fine, progress = scoring.likelihood, scoring.progress
    paths, pairs = fine.panel.paths, len(fine.usable) // 2
    usable = fine.usable[: 2 * pairs : 2] & fine.usable[1::2]
    if count_by_time(usable).sum() < max(0.25 * fine.count, 10 * len(fine.free)):
        return np.zeros_like(progress.values)
    halved = dataclasses.replace(paths, times=paths.times[::2], values=fine.panel.values[::2])
    free = fine.space.select(fine.labels)
    coarse = Likelihood(
        Panel(fine.panel.model, halved, fine.panel.x.device), free, usable, shared=fine.shared
    )
    coarse.transition.floor = fine.transition.floor
    rule = dataclasses.replace(scoring.rule, substeps=2 * scoring.rule.substeps)
    sums = coarse.sums(progress.values, progress.probes, rule)
    if not sums.finite:
        return np.zeros_like(progress.values)
    basis = determined_basis(sums.information)[0]
    return basis @ np.linalg.lstsq(basis.T @ sums.slope @ basis, basis.T @ sums.score)[0]


def _tied(spread: Sandwich) -> np.ndarray:
    inverse = spread.inverse_information
    close = np.square(inverse) > 0.995**2 * np.outer(inverse.diagonal(), inverse.diagonal())
    return close.sum(1) > 1


def _starved(scoring: Scoring, spread: Sandwich) -> np.ndarray:
    """Parameters that owe over a quarter of their information to sampling noise in the law."""
    inverse, progress = spread.inverse_information, scoring.progress
    if scoring.likelihood.panel.x.shape[-2] < 2:
        return np.zeros(len(inverse), dtype=bool)
    noise = law_noise(scoring.likelihood, progress.values, progress.probes)
    return (inverse @ noise @ inverse).diagonal() > 0.25 * inverse.diagonal()


def _others(labels: np.ndarray, starved: np.ndarray, spread: Sandwich) -> str:
    linked = (spread.inverse_information[starved] != 0).any(0) & ~starved
    return f" ({', '.join(labels[linked])})" if linked.any() else ""


def _notes(scoring: Scoring, estimator: Estimator) -> Sequence[str]:
    panel, notes = scoring.likelihood.panel, []
    names, scheme = panel.paths.names, panel.paths.scheme
    silent = [name for i, name in enumerate(names) if i not in scoring.likelihood.transition.noisy]
    if (dates := panel.paths.dates) is not None:
        steps = panel.paths.times.diff()
        notes.append(
            f"Dates run from {date_text(dates[0])} to {date_text(dates[-1])}, in steps of "
            f"{steps.min():.3g} to {steps.max():.3g} {panel.paths.time_unit}s."
        )
    if len(names) > 1:
        notes.append(f"Coordinates: {', '.join(names)}.")
    if silent:
        notes.append(f"Without noise, and so not in the likelihood: {', '.join(silent)}.")
    if scheme and estimator._is_corrected:
        notes.append(
            f"These paths were simulated with {scoring.rule.substeps:.0f} {scheme.name} step(s) between "
            "observations, and the correction is the one for that scheme."
        )
    if not estimator.is_built_in:
        notes.append("The residuals are those of Euler's step, so a long step alone can flag their checks.")
    if scoring.likelihood.transition.floor is not None:
        notes.append(
            "The noise nearly vanishes at some observations, so the weights, the residuals and the "
            "log-likelihood have a floor under their variances."
        )
    if panel.model.memory and not scheme:
        notes.append("Memories start at each unit's first observation, and bridge short gaps linearly.")
    return notes
