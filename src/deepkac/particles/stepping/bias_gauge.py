"""Cheap signs, from a few particles, that a step is too long for Euler or too short for the dtype.

Euler's step adds h²·Var(b) to the variance. Summed over the steps, and set against the variance that the
noise and the motion bring, that is the relative bias: kh/2 for relaxation at rate k, and ω²hT for an
oscillation without damping. It can overstate the bias, so it only says when to test the step by halving it.
"""

import math

import torch
from torch import Tensor

from deepkac.particles.stepping.euler import Euler

_PARTICLES = 128
_SMALL = 4096  # numbers in a state that is cheaper to hold than to thin
_MOST_STRIDE = 7  # steps from one look to the next; odd, so that a zigzag shows
_BLOCK = 64  # looks that are summed up at once
_LEAST_MOVE = 512  # in units of rounding, so that a step is off by a thousandth at most


def spread_over(values: Tensor, most: int, axes: int = 1) -> Tensor:
    """At most `most` of the particles of all replicates, as one axis before the last `axes`."""
    rows = values.flatten(0, -1 - axes)
    return rows[:: math.ceil(len(rows) / most) | (len(rows) > most)]  # odd, so as to meet alternating kinds


class BiasGauge:
    def __init__(self, system: Euler, steps: int) -> None:
        x = system.s.x
        self._shape, self._h, self._eps = x.shape, system.h, torch.finfo(x.dtype).eps
        self._dense, self._tamed = system.model.dense, system.tamed
        self._is_small = x.numel() <= _SMALL
        self._seen: list[tuple[Tensor, ...]] = []
        self._totals: dict[str, Tensor] = {}
        self._stride, self._calls, self._steps = min(_MOST_STRIDE, steps // 32 | 1), 0, 0
        self._worst = x.new_zeros((), dtype=torch.float64)

    def add(self, x: Tensor, drift: Tensor, diffusion: Tensor) -> None:
        self._calls += 1
        if (self._calls - 1) % self._stride:
            return
        if len(self._seen) == _BLOCK:
            self._sum_up()
        self._last = x, drift
        self._seen.append((self._few(x), self._few(drift), self._few(diffusion, 1 + self._dense)))

    def finish(self) -> tuple[float, bool]:
        """The relative bias that the step may have, and whether rounding spoils it."""
        self._sum_up()
        totals, (x, drift) = self._totals, self._last
        # An unstable particle that was not among the few has by now come to dominate them all.
        among_all = _ratio(*(_variance(value.expand(self._shape)) for value in (drift * self._h, x)))
        bias = torch.stack([self._worst, _bias(totals, self._steps), among_all.max() / 10]).max()
        moves = totals["push²"] + totals["noise²"]
        is_rounded = (moves > 0) & (moves < (_LEAST_MOVE * self._eps) ** 2 * totals["x²"])
        return float(bias.nan_to_num(math.inf)), bool(is_rounded.any())

    def _few(self, value: Tensor, axes: int = 1) -> Tensor:
        """A large value is thinned at once, so as not to hold its memory."""
        if value.ndim <= axes or self._is_small:
            return value
        return spread_over(value.expand(*self._shape[:-1], *value.shape[-axes:]), _PARTICLES, axes).clone()

    def _stacked(self, values: tuple[Tensor, ...], axes: int = 1) -> Tensor:
        """(looks, particles or 1, ...) in float64."""
        stack = torch.stack(torch.broadcast_tensors(*values))
        last = stack.shape[1:][-axes:] or (1,)
        if self._is_small and stack.ndim == len(self._shape) + axes:
            stack = stack.expand(len(stack), *self._shape[:-1], *last)
        by_particle = stack.reshape(len(stack), -1, *last).transpose(0, 1)
        return spread_over(by_particle, _PARTICLES, 1 + axes).transpose(0, 1).double()

    def _sum_up(self) -> None:
        states, drifts, diffusions = zip(*self._seen, strict=True)
        x, push = self._stacked(states), self._stacked(drifts) * self._h
        sigma = self._stacked(diffusions, 1 + self._dense)
        centre, mean_push = x.mean(1), push.mean(1)
        noise, change = (self._squares(value) * self._h for value in (sigma, sigma.diff(dim=0)))
        sums = {
            "x²": centre.square().sum(0),
            "push²": push.square().mean(1).sum(0),
            "mean push": mean_push.sum(0),
            "mean push²": mean_push.square().sum(0),
            "noise²": noise,
        }
        sums = {name: self._stride * value for name, value in sums.items()} | {"change of noise²": change}
        peaks = {
            "variance": (x - centre[:, None]).square_().mean(1).amax(0),
            "high": centre.amax(0),
            "-low": -centre.amin(0),
        }
        steps = self._stride * len(x)
        sums["x²"] += peaks["variance"] * steps
        self._worst = self._worst.maximum(_bias(sums | peaks, steps))
        if self._tamed:  # taming takes about this share off the drift
            self._worst = self._worst.maximum(_ratio(push.square().sum(), push.abs().sum()))
        earlier = self._totals
        if earlier:
            sums = {name: earlier[name] + value for name, value in sums.items()}
            peaks = {name: earlier[name].maximum(value) for name, value in peaks.items()}
        self._totals, self._steps, self._seen = sums | peaks, self._steps + steps, []

    def _squares(self, sigma: Tensor) -> Tensor:
        squares = sigma.square().mean(1).sum(0)
        return squares.sum(-1) if self._dense else squares


def _bias(totals: dict[str, Tensor], steps: int) -> Tensor:
    """The worst of three: in the particles' spread, in their mean, and from noise that changes in a step."""
    noise, mean_push = totals["noise²"], totals["mean push²"]
    motion = (totals["high"] + totals["-low"]).square() / 2
    rounding = 1e-12 * totals["push²"]
    spread = _ratio(totals["push²"] - mean_push - rounding, noise + totals["variance"])
    mean = _ratio(mean_push - totals["mean push"].square() / steps - rounding, noise + motion)
    return spread.maximum(mean).maximum(_ratio(totals["change of noise²"], noise)).max()


def _variance(values: Tensor) -> Tensor:
    rows = values.flatten(0, -2)
    return (rows - rows[0]).square_().mean(0).double()


def _ratio(part: Tensor, whole: Tensor) -> Tensor:
    return part.clamp(min=0) / whole.clamp(min=1e-300)
