"""The one loop that moves a process through time. It is differentiable in the start and in the noise."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.dynamics.forward import ForwardSDE
from deepkac.dynamics.grids import Grid, increments, subdivided


class Step(NamedTuple):
    """A step from t to t + h, driven by the Brownian increment dw."""

    t: Tensor
    h: Tensor
    dw: Tensor

    def tilted(self, tilt: Tensor | None) -> Step:
        """With the drift `tilt` (B, m) added to the noise, and so σ·tilt to the state."""
        return self if tilt is None else self._replace(dw=torch.addcmul(self.dw, tilt, self.h[:, None]))


class Stepper[Length](Protocol):
    """A process, or a system of particles."""

    def step(self, t: Tensor, x: Tensor, h: Length, noise: Tensor, /) -> Tensor: ...


def rollout[Length](
    stepper: Stepper[Length], x: Tensor, steps: Iterable[tuple[Tensor, Length, Tensor]]
) -> Iterator[Tensor]:
    """The start, and then the state after each step. Steps are asked for one at a time."""
    yield x
    for t, h, dw in steps:
        yield (x := stepper.step(t, x, h, dw))


def endpoint(stepper: Stepper[Tensor], x: Tensor, steps: Iterable[Step]) -> Tensor:
    return deque(rollout(stepper, x, steps), maxlen=1)[0]


def steps_over(times: Tensor, dw: Iterable[Tensor]) -> Iterator[Step]:
    """For `times` (N + 1, B), and N increments (B, m)."""
    return map(Step, times, times.diff(dim=0), dw, strict=False)


def simulate(sde: ForwardSDE, start: Tensor, times: Tensor, dw: Tensor) -> Tensor:
    """States (N + 1, B, d) from `start` (B, d), at `times` (N + 1,) or (N + 1, B), driven by dw (N, B, m)."""
    times = times.reshape(len(times), -1).expand(-1, len(start))
    return torch.stack(list(rollout(sde.process, start, steps_over(times, dw))))


def paths_on(
    sde: ForwardSDE, start: Tensor, dates: Tensor, substeps: int, noise: Noise
) -> tuple[Tensor, Tensor]:
    """x (N + 1, B, d) from `start` (B, d) at `dates[0]`, and the Brownian increments dw (N, B, m)."""
    times = subdivided(dates, substeps)
    dw = increments(sde, times, len(start), noise)
    x = simulate(sde, start, times, dw)[::substeps]
    return x, dw if substeps == 1 else dw.unflatten(0, (-1, substeps)).sum(1)


def advance(
    sde: ForwardSDE,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    steps: int,
    noise: Noise,
    tilt: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """X at `end` (B,), given x (B, d) at `begin` (B,). `tilt(t)` (B, m) is a drift for the noise."""

    def drawn(t: Tensor, h: Tensor) -> Step:
        step = Step(t, h, noise.normal(len(x), sde.noise_dim) * h.sqrt()[:, None])
        return step if tilt is None else step.tilted(tilt(t + h / 2))

    times = sde.timeline.with_brief(subdivided(torch.stack([begin, end]), steps))
    return endpoint(sde.process, x, map(drawn, times, times.diff(dim=0), strict=False))


def sample_at(
    sde: ForwardSDE, t: Tensor, steps: int, noise: Noise, tilt: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """X (B, d) at the times t (B,), each on a path of its own from the start."""
    return advance(sde, sde.starts(len(t), noise), 0 * t, t, steps, noise, tilt)


def cross(sde: ForwardSDE, grid: Grid, node: int, x: Tensor, tilt: Tensor | None = None) -> Tensor:
    """X at the grid's next node, with the extra drift σ·tilt."""
    times, indices = grid.times, range(node * grid.stride, (node + 1) * grid.stride)
    steps = (Step(times[i], times[i + 1] - times[i], grid.dw[i]).tilted(tilt) for i in indices)
    return endpoint(sde.process, x, steps)
