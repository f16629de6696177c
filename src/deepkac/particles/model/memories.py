"""The built-in memories. Each has a quicker `follow` and `scan` than the base's."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from deepkac.core.checks import positive_number
from deepkac.core.errors import InputError
from deepkac.particles.model.law import Law
from deepkac.particles.model.memory import Follower, Memory, Past
from deepkac.particles.model.parameters import Parameters
from deepkac.particles.model.state import Function, State, evaluate, fits


class RunningIntegral(Memory):
    """∫₀ᵗ of(s) ds."""

    def follow(self, value: Tensor, h: float, p: Parameters) -> Follower:
        total = torch.zeros_like(value)
        while True:
            previous, value = value, (yield total)
            total = total.add(previous + value, alpha=h / 2)

    def scan(self, past: Past, p: Parameters) -> Tensor:
        areas = (past.values[:-1] + past.values[1:]) * (past.clock.diff(dim=0) / 2)
        return _after_zero(areas.cumsum_(0))


class RunningMean(RunningIntegral):
    """∫₀ᵗ of(s) ds / t, and of(0) at time 0."""

    def follow(self, value: Tensor, h: float, p: Parameters) -> Follower:
        mean, steps = value, 0
        while True:
            previous, value = value, (yield mean)
            steps += 1
            mean = mean.lerp(previous.lerp(value, 0.5), 1 / steps)

    def scan(self, past: Past, p: Parameters) -> Tensor:
        return torch.where(past.clock > 0, super().scan(past, p) / past.clock, past.values)


@dataclass(frozen=True, kw_only=True)
class ExponentialMemory(Memory):
    """∫₀ᵗ r·exp(-r(t - s))·of(s) ds, where r = `rate` is a number, a parameter's name or a function of p."""

    rate: float | str | Callable[[Parameters], Any]

    def reach(self, p: Parameters) -> float:
        return 4 / float(self._rate(p).min())  # all but 2% of the kernel's mass

    def follow(self, value: Tensor, h: float, p: Parameters) -> Follower:
        decay, early, late = (weight.to(value) for weight in self._weights(h, p, value.device))
        total = torch.zeros_like(decay * value)
        while True:
            previous, value = value, (yield total)
            total = (decay * total).addcmul_(early, previous).addcmul_(late, value)

    def scan(self, past: Past, p: Parameters) -> Tensor:
        decay, early, late = self._weights(past.clock.diff(dim=0), p, past.values.device)
        inputs = (early * past.values[:-1]).addcmul_(late, past.values[1:])
        _recur(decay, inputs)
        return _after_zero(inputs)

    def _rate(self, p: Parameters) -> Tensor:
        given = p[self.rate] if isinstance(self.rate, str) else self.rate
        rate = torch.as_tensor(given(p) if callable(given) else given, dtype=torch.float64)
        if not (rate > 0).all():
            raise InputError(f"A memory's rate must be above zero; got {rate}. Declare it with dk.Positive.")
        return rate

    def _weights(self, h: Tensor | float, p: Parameters, device: torch.device) -> tuple[Tensor, ...]:
        """The exact weights of the last total and of the values at the two ends of a step."""
        z = (self._rate(p).to(device) * h).clamp(min=1e-300)
        decay, average = (-z).exp(), -(-z).expm1() / z
        return decay, average - decay, 1 - average


class RunningMax(Memory):
    """The largest value of `of` so far."""

    is_extreme = True
    sign: ClassVar[int] = 1

    def follow(self, value: Tensor, h: float, p: Parameters) -> Follower:
        keep = torch.maximum if self.sign > 0 else torch.minimum
        while True:
            value = keep(value, (yield value))

    def scan(self, past: Past, p: Parameters) -> Tensor:
        values = self.sign * past.values
        if not past.hidden:
            return self.sign * values.cummax(0)[0]
        # A diffusion peaks between observations, by an amount of order √h that no number of units
        # averages away: 0.5826 of a step's deviation for a past peak, and a bridge's mean for the last step.
        rises, steps = values.diff(dim=0), past.clock.diff(dim=0)
        sums = torch.stack([rises.square(), steps.expand_as(rises)], dim=1)
        _recur(sums.new_tensor(0.9).expand(len(sums), *[1] * values.ndim), sums)
        deviation = (steps * sums[:, 0] / sums[:, 1]).nan_to_num_(0).sqrt_()
        bridge = math.sqrt(math.pi / 8) * torch.special.erfcx(
            (2**0.5 * rises.abs() / deviation).nan_to_num_(0)
        )
        before = (values[:-1] + 0.5826 * past.hidden * deviation).cummax(0)[0]
        peaks = before.maximum(values[1:] + past.hidden * bridge * deviation)
        return self.sign * torch.cat([values[:1], peaks])


