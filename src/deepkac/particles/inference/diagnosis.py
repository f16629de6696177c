"""Questions about a model on its data, other than the score: where it fails, and what moves it."""

import math

import numpy as np
import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.data.paths import first_true
from deepkac.particles.inference.likelihood import Likelihood
from deepkac.particles.inference.panel import Window
from deepkac.particles.inference.products import products
from deepkac.particles.inference.transition import Rule
from deepkac.particles.model.law import Law
from deepkac.particles.model.parameters import Parameters


def explain_failure(likelihood: Likelihood, values: np.ndarray) -> None:
    """Say where the model gives no likelihood at `values`."""
    panel = likelihood.panel
    p, transition, rule = likelihood.parameters(values), likelihood.transition, Rule(substeps=2)
    for window in likelihood.windows:
        (start, mean), (early, full) = (
            transition.drift(window, p, rule),
            transition.covariance(window, p, rule),
        )
        problems = [
            ("drift is not finite", start, 0),
            (
                "diffusion is zero, singular or not finite",
                transition.whitening(early, likelihood.mask(window)).log_scales(),
                0,
            ),
            ("drift is not finite", mean, 1),
            ("diffusion is not finite", full, 1),
        ]
        for problem, numbers, end in problems:
            found = ~numbers.isfinite().all(-1).expand(window[1] - window[0], *likelihood.usable.shape[1:-1])
            if found.any():
                time, *unit = first_true(found)
                index = (window[0] + time + end, *unit)
                raise InputError(
                    f"The {problem} at {panel.paths.place(index)}, where the state is "
                    f"{panel.x[index].tolist()}. If that is outside the model's domain, correct or "
                    "remove it; otherwise change the starting parameters."
                )


def scale_entries(likelihood: Likelihood) -> np.ndarray:
    """Which free entries only rescale variances. Such an entry is best moved by ratios."""

    def variances(values: np.ndarray) -> Tensor:
        covariance = likelihood.transition.covariance(
            likelihood.sample[0], likelihood.parameters(values), Rule()
        )[0]
        return likelihood.transition.whitening.diagonal(covariance)

    base, found = variances(likelihood.start), np.zeros(len(likelihood.free), dtype=bool)
    for index in np.flatnonzero(
        (likelihood.start > 0) & (likelihood.space.high[likelihood.free] == math.inf)
    ):
        ratio = variances(likelihood.start * (1 + (np.arange(len(found)) == index))) / base
        low, high = (float(bound) for bound in ratio.nan_to_num(1).aminmax())
        found[index] = high > 1.5 and low > 0.99 and bool((ratio - ratio.round()).abs().nansum() < 1e-6)
    return found & (likelihood.space.low[likelihood.free] <= 0)


def variance_floor(likelihood: Likelihood, values: np.ndarray) -> Tensor | None:
    """What to add to the variances in the score's weights, if some grow tenfold within a step.

    Near a boundary where the noise vanishes, a step's start says little of its variance, and a few
    increments would get all the weight. Any weights that are known at the start leave the score unbiased.
    """
    transition, p = likelihood.transition, likelihood.parameters(values)
    steep, count, squares = 0, 0, []
    for window in likelihood.sample:
        early, full = map(transition.whitening.diagonal, transition.covariance(window, p, Rule(math.inf)))
        if early is full or early.shape[-2] < likelihood.usable.shape[-2]:  # the same for all units
            return None
        usable = likelihood.usable[slice(*window)]
        steep += int(((2 * full > 11 * early) & usable).sum())
        count += int(usable.sum())
        squares.append(
            (transition.residual(window, early.new_zeros(())).square() * usable).flatten(0, -2).sum(0)
        )
    return torch.stack(squares).sum(0) / (4 * count) if steep > 1e-3 * count else None


def law_noise(likelihood: Likelihood, values: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """The part of the drift's information, as a share of each increment's, that is noise in the law.

    A statistic of half the units differs from that of all by as much as the latter's sampling error.
    """
    points, panel = likelihood.points(values, probes), likelihood.panel
    noise, count = panel.x.new_zeros(1, len(likelihood.free), len(likelihood.free)), 0
    for window in likelihood.sample:
        s = panel.state(window, points[0])
        half = (torch.arange(s.x.shape[-2], device=s.x.device) % 2 + 1e-9)[:, None]
        half = half if panel.weights is None else half * panel.weights[window[0] : window[1] + 1]
        law = Law(s.x, (half / half.sum(-2, keepdim=True)).expand(*s.x.shape[:-1], 1), remember=True)

        def change(p: Parameters, window: Window = window, law: Law = law) -> Tensor:
            return (
                likelihood.transition.drift(window, p, Rule(), law)[0]
                - likelihood.transition.drift(window, p, Rule())[0]
            )

        base, moved = likelihood.nearby(points, change)
        count += likelihood.counts[slice(*window)].sum()
        if moved and any(value.any() for value in moved.values()):
            covariance = likelihood.transition.covariance(window, points[0], Rule())[0]
            whitening = likelihood.transition.whitening(covariance, likelihood.mask(window))
            rows = [whitening.vector((value - base) * panel.steps(window)) for value in moved.values()]
            index = torch.tensor(list(moved), device="cpu")
            shape = (window[1] - window[0], *s.x.shape[1:-1], likelihood.transition.size)
            noise[:, index[:, None], index] += products(rows, rows, shape)
    return noise[0].cpu().numpy() / np.outer(probes, probes) * likelihood.count / count
