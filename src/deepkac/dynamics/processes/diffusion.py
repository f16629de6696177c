"""A process given by the user's own drift and diffusion."""

from contextlib import suppress

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.dynamics.dispersion import Dispersion
from deepkac.dynamics.processes.base import Coefficient, Process
from deepkac.dynamics.processes.square_root import least_mean, quadratic_exponential

_NEARER = 1e-4


class Diffusion(Process):
    """dX = drift(t, X) dt + diffusion(t, X) dW, by Euler's step.

    `drift` returns (B, d). `diffusion` returns (B, d) for diagonal noise, or (B, d, m) for dense noise. A
    coordinate whose noise fades like a root at zero, as a variance's does, gets a step that stays above zero.
    """

    def __init__(self, drift: Coefficient, diffusion: Coefficient) -> None:
        if not (callable(drift) and callable(diffusion)):
            raise InputError(
                "Diffusion takes two functions of (t, x). For constant coefficients use Brownian."
            )
        self.drift, self.diffusion = drift, diffusion

    def fit_to(self, x0: Tensor) -> None:
        self._has_root = torch.zeros_like(x0, dtype=torch.bool)
        # The search goes where the process may never, so a function is free to fail there.
        with suppress(Exception), torch.no_grad():
            self._find_roots(x0)
        self._roots = int(self._has_root.sum())

    def _find_roots(self, x0: Tensor) -> None:
        """Mark the coordinates whose volatility goes like a power from 0.4 to 0.9 of themselves."""
        point = x0.where(x0 != 0, 1.0)[None]

        def sizes(x: Tensor) -> Tensor:
            return self.dispersion(x.new_zeros(len(x)), x).sizes().expand_as(x)

        def is_root(ratio: Tensor) -> Tensor:
            return (ratio < _NEARER**0.4) & (ratio > _NEARER**0.9) & (x0 >= 0)

        usual = sizes(point)[0]
        found = is_root(sizes(point.where(x0 < 0, _NEARER * point))[0] / usual)
        for index in found.nonzero()[:, 0].tolist():  # its own coordinate must be the cause
            nearer = point.clone()
            nearer[0, index] *= _NEARER
            found[index] = is_root(sizes(nearer)[0] / usual)[index]
        self._has_root, self._silence = found, usual * _NEARER**0.5

    def check(self, t: Tensor, x: Tensor) -> None:
        self._check_drift("drift", self.drift, t, x)
        self._check_noise("diffusion", self.diffusion, t, x)
        super().check(t, x)

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        return self.drift(t, x).to(x.dtype)

    def sigma(self, t: Tensor, x: Tensor) -> Tensor:
        return self.diffusion(t, x)

    def step(self, t: Tensor, x: Tensor, h: Tensor, dw: Tensor) -> Tensor:
        """Euler's step. At a root it would overshoot zero, and its bias would fade far more slowly than h.

        There the increment keeps its mean and variance, but takes a shape that cannot cross zero.
        """
        if not self._roots:
            return super().step(t, x, h, dw)
        h, floor = h[:, None], least_mean(x)
        mean = torch.addcmul(x, self.mu(t, x), h)
        with torch.no_grad():
            is_held = self.dispersion(t, x.masked_fill(self._has_root, 0)).sizes() <= self._silence
            is_held = is_held & self._has_root & (mean > 0) & (x >= 0)
        sigma = self.dispersion(t, torch.lerp(x, mean, 0.5).where(is_held, x))
        shock, size = sigma.times(dw), sigma.sizes()
        is_held = is_held & (size > floor)
        level, size = mean.clamp(min=floor).where(is_held, 1.0), size.where(is_held, 1.0)
        held = quadratic_exponential(level, size.square() / level, x.new_ones(()), h, shock / size)
        ends = (level + held).clamp(min=floor)
        # A root can change many times over in a step, so the other coordinates see it half way.
        halfway = torch.lerp(x, ends, 0.5).where(is_held, x)
        if sigma.matrix is None:
            shock = self.dispersion(t, halfway).times(dw)
        else:
            rows = (sigma.matrix * (is_held / size)[..., None]).detach()
            shared, rest = _split_noise(rows, dw, (held - shock) / size)
            shock = sigma.times(shared) + self.dispersion(t, halfway).times(rest)
        return ends.where(is_held, torch.addcmul(x, self.mu(t, halfway), h) + shock)


def _split_noise(rows: Tensor, dw: Tensor, changes: Tensor) -> tuple[Tensor, Tensor]:
    """dw with `changes` (B, d) along the unit or zero `rows` (B, d, m), as a sum of two parts (B, m).

    The second is independent of the noise along the rows. It is zero where they overlap, since projecting
    on each in turn is then not exact.
    """
    along = Dispersion(torch.ones_like(changes), rows)
    rest = dw - along.transposed_times(along.times(dw))
    rest = rest * (along.times(rest).norm(dim=-1) <= 1e-4 * dw.norm(dim=-1))[:, None]
    overlap = rows.square().sum(-2).clamp(min=1)
    return dw - rest + along.transposed_times(changes) / overlap, rest