class RunningMin(RunningMax):
    """The smallest value of `of` so far."""

    sign = -1


@dataclass(frozen=True, kw_only=True)
class Delay(Memory):
    """of(t - lag). Before time 0 it is `history`: a number, a function of time, or else of(0)."""

    lag: float
    history: Callable[[Tensor], Any] | Tensor | float | None = None

    def __post_init__(self) -> None:
        positive_number("A delay's lag", self.lag)

    def reach(self, p: Parameters) -> float:
        return self.lag

    def copies(self, h: float, steps: int) -> int:
        return min(steps, math.ceil(self.lag / h))

    def follow(self, value: Tensor, h: float, p: Parameters) -> Follower:
        whole = math.floor(self.lag / h + 1e-9)
        fraction = self.lag / h - whole
        fraction *= fraction > 1e-9
        first, recent, step = value, deque([value], maxlen=whole + 2), 0
        constant = None if callable(self.history) else self._before(first.new_zeros(()), first)
        while True:
            if step < whole + fraction and constant is not None:
                delayed = constant
            elif step < whole + fraction:
                delayed = self._before(first.new_full((), step * h - self.lag), first)
            else:
                delayed = recent[-1 - whole].lerp(recent[0], fraction) if fraction else recent[-1 - whole]
            recent.append((yield delayed))
            step += 1

    def scan(self, past: Past, p: Parameters) -> Tensor:
        times, values = past.times.flatten().contiguous(), past.values
        wanted = (times - self.lag).clamp(min=times[0])
        left = (torch.searchsorted(times, wanted, right=True) - 1).clamp(max=len(times) - 2)
        fraction = (wanted - times[left]) / (times[left + 1] - times[left])
        delayed = values[left].lerp_(values[left + 1], fraction.view_as(past.times))
        then = past.clock - self.lag
        return torch.where(then < -1e-9 * self.lag, self._before(then.clamp(max=0), values[:1]), delayed)

    def _before(self, t: Tensor, first: Tensor) -> Tensor:
        if self.history is None:
            return first
        value = self.history(t) if callable(self.history) else self.history
        return torch.as_tensor(value, dtype=first.dtype, device=first.device) + torch.zeros_like(first)


@dataclass(frozen=True, kw_only=True)
class StoppedPath(Memory):
    """Any function `summary(past, p)` of the whole path so far, at a cost that grows with its length.

    `past.t`, `past.x` and `past.law` are those of `s` with a first axis of times, which the function
    must reduce, as in `past.x.median(0).values`. `past.x` holds the values of `of`.
    """

    summary: Function

    def copies(self, h: float, steps: int) -> int:
        return 3 * steps  # room to grow, and a copy for the summary

    def follow(self, value: Tensor, h: float, p: Parameters) -> Follower:
        path, count = value[None], 1
        while True:
            steps = torch.arange(count, dtype=torch.float64, device=value.device)
            times = (h * steps).to(value).view(-1, *[1] * value.ndim)
            value = yield self._summarise(times, path[:count], None, p)
            if count == len(path):
                path = torch.cat([path, torch.empty_like(path)])
            path[count] = value
            count += 1

    def scan(self, past: Past, p: Parameters) -> Tensor:
        weights = past.weights if past.values.shape[-2] > 1 else None
        summaries = [
            self._summarise(past.times[:k], past.values[:k], None if weights is None else weights[:k], p)
            for k in range(1, len(past.times) + 1)
        ]
        return torch.stack(summaries)

    def _summarise(self, times: Tensor, path: Tensor, weights: Tensor | None, p: Parameters) -> Tensor:
        value = evaluate(
            "stopped path", self.summary, State(times.clone(), path.clone(), Law(path, weights)), p
        )
        if value.ndim != path.ndim - 1 or not fits(value.shape[:-1], path.shape[1:-1]):
            raise InputError(
                f"A StoppedPath's summary must reduce the first axis of a path of {tuple(path.shape)} and "
                f"keep the others; got {tuple(value.shape)}."
            )
        return value


def _after_zero(values: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(values[:1]), values])


def _recur(decay: Tensor, y: Tensor) -> None:
    """Solve y[k] += decay[k]·y[k - 1] in place, with linear work and a logarithmic number of calls."""
    if len(y) > 1:
        odd, rest = len(y) // 2, (len(y) - 1) // 2
        y[1::2].addcmul_(decay[1::2], y[::2][:odd])
        _recur(decay[1::2] * decay[::2][:odd], y[1::2])
        y[2::2].addcmul_(decay[2::2], y[1::2][:rest])
