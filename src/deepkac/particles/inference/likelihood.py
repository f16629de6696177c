"""The Euler likelihood of a panel, and its score with or without the correction for the step.

With z the whitened residual of an increment, and V and V̄ its covariance from the start and from both
ends of the step, the score is Σ (h ∂b)ᵀ V^(-1/2) z + ½ tr[V⁻¹ ∂V V⁻¹ (r rᵀ - V̄)]. Its weights are known
at the start of the step, so any error in them costs precision and never adds bias. That is why forward
differences suffice, and with them a model may use any torch function.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepkac.core.ranks import rank, sum_over_ranks, world_size
from deepkac.particles.inference.panel import Panel, Window, count_by_time
from deepkac.particles.inference.products import products
from deepkac.particles.inference.transition import Rule, Transition
from deepkac.particles.model.parameters import Parameters, traced

MOST_CLUSTERS = 256
_FEWEST_CLUSTERS = 32
_CLUSTER_NUMBERS = 2**22  # each cluster has a matrix over the parameters, so many parameters get fewer
_WINDOW = {"cpu": 2**18}  # numbers in a window; other devices want more
_SAMPLE = 3  # windows in the sample on which a large fit finds its way


@dataclass(frozen=True)
class Details:
    """The score and information of each cluster of times, and residuals (T - 1, ..., N, q) with NaN."""

    scores: np.ndarray
    informations: np.ndarray
    slope: np.ndarray
    residuals: Tensor


@dataclass(frozen=True)
class Totals:
    """Totals over increments, for the free parameters. `slope` is minus the score's derivative."""

    log_likelihood: float
    score: np.ndarray
    information: np.ndarray
    slope: np.ndarray
    details: Details | None = None

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.log_likelihood + self.score + self.information + self.slope).all())


