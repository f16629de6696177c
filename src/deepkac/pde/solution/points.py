"""The points at which a user evaluates a solution."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from deepkac.core.chunks import rows_at_once
from deepkac.core.contract import as_numbers
from deepkac.core.errors import InputError
from deepkac.pde.equation import Equation
from deepkac.pde.nesting import Use, current_use


def in_chunks(function: Callable[[Tensor, Tensor], Tensor], t: Tensor, x: Tensor) -> Tensor:
    rows = rows_at_once(max(x.shape[1], 64), x.device)
    if t.requires_grad or x.requires_grad:
        return torch.cat([function(*part) for part in zip(t.split(rows), x.split(rows), strict=True)])
    first = function(t[:rows], x[:rows])
    result = first.new_empty(len(t), *first.shape[1:])
    result[:rows] = first
    for start in range(rows, len(t), rows):
        result[start : start + rows] = function(t[start : start + rows], x[start : start + rows])
    return result


def _numbers(name: str, value: Any, equation: Equation) -> Tensor:
    """On the equation's device, with the graph of `value` if gradients are on."""
    if not isinstance(value, Tensor):
        return as_numbers(name, value, equation.dtype).to(equation.device)
    return (value if torch.is_grad_enabled() else value.detach()).to(equation.x0)


def batch_of(equation: Equation, t: Any, x: Any) -> tuple[Tensor, Tensor, bool]:
    """t (B,) and x (B, d), and whether the caller gave one point."""
    times, points = _numbers("t", t, equation), _numbers("x", x, equation)
    if equation.dim == 1 and points.shape[-1:] != (1,) and points.ndim <= 1:
        points = points[..., None]
    counts = {*times.shape, *points.shape[:-1]} - {1}
    if times.ndim > 1 or points.ndim > 2 or points.shape[-1:] != (equation.dim,) or len(counts) > 1:
        raise InputError(
            f"t has shape {tuple(times.shape)} and x {tuple(points.shape)}. Give t as (B,) or one number, "
            f"and x as (B, {equation.dim}) or one point ({equation.dim},)."
        )
    if current_use.get() is Use.CHECKED:
        _require_in_domain(equation, times.detach(), points.detach())
    count, is_one = counts.pop() if counts else 1, times.ndim == 0 and points.ndim == 1
    return times.clamp(0, equation.horizon).expand(count), points.expand(count, equation.dim), is_one


def _require_in_domain(equation: Equation, times: Tensor, points: Tensor) -> None:
    for named in (("t", times), ("x", points)):
        as_numbers(*named)
    if ((times < 0) | (times > equation.horizon * (1 + 1e-6))).any():
        raise InputError(f"t must lie between 0 and the horizon, {equation.horizon:g}.")
    process, least = equation.process, points.amin() if points.numel() else points.new_ones(())
    if not process.chart(least).isfinite() or least < 0 < process.confine(least):
        raise InputError("x must be positive, because the process is.")
