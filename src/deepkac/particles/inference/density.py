"""The likelihood that a user's own log-density of each increment gives."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from deepkac.core.errors import DeepkacError, InputError
from deepkac.particles.inference.likelihood import Likelihood, Totals
from deepkac.particles.inference.panel import Panel, Window
from deepkac.particles.inference.scoring import determined_basis
from deepkac.particles.inference.transition import Rule
from deepkac.particles.model.parameters import Parameters
from deepkac.particles.model.sde import MeanFieldSDE
from deepkac.particles.model.state import Memories, State

_LONGER = 300  # than the probes of a first difference, so that rounding does not swamp a second one


@dataclass(frozen=True)
class Increments:
    """A run of T observed steps of all units, as an estimator sees it.

    Attributes:
        start: The state at each step's start, as a model's functions get it. `start.x` is (T, ..., N, d).
        end: The same at each step's end.
        h: The steps' lengths, which broadcast against `start.x`.
        p: The parameters, as `p.NAME`.
    """

    start: State
    end: State
    h: Tensor
    p: Parameters
    _model: MeanFieldSDE

    def drift(self, s: State) -> Tensor:
        """The model's drift at `start` or `end`, (T, ..., N, d)."""
        return self._model.drift_at(s, self.p).expand_as(s.x)

    def diffusion(self, s: State) -> Tensor:
        """The model's diffusion there, which broadcasts to (T, ..., N, d), or (T, ..., N, d, m) if dense."""
        return self._model.diffusion_at(s, self.p)


class DensityLikelihood(Likelihood):
    """Its information is the scores' outer product, and its slope is minus the Hessian."""

    def __init__(
        self,
        name: str,
        log_density: Callable[[Increments], Tensor],
        panel: Panel,
        free: np.ndarray,
        usable: Tensor,
        *,
        shared: bool,
    ) -> None:
        super().__init__(panel, free, usable, shared=shared)
        self.name, self.log_density = name, log_density
        self.is_large, self.sample = False, self.windows
        terms = surprising = self._terms(self.windows[0], self.start)
        with suppress(InputError):  # a density may refuse points outside its support
            surprising = self._terms(self.windows[0], self.start, stretch=30.0)
        if (surprising > terms).sum() > 0.9 * self.counts[slice(*self.windows[0])].sum():
            raise InputError(
                f"{name}.log_density rises as increments grow. It is maximised, so change its sign."
            )
        if not terms.isfinite().all():
            raise InputError(f"{name}.log_density is not finite at the model's values. Start from others.")

    def sums(self, values: np.ndarray, probes: np.ndarray, rule: Rule, *, part: str = "all") -> Totals:
        """Scaled as a true likelihood's are, since the search measures its steps in standard errors."""
        sums = super().sums(values, probes, rule)
        if not sums.finite:
            return sums
        basis = determined_basis(sums.information)[0]
        curvatures, axes = np.linalg.eigh(basis.T @ sums.slope @ basis)
        if not curvatures.any():
            return sums
        # Away from the maximum the Hessian need not be definite, but a step must still go uphill.
        curvatures, dual = np.abs(curvatures), sums.information @ basis @ axes
        scale = float(np.exp(np.log(curvatures[curvatures > 0]).mean()))
        slope = scale * (dual * curvatures) @ dual.T
        return Totals(sums.log_likelihood, scale * sums.score, scale**2 * sums.information, slope)

    def _add(
        self,
        window: Window,
        points: list[Parameters],
        rule: Rule,
        totals: Tensor,
        lengths: Sequence[int] = (),
        *,
        opening: bool = False,
    ) -> tuple[Tensor, Tensor]:
        values, *moved = (point._vector[self.free] for point in points)
        probes = (np.array(moved) - values).diagonal()
        low, high = self.space.low[self.free], self.space.high[self.free]
        room = np.where(probes > 0, high - values, values - low)
        factors = np.minimum(_LONGER, room / np.abs(probes) / 3)
        base, steps = self._terms(window, values), np.diag(factors * probes)
        scores = torch.stack([self._terms(window, point) - base for point in moved], -1)
        far = [self._terms(window, values + step) - base for step in steps]
        slopes = base.new_empty(len(base), len(values), len(values))
        for i, j in combinations_with_replacement(range(len(values)), 2):
            bend = self._terms(window, values + steps[i] + steps[j]) - base - far[i] - far[j]
            slopes[:, i, j] = slopes[:, j, i] = -bend.sum(1) / (factors[i] * factors[j])
        by_time = torch.cat([scores.sum(1)[..., None], scores.mT @ scores, slopes], -1)
        totals += torch.stack([run.sum(0) for run in by_time.split(list(lengths) or len(by_time))])
        return base.sum(), self._euler_residuals(window, points[0]) if lengths else base

    def _terms(self, window: Window, values: np.ndarray, stretch: float = 1.0) -> Tensor:
        """(T, increments at a time), with zeros for those that are skipped."""
        p, (first, last) = self.parameters(values), window
        start, end = (_copy(self.panel.state((first + k, last - 1 + k), p)) for k in (0, 1))
        end.x = start.x.lerp(end.x, stretch)
        call = f"{self.name}.log_density(increments)"
        try:
            terms = self.log_density(
                Increments(start, end, self.panel.steps(window).clone(), p, self.panel.model)
            )
        except DeepkacError:
            raise
        except Exception as error:
            raise InputError(f"{call} raised {type(error).__name__}: {error}") from error
        if (shape := tuple(getattr(terms, "shape", ()))) != start.x.shape[:-1]:
            raise InputError(
                f"{call} returned shape {shape}; it must return one number for each increment, "
                f"(T, ..., N) = {tuple(start.x.shape[:-1])}. Sum over the coordinates with .sum(-1)."
            )
        return terms.double().where(self.usable[first:last, ..., 0], 0.0).flatten(1)

    def _euler_residuals(self, window: Window, p: Parameters) -> Tensor:
        transition = self.transition
        whitening = transition.whitening(transition.covariance(window, p, Rule())[0], self.mask(window))
        return whitening.vector(transition.residual(window, transition.drift(window, p, Rule())[1]))


def _copy(s: State) -> State:
    """The data must outlive a function that works in place."""
    memory = Memories(s.memory._names, lambda name: s.memory[name].clone())
    return dataclasses.replace(s, t=s.t.clone(), x=s.x.clone(), memory=memory)