class Likelihood:
    """A model's likelihood over the `usable` increments, as a function of its `free` parameter entries.

    With `shared`, each rank takes a share of the windows and all get the same totals.
    """

    def __init__(self, panel: Panel, free: np.ndarray, usable: Tensor, *, shared: bool = False) -> None:
        self.panel, self.space, self.usable = panel, panel.model.space, usable
        self.free = np.flatnonzero(free)
        self.shared = shared and world_size() > 1
        self.start = self.space.values[self.free]
        self.labels = [self.space.labels[index] for index in self.free]
        self.transition = Transition(panel, self.parameters(self.start), dense=panel.model.dense)
        self._width = self.transition.size if panel.model.dense else 1
        self.counts = count_by_time(usable)
        self.count = int(self.counts.sum())
        # Each parameter holds a few copies of a window, but small windows cost more in calls than in work.
        shares = max(1, min(len(self.free) / 8, 16), len(self.free) / 32)
        numbers = int(_WINDOW.get(panel.x.device.type, 2**23) / (shares * self._width))
        self.windows = [window for window in panel.windows(numbers) if self.counts[slice(*window)].any()]
        picks = np.unique(np.linspace(0, len(self.windows) - 1, _SAMPLE).round().astype(int))
        self.is_large = len(self.windows) > 2 * _SAMPLE
        self.sample = [self.windows[i] for i in picks] if self.is_large else self.windows
        if self.shared and len(self.windows) < world_size():
            self.windows = list(panel.windows(numbers, least=world_size()))

    def parameters(self, values: np.ndarray) -> Parameters:
        vector = self.space.values.copy()
        vector[self.free] = values
        return Parameters(self.space, vector, torch.float64, self.panel.x.device)

    def mask(self, window: Window) -> Tensor | None:
        part = slice(*window)
        return None if self.counts[part].min() == self.usable[0].numel() else self.usable[part]

    def sums(self, values: np.ndarray, probes: np.ndarray, rule: Rule, *, part: str = "all") -> Totals:
        """`probes` are the steps of the forward differences.

        `part` is "all", "sample", or "opening": the sample, with a score whose Newton step corrects a
        scale of the noise at once, however wrong it is.
        """
        size = len(self.free)
        totals = self.panel.x.new_zeros(1 + size, 1 + 2 * size)
        points = self.points(values, probes)
        for window in self._share(self.windows) if part == "all" else self.sample:
            totals[0, 0] += self._add(window, points, rule, totals[None, 1:], opening=part == "opening")[0]
        found = (sum_over_ranks(totals) if self.shared and part == "all" else totals).cpu().numpy()
        return Totals(float(found[0, 0]), *_per_unit(found[1:], probes))

    def detailed_sums(self, values: np.ndarray, probes: np.ndarray, rule: Rule) -> Totals:
        size, x = len(self.free), self.panel.x
        position = (np.cumsum(self.counts > 0) - 1).clip(0)
        count = min(MOST_CLUSTERS, max(_FEWEST_CLUSTERS, _CLUSTER_NUMBERS // size**2), int(position[-1]) + 1)
        cluster = position * count // (position[-1] + 1)
        totals, log_likelihood = x.new_zeros(count, size, 1 + 2 * size), x.new_zeros(())
        shape = (*self.usable.shape[:-1], self.transition.size)
        residuals = torch.from_numpy(np.zeros(shape, np.float32)).to(x.device)
        points = self.points(values, probes)
        for window in self._share(self.windows):
            part = slice(*window)
            first = cluster[window[0]]
            lengths = np.bincount(cluster[part] - first).tolist()
            total, residuals[part] = self._add(window, points, rule, totals[first:][: len(lengths)], lengths)
            log_likelihood += total
        if self.shared:
            totals, residuals, log_likelihood = map(sum_over_ranks, (totals, residuals, log_likelihood))
        if self.count < self.usable.numel():
            residuals.masked_fill_(~self.usable, math.nan)
        scores, informations, slopes = _per_unit(totals.cpu().numpy(), probes)
        details = Details(scores, informations, slopes.sum(0), residuals.cpu())
        return Totals(float(log_likelihood), scores.sum(0), informations.sum(0), details.slope, details)

    def _share(self, windows: list[Window]) -> list[Window]:
        return windows[rank() :: world_size()] if self.shared else windows

    def points(self, values: np.ndarray, probes: np.ndarray) -> list[Parameters]:
        return [self.parameters(point) for point in (values, *(values + np.diag(probes)))]

    def nearby(
        self, points: list[Parameters], compute: Callable[[Parameters], Any]
    ) -> tuple[Any, dict[int, Any]]:
        """A result at the first point, and at the neighbour for each free entry that it depends on."""
        base, names = traced(points[0], lambda: compute(points[0]))
        read = np.flatnonzero(self.space.select(names)[self.free]).tolist()
        return base, {index: compute(points[1 + index]) for index in read}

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
        """Add [score, information, slope] to `totals`, for each run of times with these `lengths`.

        Returns the window's log-likelihood and whitened residuals.
        """
        transition, h, size = self.transition, self.panel.steps(window), len(self.free)
        rates = transition.relaxation(window, points[0], rule)[0] if rule.holds_relaxation else None
        (start, mean), drifts = self.nearby(points, lambda p: transition.drift(window, p, rule, rates=rates))
        (early, full), covariances = self.nearby(points, lambda p: transition.covariance(window, p, rule))
        whitening = transition.whitening(early, self.mask(window))
        z = whitening.vector(transition.residual(window, mean))
        weights = falls = {i: whitening.vector(moved - mean, h) for i, (_, moved) in drifts.items()}

        def add(rows: dict[int, Tensor], errors: Tensor, slopes: dict[int, Tensor], factor: float) -> None:
            columns = [errors, *rows.values(), *slopes.values()]
            sums = products(list(rows.values()), columns, errors.shape, lengths)
            places = np.array([0, *(1 + i for i in rows), *(1 + size + i for i in slopes)])
            index = torch.as_tensor((np.array(list(rows))[:, None] * (1 + 2 * size) + places).ravel())
            totals.flatten(1).index_add_(1, index.to(totals.device), sums.flatten(1), alpha=factor)

        if drifts:
            if rule.late:
                weights = {i: whitening.vector(moved - start, h) for i, (moved, _) in drifts.items()}
            add(weights, z, falls, 1.0)
        if covariances:
            slopes = weights = {i: whitening.matrix(moved - early) for i, (moved, _) in covariances.items()}
            if rule.late:
                slopes, twice = (
                    {i: whitening.matrix(moved - full) for i, (_, moved) in covariances.items()},
                    2 * z,
                )
                for i, fall in falls.items():
                    cross = whitening.outer(twice, fall)
                    slopes[i] = cross + slopes[i] if i in slopes else cross
            if opening:
                level = (
                    z.square().flatten(0, -2).sum(0).div(self.counts[slice(*window)].sum()).clamp(min=1e-30)
                )
                rescaled = z * level.rsqrt()
                errors = whitening.outer(rescaled, rescaled) + whitening.embed(level.log())
            else:
                errors = whitening.outer(z, z)
            expected = transition.expected_square(window, points[0], rule, full)
            add(weights, errors.sub_(whitening.matrix(expected)), slopes, 0.5)
        log_scales = whitening.log_scales()
        constant = math.log(2 * math.pi) * self.counts[slice(*window)].sum() * transition.size
        total = z.flatten() @ z.flatten() + log_scales.sum() * (z.numel() / log_scales.numel()) + constant
        return -total / 2, z


def _per_unit(totals: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split [score, information, slope], and turn differences into derivatives."""
    scaled = totals / np.outer(probes, [1, *probes, *probes])
    return scaled[..., 0], scaled[..., 1 : 1 + len(probes)], scaled[..., 1 + len(probes) :]
