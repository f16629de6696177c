"""Whether data that start at time 0 are in truth a stretch of an older process.

If so, an exponential memory does not start from zero, but from something like the unit's first value.
"""

import dataclasses

import numpy as np
from scipy.special import stdtr
from torch import Tensor

from deepkac.particles.inference.likelihood import Likelihood
from deepkac.particles.inference.panel import Panel
from deepkac.particles.inference.residuals import has_common_noise
from deepkac.particles.inference.result import Fit
from deepkac.particles.inference.sandwich import sandwich
from deepkac.particles.inference.scoring import determined_basis
from deepkac.particles.model.memories import ExponentialMemory
from deepkac.particles.model.memory import Past
from deepkac.particles.model.parameters import Parameters

_LEVEL = 0.02  # a false alarm only costs the first increments
_SHARE = "share of the first value in the memories"


class _Primed(ExponentialMemory):
    def scan(self, past: Past, p: Parameters) -> Tensor:
        decay = (-self._rate(p).to(past.clock) * past.clock).exp()
        return super().scan(past, p) + decay * (p[_SHARE] * past.values[:1])


def began_earlier(fit: Fit) -> bool:
    """A score test that the memories start from zero."""
    model, scoring, known = fit.model, fit.scoring, fit.scoring.likelihood
    primed = {
        name: _Primed(of=memory.of, rate=memory.rate)
        for name, memory in model.memory.items()
        if type(memory) is ExponentialMemory
    }
    if not primed:
        return False
    larger = dataclasses.replace(
        model, memory={**model.memory, **primed}, parameters={**model.parameters, _SHARE: 0.0}
    )
    free = larger.space.select([*known.labels, _SHARE])
    likelihood = Likelihood(Panel(larger, fit.paths, known.panel.x.device), free, known.usable)
    sums = likelihood.detailed_sums(likelihood.start, np.append(scoring.progress.probes, 1e-6), scoring.rule)
    if not sums.finite or sums.details is None:
        return False
    is_common = has_common_noise(fit.checks)
    spread = sandwich(sums.details, clustered=is_common)
    basis = determined_basis(sums.information)[0]
    share = basis[-1] @ spread.inverse_slope @ (sums.score @ basis)
    if spread.unidentified[-1] or (is_common and spread.unchecked[-1]) or not spread.covariance[-1, -1] > 0:
        return False
    return bool(2 * stdtr(spread.freedom[-1], -abs(share) / spread.covariance[-1, -1] ** 0.5) < _LEVEL)
