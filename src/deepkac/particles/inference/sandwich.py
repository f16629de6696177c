"""Standard errors that stay right when the noise is common to all particles.

Scores are summed within clusters of time. With few clusters, or with the information held by a few of
them, the plain sandwich is too small and its quantile is not normal. So each cluster's score is scaled up
by its leverage, and each parameter has degrees of freedom of its own (the CR2 form of Bell and McCaffrey).
"""

from dataclasses import dataclass

import numpy as np

from deepkac.particles.inference.likelihood import Details
from deepkac.particles.inference.scoring import determined_basis


@dataclass(frozen=True)
class Sandwich:
    """`scores` (C, r) and `inverse_slope` (r, r) are in coordinates where the information is the identity.

    `unchecked` marks parameters that lean on a single cluster, whose noise must be taken as independent.
    """

    covariance: np.ndarray
    freedom: np.ndarray
    unidentified: np.ndarray
    unchecked: np.ndarray
    inverse_information: np.ndarray
    scores: np.ndarray
    inverse_slope: np.ndarray


def sandwich(details: Details, *, clustered: bool) -> Sandwich:
    basis, unidentified = determined_basis(details.informations.sum(0))
    inverse_slope = np.linalg.pinv(basis.T @ details.slope @ basis)
    influence = basis @ inverse_slope
    scores, leverage = details.scores @ basis, basis.T @ details.informations @ basis
    if not clustered:
        scores, leverage = scores.sum(0, keepdims=True), leverage.sum(0, keepdims=True)
    shares, vectors = np.linalg.eigh(leverage)
    alone = shares > 1 - 1e-4  # a cluster that alone determines a direction has no residual there
    boost = np.where(alone, 0, (1 - np.minimum(shares, 1 - 1e-4)) ** -0.5)
    adjustment = (vectors * boost[:, None]) @ vectors.mT
    assumed = ((vectors * alone[:, None]) @ vectors.mT).sum(0)
    del vectors
    scores = (adjustment @ scores[..., None])[..., 0]

    weights = influence @ adjustment  # (C, P, r)
    spread = weights @ leverage
    own, mutual = (weights * spread).sum(-1), np.square(spread).sum(-1)
    del weights, adjustment, leverage  # with hundreds of parameters, each takes tens of megabytes
    # A matrix's two Gram matrices have the same norm, so take the smaller.
    wide = spread.transpose(1, 0, 2) if len(spread) < spread.shape[-1] else spread.transpose(1, 2, 0)
    cross = np.square(wide @ wide.mT).sum((1, 2))
    taken, checked = (influence @ assumed * influence).sum(1), (own - mutual).sum(0)
    dispersion = (own * (own - 2 * mutual)).sum(0) + cross
    freedom = np.divide(
        (checked + taken) ** 2, dispersion, out=np.full_like(taken, np.inf), where=dispersion > 0
    )
    return Sandwich(
        covariance=influence @ (scores.T @ scores + assumed) @ influence.T,
        freedom=freedom.clip(min=1),
        unidentified=unidentified,
        unchecked=taken > 0.1 * (checked + taken),
        inverse_information=basis @ basis.T,
        scores=scores,
        inverse_slope=inverse_slope,
    )
