"""Other starting points, for a fit that got stuck.

In -k(x - μ) the data say nothing of μ where k = 0, so scoring cannot cross that line. From its wrong side
it slides towards k = 0 and μ = ∞, where nothing is determined. The same happens to any product.
"""

from contextlib import suppress

import numpy as np

from deepkac.core.errors import DeepkacError
from deepkac.particles.result import Fit
from deepkac.particles.scoring import Scoring
from deepkac.particles.transition import Rule

_DIRECT = 15  # steps within which a fit has not slid along a ridge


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
    with np.errstate(invalid="ignore"):
        guesses = np.ones_like(start), -np.ones_like(start), 0.0 - start, (low + high) / 2
    for guess in guesses:
        values = np.where(suspects & (low < guess) & (guess < high), guess, start)
        if values.tobytes() in tried:
            continue
        tried.add(values.tobytes())
        with suppress(DeepkacError):
            trial = Scoring(stuck.likelihood, Rule(), values)
            trial.finish()
            if trial.progress.log_likelihood > height:
                best, height = trial.progress.values, trial.progress.log_likelihood
    return best
