"""Evaluates f, μ and σ at many times, to find their jumps and pulses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from deepkac.core.calculus import dot
from deepkac.core.chunks import rows_at_once
from deepkac.core.errors import NumericalError
from deepkac.core.noise import Noise
from deepkac.dynamics.grids import even_times
from deepkac.dynamics.timeline import Timeline
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.search.explore import Typical

_TIMES = 2**16
_MOST_BREAKS = 4096
_NEGLIGIBLE = 3e-5  # of u's scale: a pulse that one parabola misses by less needs no break

type Signal = Callable[[Tensor, Tensor], Tensor]  # of times and the indices of points, in units of 1 / T


def scan_time(equation: Equation, x: Tensor, typical: Typical, noise: Noise) -> Timeline:
    """The timeline of the equation at the first few of the points x (B, d)."""
    times = even_times(equation, 0.0, _TIMES)
    points = torch.arange(max(1, min(7, 300 // equation.dim)), device=x.device)
    jumps, pulses, rounding, activity = (
        [times[:0]],
        [times[:0]],
        0.0,
        torch.zeros_like(times, dtype=torch.float64),
    )
    for signal in _signals(equation, x, typical, noise):
        if not _reads_time(signal, times[: len(points)], points):
            continue
        values = _sampled(signal, times, points, rows_at_once(equation.dim, x.device))
        size = values.abs().mean(1, keepdim=True) + 1
        steps, activity = _jumps(values / size), activity + (values / size).abs().mean(0)
        rows, columns = steps.nonzero().T
        places = _located(signal, times[columns], times[columns + 1], points[rows])
        jumps.append(places)
        rounding += float(steps.abs().sum(1).max()) * torch.finfo(x.dtype).eps / 2
        pulses.append(times[_pulses(values / size - pad(steps.cumsum(1), (1, 0)))])
    return _timeline(torch.cat(jumps), torch.cat(pulses), rounding, times, activity)


def _signals(equation: Equation, x: Tensor, typical: Typical, noise: Noise) -> list[Signal]:
    process, horizon, spread = equation.process, equation.horizon, x.std(0)
    across = noise.normal(7, equation.dim) / (spread + (spread == 0)) / equation.dim**0.5

    def variance(t: Tensor, i: Tensor) -> Tensor:
        return horizon * process.dispersion(t, x[i]).transposed_times(across[i]).square().sum(-1)

    return [
        lambda t, i: typical.driver(equation, horizon / typical.scale)(t, x[i]),
        lambda t, i: horizon * dot(process.mu(t, x[i]), across[i]),
        variance,
    ]


class _Watched(Tensor):
    """Notes in `uses` each operation that is given it."""

    uses: list[Any]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for leaf in torch.utils._pytree.tree_leaves((args, kwargs)):
            if isinstance(leaf, cls):
                leaf.uses.append(func)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})


def _reads_time(signal: Signal, t: Tensor, points: Tensor) -> bool:
    watched = t.as_subclass(_Watched)
    watched.uses = []
    signal(watched, points)
    return bool(watched.uses)


def _sampled(signal: Signal, times: Tensor, points: Tensor, chunk: int) -> Tensor:
    """The signal (points, times), in float64."""
    pairs = zip(
        times.repeat(len(points)).split(chunk), points.repeat_interleave(len(times)).split(chunk), strict=True
    )
    values = torch.cat([signal(t, i) for t, i in pairs]).view(len(points), -1)
    return values.double().nan_to_num(0.0, 0.0, 0.0)


def _jumps(values: Tensor) -> Tensor:
    """The changes (points, times − 1) that are far larger than their neighbours; zero elsewhere."""
    changes = values.diff(dim=1)
    sizes = pad(changes.abs(), (8, 8), mode="reflect")
    # Beside the jump of a window's start may lie that of its end, but not on both sides and further off.
    beside = torch.stack([sizes[:, shift : shift + changes.shape[1]] for shift in (0, 5, 7, 9, 11, 16)])
    usual = beside.sort(0).values[-3] + changes.abs().mean(1, keepdim=True).clamp(max=1e-3)
    return changes * (changes.abs() > 20 * usual + 1e-5)


def _located(signal: Signal, before: Tensor, after: Tensor, points: Tensor) -> Tensor:
    """The first time after each jump, by bisection."""
    if len(before) > 8 * _MOST_BREAKS or not len(before):
        return after
    old, new = signal(before, points), signal(after, points)
    for _ in range(40 if before.dtype == torch.float64 else 24):
        middle = (before + after) / 2
        value = signal(middle, points)
        has_jumped = (value - new).abs() < (value - old).abs()
        before, after = before.where(has_jumped, middle), middle.where(has_jumped, after)
    return after


def _pulses(values: Tensor) -> Tensor:
    """Indices of the times that split each cell on which the continuous signal is far from a parabola."""
    found, length = [], _TIMES // 32
    while length >= 4:
        cells = values.unfold(1, length + 1, length)
        s = torch.linspace(-1, 1, length + 1).to(values)
        parabola = torch.stack([s * (s - 1) / 2, 1 - s * s, s * (s + 1) / 2])
        gaps = (cells - cells[..., :: length // 2] @ parabola).abs()
        is_rough = (gaps.mean(-1) * (length / _TIMES) > _NEGLIGIBLE) & (
            gaps.amax(-1) > 0.1 * (cells.amax(-1) - cells.amin(-1))
        )
        if not len(starts := is_rough.any(0).nonzero()[:, 0] * length):
            break
        found += [starts, starts + length // 2, starts + length]
        length //= 2
    return torch.cat(found) if found else values.new_zeros(0, dtype=torch.long)


def _timeline(jumps: Tensor, pulses: Tensor, rounding: float, times: Tensor, activity: Tensor) -> Timeline:
    horizon = float(times[-1])
    jumps, pulses = (
        found[(found > 1e-7 * horizon) & (found < horizon)].unique() for found in (jumps, pulses)
    )
    breaks = torch.cat([jumps, pulses]).unique()
    if len(breaks) > _MOST_BREAKS:
        raise NumericalError(
            f"f, the drift or the diffusion changes abruptly at over {_MOST_BREAKS:,} times, which is more "
            "than a grid can follow. Average it over time, or shorten the horizon."
        )

    def gaps(inner: Tensor) -> Tensor:
        return torch.cat([times[:1], inner, times[-1:]]).diff() / horizon

    if gaps(jumps).min() > 1 / 64 and gaps(pulses).min() > 1 / 200:
        return Timeline(breaks, None, rounding)
    amounts = activity.new_zeros(len(breaks) + 1).index_add_(
        0, torch.bucketize(times, breaks, right=True), activity
    )
    totals = ((amounts + 1e-9) * (gaps(breaks) <= 1 / 64)).cumsum(0)
    return Timeline(breaks, (totals / totals[-1])[:-1].to(breaks), rounding)
