"""Checks that a step which a user wrote samples the process with its own μ and σ.

The residual knows only μ and σ, so whatever else the step does would be left out of the value in silence.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from deepkac.core.contract import explained
from deepkac.core.errors import InputError
from deepkac.dynamics.forward import ForwardSDE
from deepkac.dynamics.processes import Process
from deepkac.dynamics.rollout import Step, endpoint

_SHORTENING, _PARTS = 64, 16
_NEGLIGIBLE = 2e-3  # of a coordinate's spread, over the horizon
_FAULTS = ("makes jumps", "has other noise than its sigma", "has another drift than its mu")
_REMEDY = "deepkac solves equations of diffusions, without jumps: the step must follow mu and sigma alone."


def check_determinism(sde: ForwardSDE) -> None:
    """Draws by torch are seen however rarely they matter. Others show when a long step is taken twice."""
    process, noise = sde.process, sde.noise(0, "step")
    x = sde.starts(_row_count(sde), noise)
    h = x.new_full((len(x),), sde.horizon)
    dw = noise.normal(len(x), sde.noise_dim) * sde.horizon**0.5
    error = InputError(f"{type(process).__name__}.step draws noise of its own, besides dw. {_REMEDY}")
    try:
        with _RefusingDraws(error):
            first = process.step(0 * h, x.clone(), h, dw)
    except InputError:
        raise
    except Exception as cause:
        wanted = (
            f"gets t and h (B,), x (B, d) and dw (B, m), in {x.dtype} on {x.device}. Use h[:, None] beside "
            "x, and convert the tensors that it holds in `fit_to`."
        )
        raise explained(f"{type(process).__name__}.step(t, x, h, dw)", wanted, cause) from cause
    if first.shape != x.shape:
        raise InputError(
            f"{type(process).__name__}.step returned shape {tuple(first.shape)}; it must return that of x, "
            f"{tuple(x.shape)}."
        )
    if not torch.equal(first.nan_to_num(), process.step(0 * h, x.clone(), h, dw).nan_to_num()):
        raise error
    if process.exact:
        _check_exactness(sde, x)


def _check_exactness(sde: ForwardSDE, start: Tensor) -> None:
    """One step over the horizon must have the law of many, as bounded statistics of each coordinate show."""
    noise, h = sde.noise(0, "exact"), start.new_full((len(start),), sde.horizon / _PARTS)
    dw = noise.normal(_PARTS, len(start), sde.noise_dim) * h[0].sqrt()
    fine = endpoint(sde.process, start, (Step(part * h, h, shock) for part, shock in enumerate(dw)))
    ends = torch.stack([fine, sde.process.step(0 * h, start, _PARTS * h, dw.sum(0))]).double()
    centred = ends - ends[0].median(0).values
    scaled = (centred / (centred[0].abs().mean(0) + 1e-5 * ends[0].abs().mean(0))).nan_to_num(0.0).tanh()
    gaps = torch.cat([scaled, scaled.square()], -1).diff(dim=0)[0]
    if (gaps.mean(0).abs() > 6 * gaps.std(0) / len(gaps) ** 0.5 + 3 * _NEGLIGIBLE).any():
        raise InputError(
            f"{type(sde.process).__name__} is marked `exact`, but one long step has another law than many "
            "short ones. Set exact = False."
        )


def check_step(sde: ForwardSDE, paths: Tensor) -> None:
    """On `paths` (N + 1, B, d), what sets the step apart from Euler's must fade as it is shortened."""
    count = _row_count(sde)
    rows = torch.arange(count, device=paths.device)
    x = paths[rows * (len(paths) - 1) // count, rows % paths.shape[1]]
    t = rows.to(x) * (sde.horizon / count)  # the short steps tile the horizon, so no date is missed
    long, short = (_defects(sde, t, x, parts * sde.horizon / count) for parts in (_SHORTENING, 1))
    is_faulty = (short > long / 2) & (short > _NEGLIGIBLE * x.std(0))
    for fault, found in zip(_FAULTS, is_faulty.any(-1).tolist(), strict=True):
        if found:
            raise InputError(f"{type(sde.process).__name__}.step {fault}. {_REMEDY}")


def _defects(sde: ForwardSDE, t: Tensor, x: Tensor, h: float) -> Tensor:
    """The size (3, d) of each of the faults, in the units of x."""
    process, steps = sde.process, sde.horizon / h
    lengths, t = torch.full_like(t, h), t.clamp(max=sde.horizon - h)
    dw = sde.noise(0, "step").normal(len(x), sde.noise_dim) * h**0.5

    def gaps(dw: Tensor) -> Tensor:
        gap = process.step(t, x, lengths, dw) - Process.step(process, t, x, lengths, dw)
        return gap.nan_to_num(0.0, 0.0, 0.0).double()

    up, down, rounding = gaps(dw), gaps(-dw), torch.finfo(x.dtype).eps * x.abs().double()
    even, odd = (up + down) / 2, (up - down) / 2
    # Increments far in the tails set off jumps that are too rare to be met. A jump is one gap, not many.
    wide = gaps(2.5 * dw).abs()
    jump = (wide - 4 * rounding).amax(0) * (wide.amax(0) > 10 * wide.median(0).values)
    noise = (odd.square().mean(0).sqrt() - 2 * rounding.mean(0)) * steps**0.5
    sides = torch.stack(
        [torch.ones_like(x), (x - x.median(0).values).sign(), (t - t.mean()).sign()[:, None].expand_as(x)]
    )
    tested = sides * even
    drift = (tested.mean(1).abs() - 5 * tested.std(1) / len(x) ** 0.5).amax(0) - rounding.mean(0)
    return torch.stack([jump, noise, drift * steps])


def _row_count(sde: ForwardSDE) -> int:
    return max(1024, min(2**14, 2**18 // sde.dim))


class _RefusingDraws(TorchDispatchMode):
    def __init__(self, error: InputError) -> None:
        super().__init__()
        self.error = error

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise self.error
        return op(*args, **(kwargs or {}))
