"""What an estimator is: which increments it uses, and what it makes of each."""

import math

import numpy as np
import torch
from torch import Tensor

from deepkac.core.checks import whole_number
from deepkac.core.errors import InputError
from deepkac.data.paths import Paths
from deepkac.particles.inference.density import DensityLikelihood, Increments
from deepkac.particles.inference.likelihood import Likelihood
from deepkac.particles.inference.panel import Panel
from deepkac.particles.inference.transition import Rule
from deepkac.particles.options import check_choices


class Estimator:
    """A built-in estimator by its name, and the base of your own, which writes `log_density`.

    Every estimator gives scores by cluster of times. The search, the standard errors, the intervals, the
    profiles and the comparison of models all follow from those.

    Args:
        name: "corrected", "euler" or "single_path". A subclass needs none, and is called by its class.
        particle: The unit whose increments "single_path" uses; by default the first.
    """

    name: str
    particle: int | None = None

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __init__(self, name: str | None = None, particle: int | None = None) -> None:
        if self.is_built_in:
            check_choices(estimator=str(name))
        self.name, self.particle = name or self.name, particle
        if particle is not None and name != "single_path":
            raise InputError(f"particle= belongs to the single_path estimator, not to {self.name}.")

    def log_density(self, increments: Increments) -> Tensor:
        """The log-density (T, ..., N) of each increment, given all that is known at its start.

        A quasi-likelihood or any other criterion to maximise will do: the standard errors do not assume that
        it is the true density. It must be smooth in the parameters, which are differenced, so any torch
        function may be used.
        """
        raise NotImplementedError

    @property
    def is_built_in(self) -> bool:
        """Whether it is one of those that are chosen by name."""
        return type(self) is Estimator

    @property
    def _is_corrected(self) -> bool:
        return self.is_built_in and self.name == "corrected"

    def check(self) -> None:
        """Raise an `InputError` if a subclass is not whole."""
        if not self.is_built_in and type(self).log_density is Estimator.log_density:
            raise InputError(f"The estimator {self.name} lacks log_density(increments) -> (T, ..., N).")

    def _candidates(self, panel: Panel) -> Tensor:
        observed = panel.observed()
        if self.name != "single_path":
            return observed
        units = observed.shape[-2]
        particle = whole_number("particle", self.particle or 0, least=0, most=units - 1)
        return observed & (torch.arange(units, device=observed.device) == particle)[:, None]

    def _likelihood(self, panel: Panel, free: np.ndarray, usable: Tensor, *, shared: bool) -> Likelihood:
        if self.is_built_in:
            return Likelihood(panel, free, usable, shared=shared)
        return DensityLikelihood(self.name, self.log_density, panel, free, usable, shared=shared)

    def _rule(self, paths: Paths) -> Rule:
        if not self._is_corrected:
            return Rule()
        if paths.scheme is None:
            return Rule(math.inf)
        substeps = max(1, round(float(paths.times.diff().median()) / paths.scheme.step))
        return Rule(substeps, tamed=paths.scheme.name == "tamed")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, particle={self.particle})"
