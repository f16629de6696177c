"""Heston's model of assets whose variances are Cox–Ingersoll–Ross processes."""

from typing import Any

import torch
from torch import Tensor

from deepkac.core.contract import as_numbers, per_coordinate
from deepkac.core.errors import InputError
from deepkac.dynamics.dispersion import Dispersion
from deepkac.dynamics.processes.base import Process
from deepkac.dynamics.processes.cir import CIR, mean_decay
from deepkac.dynamics.processes.coefficients import cholesky_factor
from deepkac.dynamics.processes.square_root import capped_root


class Heston(Process):
    """dS = drift·S dt + √V·S dB and dV = rate·(level − V) dt + volatility·√V dB', for any parameters.

    The state of n assets is x = (S₁, …, Sₙ, V₁, …, Vₙ). `correlation` is that of each asset's B with its own
    B'. The arguments are numbers, or have one value an asset. `asset_correlation`, that of the B's, is an
    (n, n) matrix or one number for all pairs. With L its lower Cholesky factor and W = (W¹, W²),
    B = L W¹ and B' = correlation·B + √(1 − correlation²)·W².
    """

    def __init__(
        self,
        *,
        rate: Any,
        level: Any,
        volatility: Any,
        correlation: Any = 0.0,
        drift: Any = 0.0,
        asset_correlation: Any = 0.0,
    ) -> None:
        self.variance = CIR(rate, level, volatility)
        self.drift = as_numbers("drift", drift, torch.float64)
        self.correlation = as_numbers("correlation", correlation, torch.float64)
        self.asset_correlation = as_numbers("asset_correlation", asset_correlation, torch.float64)
        if self.correlation.ndim > 1 or (self.correlation.abs() > 1).any():
            raise InputError(
                "correlation is that of an asset with its own variance: one number from −1 to 1, or one for "
                "each asset. Give that between assets as `asset_correlation`."
            )

    def fit_to(self, x0: Tensor) -> None:
        assets = len(x0) // 2
        if len(x0) % 2 or (x0[:assets] <= 0).any() or (x0 < 0).any():
            raise InputError(
                "Heston needs starting points (S₁, …, Sₙ, V₁, …, Vₙ): positive prices, then as many "
                "variances that are not negative, as in x0 = [100, 0.04]."
            )
        prices, variances = x0.chunk(2)
        self.variance = self.variance.started_at(variances)
        self.drift = per_coordinate("drift", self.drift, prices)
        self.correlation = per_coordinate("correlation", self.correlation, prices)
        between = cholesky_factor("asset_correlation", self.asset_correlation, assets).to(x0)
        self.factor = torch.block_diag(between, (1 - self.correlation.square()).sqrt().diag())
        self.factor[assets:, :assets] = self.correlation[:, None] * between
        self.inverse = torch.linalg.pinv(self.factor)

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        prices, variances = x.chunk(2, -1)
        return torch.cat([self.drift * prices, self.variance.mu(t, variances)], -1)

    def sigma(self, t: Tensor, x: Tensor) -> Dispersion:
        prices, variances = x.chunk(2, -1)
        root = self.variance.root(variances)
        return Dispersion(
            torch.cat([prices * root, self.variance.volatility * root], -1), self.factor, self.inverse
        )

    def step(self, t: Tensor, x: Tensor, h: Tensor, dw: Tensor) -> Tensor:
        """Andersen's: ∫√V dB' is read off the variance's own move, which keeps the skew at long steps."""
        variance, h = self.variance, h[:, None]
        (prices, variances), (price_noise, variance_noise) = x.chunk(2, -1), (dw @ self.factor.T).chunk(2, -1)
        mean, shock = variance.transition(variances, h, variance_noise)
        surprise, decay = variance.volatility * shock, variance.rate * h
        kept, ends = mean_decay(decay), 1 + (-decay).exp()
        # V's average over the step, by its regression on the end.
        average = self.confine(variance.level * (1 - kept) + (variances + surprise / ends) * kept)
        apart = price_noise - self.correlation * variance_noise
        # The root's slope is capped at what a step's noise resolves, or its tail would swamp the labels.
        root = capped_root(average, variance.resolution + variance.volatility.square() * h / 4)
        growth = (self.drift - average / 2) * h + self.correlation * shock * (2 / ends) + root * apart
        return self.confine(torch.cat([prices * growth.exp(), mean + surprise], -1))

    def confine(self, x: Tensor) -> Tensor:
        return self.variance.confine(x)
