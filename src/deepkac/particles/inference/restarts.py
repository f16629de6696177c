"""Other starting points, for a fit that got stuck.

In -k(x - μ) the data say nothing of μ where k = 0, so scoring cannot cross that line. From its wrong side
it slides towards k = 0 and μ = ∞, where nothing is determined. The same happens to any product.
"""

from contextlib import suppress
from itertools import pairwise

import numpy as np

from deepkac.core.errors import DeepkacError
from deepkac.particles.inference.likelihood import Likelihood
from deepkac.particles.inference.result import Fit
from deepkac.particles.inference.scoring import Scoring, determined_basis
from deepkac.particles.inference.transition import Rule

_DIRECT = 15  # steps within which a fit has not slid along a ridge
_SIGNALS = "autocorrelation", "cross_correlation"
_FACTORS = np.geomspace(0.1, 10, 200)
_MOST_SCANNED = 16  # parameters
_CLEAR_GAIN, _SURE_GAIN = 10, 25  # in log-likelihood


def stuck_entries(fit: Fit) -> np.ndarray:
    """The free entries that may have ended in such a trap."""
    scoring, names = fit.scoring, list(fit.parameters)
    low, high = np.array([estimate.interval for estimate in fit.parameters.values()]).T
    is_loose = np.isin(names, fit.weak) | (low <= scoring.low) | (high >= scoring.high)
    return np.isin(names, fit.unidentified) | (is_loose & (scoring.progress.steps > _DIRECT))


def better_start(stuck: Scoring, suspects: np.ndarray) -> np.ndarray | None:
    """A maximum of the Euler likelihood that is clearly higher, found by starting `suspects` elsewhere."""
    start, low, high = stuck.likelihood.start, stuck.low, stuck.high
    best, height, tried = None, stuck.progress.log_likelihood + 1, {start.tobytes()}
    panel = stuck.likelihood.panel
    levels = [*panel.x.flatten(0, -2).mean(0)[:2].tolist(), float(panel.times.mean())]
    with np.errstate(invalid="ignore"):
        guesses = [1.0, -1.0, 0.0 - start, (low + high) / 2, *levels]
    for guess in guesses:
        values = np.where(suspects & (low < guess) & (guess < high), guess, start)
        if values.tobytes() in tried:
            continue
        tried.add(values.tobytes())
        with suppress(DeepkacError):
            trial = Scoring(stuck.likelihood, Rule(), values)
            trial.finish()
            # A parameter that has no true value can gain a little anywhere, and is no reason to move.
            margin = _SURE_GAIN if _is_loose(trial)[suspects].any() else 0
            if trial.progress.log_likelihood > height + margin:
                best, height = trial.progress.values, trial.progress.log_likelihood
    return best


def _is_loose(scoring: Scoring) -> np.ndarray:
    """Which entries are undetermined, or within a standard error of a bound."""
    progress = scoring.progress
    sums = scoring.likelihood.sums(progress.values, progress.probes, Rule())
    if not sums.finite:
        return np.ones_like(progress.held)
    basis, unidentified = determined_basis(sums.information)
    room = np.minimum(progress.values - scoring.low, scoring.high - progress.values)
    return unidentified | progress.held | (np.linalg.norm(basis, axis=1) > room)


def scanned_start(fit: Fit) -> np.ndarray | None:
    """A far better point, if residuals show a missed signal and the drift rises and falls in a parameter.

    A frequency or the place of a bump has many maxima. Each value gets one scoring step in the others.
    """
    if not any(fit.checks[name].flagged for name in _SIGNALS if name in fit.checks):
        return None
    scoring, likelihood = fit.scoring, fit.scoring.likelihood
    peak, probes = scoring.progress.euler_values, scoring.progress.probes

    def stepped(values: np.ndarray, index: int) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            sums = likelihood.sums(values, probes, Rule(), part="sample")
        if not sums.finite:
            return -np.inf, values
        others = (np.arange(len(values)) != index) & ~scoring.scales
        basis = determined_basis(sums.information * np.outer(others, others))[0]
        pull = sums.score @ basis
        moved = values + basis @ pull
        is_inside = (scoring.low < moved) & (moved < scoring.high)
        return sums.log_likelihood + pull @ pull / 2, np.where(is_inside, moved, values)

    found = []
    for index in np.flatnonzero(~scoring.scales).tolist() if len(peak) <= _MOST_SCANNED else ():
        line = np.tile(peak, (len(_FACTORS), 1))
        line[:, index] = _FACTORS * (likelihood.start[index] or peak[index])
        line = line[((scoring.low < line) & (line < scoring.high)).all(1)]
        with suppress(DeepkacError):
            if len(line) > 16 and _oscillates(likelihood, line[:: len(line) // 8]):
                level = stepped(peak, index)[0]
                found += [(height - level, at) for height, at in (stepped(each, index) for each in line)]
    gain, best = max(found, key=lambda pair: pair[0], default=(0, None))
    return best if gain > _CLEAR_GAIN else None


def _oscillates(likelihood: Likelihood, line: np.ndarray) -> bool:
    """Whether the drift travels much further along these parameter values than from end to end."""
    window, transition = likelihood.sample[-1], likelihood.transition
    drifts = [transition.drift(window, likelihood.parameters(values), Rule())[0] for values in line]
    travel = sum(float((after - before).abs().sum()) for before, after in pairwise(drifts))
    return travel > 2.5 * float((drifts[-1] - drifts[0]).abs().sum())
