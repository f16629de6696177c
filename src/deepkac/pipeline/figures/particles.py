"""Figures of particle paths and of a fit."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from scipy.special import ndtri

from deepkac.data.paths import Paths
from deepkac.particles.inference.result import Fit
from deepkac.pipeline.figures.style import figure, literal

_COORDINATES, _PATHS, _PROFILES = 4, 12, 12  # the most that are drawn
_TIMES, _UNITS = 500, 5000
_MANY_INCREMENTS = 10**6


def _thinned(values: torch.Tensor) -> tuple[slice, torch.Tensor]:
    """Evenly spaced times and units of (T, ..., N, d), as (T, N, d), and which times they are."""
    times, units = slice(None, None, math.ceil(len(values) / _TIMES)), values.shape[1:-1].numel()
    return times, values[times].flatten(1, -2)[:, :: math.ceil(units / _UNITS)].cpu().double()


def _axis(paths: Paths) -> tuple[np.ndarray, str]:
    if paths.dates is not None:
        return paths.dates, "date"
    return paths.times.cpu().numpy(), f"time ({paths.time_unit}s)" if paths.time_unit else "time"


def plot_paths(paths: Paths, title: str, folder: Path) -> None:
    """A few paths, and the law over time as bands of quantiles."""
    (kept, values), (times, label), names = _thinned(paths.values), _axis(paths), paths.names[:_COORDINATES]
    with figure(folder / "paths.png", columns=len(names), title=f"{title}: a few paths") as axes:
        for index, (panel, name) in enumerate(zip(axes, names, strict=True)):
            panel.plot(times[kept], values[:, :: math.ceil(values.shape[1] / _PATHS), index], linewidth=0.8)
            panel.set(xlabel=label, ylabel=literal(name))
    with figure(folder / "law.png", columns=len(names), title=f"{title}: the law over time") as axes:
        for index, (panel, name) in enumerate(zip(axes, names, strict=True)):
            for share, alpha in ((0.9, 0.2), (0.5, 0.35)):
                band = values[..., index].nanquantile(values.new_tensor([1 - share, 1 + share]) / 2, dim=1)
                panel.fill_between(
                    times[kept], *band, color="C0", alpha=alpha, lw=0, label=f"{share:.0%} of units"
                )
            panel.plot(times[kept], values[..., index].nanmean(1), color="C0", label="mean")
            panel.set(xlabel=label, ylabel=literal(name))
        axes[0].legend(frameon=False, fontsize="small")


def profile_curve(fit: Fit, name: str) -> tuple[np.ndarray, np.ndarray, int]:
    """A profile's curve, and the stride of the points on it that were computed.

    Each of those is a pass over the data. Many increments make the curve a parabola, which three fix.
    """
    if fit.increments >= _MANY_INCREMENTS and name not in (*fit.weak, *fit.unidentified):
        values, heights = fit.profile(name, points=3)
        if np.isfinite(heights).all():
            between = np.linspace(values[0], values[-1], 41)
            return between, np.polynomial.Polynomial.fit(values, heights, 2)(between), 20
    return *fit.profile(name), 1


def plot_profiles(fit: Fit, truth: Mapping[str, float], path: Path) -> None:
    names = list(fit.parameters)[:_PROFILES]
    columns = min(len(names), 3)
    with figure(path, columns=columns, rows=math.ceil(len(names) / columns), title="Profiles") as axes:
        for panel, name in zip(axes, names, strict=False):
            estimate = fit.parameters[name]
            values, heights, computed = profile_curve(fit, name)
            panel.plot(values, heights, ".-", markevery=computed, color="C7", label="Euler likelihood")
            panel.axvline(estimate.mean, color="C0", label=f"{fit.estimator} estimate")
            if math.isfinite(estimate.stderr):
                panel.axvspan(*estimate.interval, color="C0", alpha=0.15, lw=0, label="95% interval")
            if name in truth:
                panel.axvline(truth[name], color="k", linestyle="--", linewidth=1, label="true value")
            panel.set(xlabel=literal(name), ylabel="log-likelihood less its maximum")
            panel.locator_params(axis="x", nbins=5)
        axes[0].legend(fontsize="small", loc="lower center")
        for panel in axes[len(names) :]:
            panel.set_visible(False)


def plot_residuals(fit: Fit, path: Path) -> None:
    (kept, thinned), (times, label) = _thinned(fit.residuals), _axis(fit.paths)
    z = fit.residuals.flatten(1)
    z = z[:, z.isfinite().any(0)]
    z = z[:, :: math.ceil(z.numel() / 2e6)]
    with figure(path, columns=3, title="Standardised residuals") as (normal, lagged, common):
        ordered = np.sort(z[z.isfinite()].numpy())
        ranks = np.unique(np.geomspace(1, len(ordered) / 2, 200).astype(int)) - 1
        ranks = np.concatenate([ranks, len(ordered) - 1 - ranks])
        normal.plot(ndtri((ranks + 0.5) / len(ordered)), ordered[ranks], ".", markersize=3)
        normal.axline((0, 0), slope=1, color="k", linewidth=0.8)
        normal.set(xlabel="normal quantile", ylabel="residual")
        lags = range(1, min(len(z), 21))
        lagged.bar(lags, [float((z[lag:] * z[:-lag]).nanmean() / z.square().nanmean()) for lag in lags])
        lagged.axhspan(*np.array([-2, 2]) / math.sqrt(len(ordered)), color="k", alpha=0.12, lw=0)
        lagged.set(xlabel="lag in steps", ylabel="autocorrelation")
        lagged.locator_params(axis="x", integer=True)
        common.plot(times[:-1][kept], thinned.nansum(1) / thinned.isfinite().sum(1).sqrt(), ".", markersize=3)
        common.axhspan(-2, 2, color="k", alpha=0.12, lw=0)
        common.set(xlabel=label, ylabel="mean over units, in standard errors")
