"""The check that a model does not jump as a parameter changes, as it does at a threshold.

The score cannot see such a parameter, and the others would be estimated as if its start were the truth.
"""

import numpy as np
import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.particles.inference.likelihood import Likelihood
from deepkac.particles.inference.transition import Rule

_BISECTIONS = 20


def refuse_jumps(likelihood: Likelihood, values: np.ndarray, probes: np.ndarray, unseen: np.ndarray) -> None:
    """All entries are moved a little at once, and each of the `unseen` far on its own."""
    space, free = likelihood.space, likelihood.free

    def jumps(move: np.ndarray) -> bool:
        end = values + move.clip((space.low[free] - values) / 2, (space.high[free] - values) / 2)
        return _has_jump(likelihood, values, end)

    near, far = 1e3 * probes, np.maximum(np.abs(values), 1e6 * np.abs(probes)) / 2
    suspects = np.flatnonzero(unseen | jumps(near))
    for index, axis in zip(suspects, np.eye(len(values))[suspects], strict=True):
        if any(jumps(axis * move) for move in (near, far, -far)):
            name = likelihood.labels[index]
            raise InputError(
                f"The model jumps as {name} changes, as at a threshold, so the score cannot estimate it. "
                "Smooth the jump, as with torch.sigmoid((x - threshold) / width), or compare the "
                f"log-likelihoods of fits with fixed={{{name!r}: value}}."
            )


def _has_jump(likelihood: Likelihood, first: np.ndarray, last: np.ndarray) -> bool:
    """The largest change of a continuous function shrinks with the interval; a jump stays whole."""
    window, transition = likelihood.sample[0], likelihood.transition

    def coefficients(values: np.ndarray) -> tuple[Tensor, Tensor]:
        p = likelihood.parameters(values)
        return transition.drift(window, p, Rule())[0], transition.covariance(window, p, Rule())[0]

    def change(one: tuple[Tensor, Tensor], other: tuple[Tensor, Tensor]) -> float:
        drift, covariance = ((a - b).abs_() for a, b in zip(one, other, strict=True))
        return float(torch.maximum(drift.max() * step / variance.sqrt(), covariance.max() / variance))

    before, after = coefficients(first), coefficients(last)
    step, variance = likelihood.panel.steps(window).mean(), before[1].abs().mean()
    whole = change(before, after)
    for _ in range(_BISECTIONS):
        middle = (first + last) / 2
        between = coefficients(middle)
        early, late = change(before, between), change(between, after)
        if early > late:
            last, after = middle, between
        else:
            first, before = middle, between
        if not max(0.55 * whole, 1e-3) < max(early, late) < np.inf:
            return False
    return True
