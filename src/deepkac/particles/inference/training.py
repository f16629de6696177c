"""The likelihood estimator as a LightningModule, which gives a fit callbacks, checkpoints and ranks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.core.storage.fingerprint import Fingerprint, described
from deepkac.core.training.stepped import SteppedModule
from deepkac.particles.inference.scoring import MOST_STEPS, Progress, Scoring


class LikelihoodEstimator(SteppedModule):
    """One step is one scoring step, over all increments. Each rank sums a share of them."""

    steps = MOST_STEPS + 1  # the step after the last raises the error

    def __init__(self, scoring: Scoring) -> None:
        super().__init__()
        self.scoring = scoring

    @property
    def values(self) -> dict[str, float]:
        """The free parameters as they stand."""
        return dict(zip(self.scoring.likelihood.labels, self.scoring.progress.values.tolist(), strict=True))

    def fingerprint(self, probes: list[Tensor]) -> Fingerprint:
        """The model shows in `start`, and a fit has no weights for a warm start."""
        likelihood = self.scoring.likelihood
        values = likelihood.panel.paths.values.flatten(1)
        by_time, by_unit = (values.nansum(axis, dtype=torch.float64) for axis in (1, 0))
        data = {"times": likelihood.panel.paths.times, "by time": by_time, "by unit": by_unit}
        return Fingerprint(
            described("data", data)
            | {
                "choice of parameters": " ".join(likelihood.labels),
                "estimator": repr(self.scoring.plain_rule),
            }
        )

    def start(self) -> list[float]:
        """The score at the start changes with the data, the model and the estimator alike."""
        scoring, likelihood = self.scoring, self.scoring.likelihood
        sums = likelihood.sums(likelihood.start, scoring.first_probes, scoring.plain_rule)
        bounds = np.nan_to_num([*scoring.low, *scoring.high], posinf=1, neginf=-1)
        return np.nan_to_num(
            [likelihood.count, *likelihood.space.values, *bounds, sums.log_likelihood, *sums.score]
        ).tolist()

    @torch.no_grad()
    def advance(self, step: int, noise: Noise) -> Mapping[str, Tensor]:
        self.scoring.advance()
        return {"step_in_stderrs": torch.tensor(self.scoring.progress.distance).clamp(min=0).sqrt()}

    def is_finished(self) -> bool:
        return self.scoring.finished

    def get_extra_state(self) -> dict[str, Any]:
        return self.scoring.progress.to_plain()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.scoring.restore(Progress.from_plain(state))
