"""Whether data that start at time 0 are in truth a stretch of an older process."""

import numpy as np
from scipy.special import chdtrc

from deepkac.particles.likelihood import Details
from deepkac.particles.scoring import determined_basis

_LEVEL = 0.005


def start_disagrees(details: Details, is_early: np.ndarray) -> bool:
    """A score test that the times that are early, (T - 1,), have the same parameters as the others."""
    early = np.isin(np.arange(len(details.scores)), details.clusters[is_early])
    if early.all() or not early.any():
        return False
    basis = determined_basis(details.informations.sum(0))[0]
    shares, vectors = np.linalg.eigh(basis.T @ details.informations[early].sum(0) @ basis)
    shared = (shares > 1e-4) & (shares < 1 - 1e-4)
    scores, shares = details.scores @ basis @ vectors[:, shared], shares[shared]
    late = scores[~early]
    scatter = np.square(np.diff(late, axis=0)).sum(0) / 2 / (1 - shares)  # above 1 with common noise
    statistic = np.square(scores[early].sum(0)) / (shares * (1 - shares) * scatter.clip(min=1))
    return bool(chdtrc(len(statistic), statistic.sum()) < _LEVEL)
