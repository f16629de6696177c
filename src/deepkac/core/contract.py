"""Checks of what users pass in and of what their functions return."""

import re
from collections.abc import Callable
from inspect import Signature, signature
from typing import Any

import torch
from torch import Tensor

from deepkac.core.errors import InputError

_CONVERT = "Write `weights.to(x)` for a tensor that it holds."
_NOT_NUMPY = "must be written in torch, not NumPy. Convert an array that it holds with torch.as_tensor."


def as_numbers(name: str, value: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A finite floating-point tensor from a tensor, an array, a list or a number."""
    try:
        tensor = torch.as_tensor(value, dtype=dtype).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be a number, or a tensor or list of numbers; got {value!r}."
        ) from error
    if tensor.is_complex():
        raise InputError(f"{name} holds complex numbers. Give real ones.")
    if not tensor.is_floating_point():
        tensor = tensor.to(torch.get_default_dtype())
    if tensor.numel() and not torch.stack(tensor.aminmax()).isfinite().all():  # one pass, and no copy
        raise InputError(f"{name} holds NaN or infinity. Give finite numbers.")
    return tensor


def per_coordinate(name: str, value: Tensor, x0: Tensor) -> Tensor:
    """`value` as (d,), in x0's dtype and on its device."""
    if value.shape not in ((), (1,), x0.shape):
        raise InputError(
            f"{name} has shape {tuple(value.shape)}, but it applies to {len(x0)} coordinates of x0. "
            "Give one number, or one for each coordinate."
        )
    return value.to(x0).expand_as(x0).contiguous()


def call_checked(
    name: str, function: Callable[..., Tensor], arguments: dict[str, Tensor], *shapes: dict[str, int | None]
) -> Tensor:
    """Call a user's function, which must return finite numbers in one of the named `shapes`."""
    call, given = f"{name}({', '.join(arguments)})", _shapes(arguments)
    # A plain call comes first, so that only what fails with a graph alone is blamed on autograd.
    copies = [value.detach().clone() for value in arguments.values()]
    try:
        with torch.no_grad():
            result = function(*copies)
    except Exception as error:
        raise explained(call, _cause(function, arguments, error), error) from error
    if not all(map(torch.equal, copies, arguments.values(), strict=True)):
        raise InputError(f"{call} changes its arguments in place. Write `x = x - 1` for `x -= 1`, and so on.")
    wanted = " or ".join(f"({', '.join(shape)}{',' * (len(shape) == 1)})" for shape in shapes)
    if not isinstance(result, Tensor):
        hint = "Write it with torch operations, and use torch.full_like for a constant."
        hint = "Take its .values, or use amax or amin." if hasattr(result, "indices") else hint
        raise InputError(
            f"{call} returned a {type(result).__name__}; it must return a torch tensor of shape {wanted}. "
            f"{hint}"
        )
    if not any(_fits(result, shape) for shape in shapes):
        hint = "Sum over coordinates with .sum(-1); use t[:, None] beside x."
        if wanted != "(B,)":
            hint = (
                "Use value.expand_as(x) for a constant vector, and value.expand(len(x), -1, -1) for a matrix."
            )
        elif result.shape in ((), arguments["x"].shape[1:]):
            hint = "A coordinate is x[:, i], not x[i]; reduce over coordinates only, as in x.sum(-1)."
        elif result.shape[1:] == (1,):
            hint = "Drop the last axis with .squeeze(-1)."
        raise InputError(
            f"{call} returned shape {tuple(result.shape)} for {given}; it must return {wanted}, one row for "
            f"each of the B points. {hint}"
        )
    if result.is_complex():
        raise InputError(f"{call} returned complex numbers; it must return real ones. Take .real or .abs().")
    if result.device != (device := arguments["x"].device):
        raise InputError(f"{call} returned a tensor on {result.device}, not on {device}. End it with .to(x).")
    require_finite(call, result, arguments)
    _require_differentiable(call, function, arguments)
    _require_rows_apart(call, function, arguments, result)
    return result.detach()


def _cause(function: Callable[..., Tensor], arguments: dict[str, Tensor], error: Exception) -> str:
    """Why a plain call failed, as far as the error tells."""
    x, given = arguments["x"], _shapes(arguments)
    text = str(error).lower()
    if isinstance(error, TypeError) and (declared := _unfit_signature(function, len(arguments))):
        return (
            f"is called with exactly these arguments, but yours takes {declared}. Name them all, even those "
            "that it does not use, and no others."
        )
    if "ambiguous" in text or re.search("converted to (python )?scalar", text):
        return (
            f"gets a batch of points, {given}, and treats it as one number. Write torch.where for `if`, "
            "torch.maximum or clamp for max, and torch.exp for math.exp."
        )
    if "numpy" in text or "ndarray" in text:
        return _NOT_NUMPY
    if "dtype" in text or "scalar type" in text:
        return f"gets {x.dtype}, and mixes it with another dtype. {_CONVERT}"
    if "device" in text:
        return f"gets tensors on {x.device}, and mixes devices. {_CONVERT}"
    if isinstance(error, IndexError) or re.search("shape|size|dimension|unpack", text):
        return f"gets {given}, but expects other shapes. A coordinate is x[:, i]; use t[:, None] beside x."
    return f"failed for {given}."


def _unfit_signature(function: Callable[..., Tensor], count: int) -> Signature | None:
    try:
        declared = signature(getattr(function, "forward", function))
    except ValueError:  # a built-in function may have none
        return None
    try:
        declared.bind(*range(count))
    except TypeError:
        return declared
    return None


def _require_differentiable(call: str, function: Callable[..., Tensor], arguments: dict[str, Tensor]) -> None:
    """Solvers differentiate it, in all but t."""
    try:
        with torch.enable_grad():
            copies = [
                value.clone().detach().requires_grad_(key != "t").clone() for key, value in arguments.items()
            ]
            if (result := function(*copies)).requires_grad:
                torch.autograd.grad(result.sum(), [c for c in copies if c.requires_grad], allow_unused=True)
    except Exception as error:
        cause = "fails when it is differentiated. Write a step as (x > 0) or x.floor(), and nothing in place."
        if "numpy" in str(error).lower():
            cause = f"{_NOT_NUMPY} If it needs NumPy, call .detach() first; its slope then costs more."
        raise explained(call, cause, error) from error


def _require_rows_apart(
    call: str, function: Callable[..., Tensor], arguments: dict[str, Tensor], result: Tensor
) -> None:
    half = len(result) // 2 + 1
    with torch.no_grad():
        try:
            whole, alone = result[:half].double(), function(*(value[:half] for value in arguments.values()))
        except Exception as error:
            raise explained(call, "must take a batch of any size, len(x).", error) from error
        if (
            alone.shape != whole.shape
            or ((whole - alone.double()).abs() > 1e-3 * (whole.std() + whole.abs())).float().mean() > 0.2
        ):
            raise InputError(
                f"{call} gives a point another value in another batch. Each row must depend on that row "
                "alone: reduce over coordinates only, as in x.mean(-1) or z.norm(dim=-1), and draw no noise."
            )


def explained(call: str, cause: str, error: Exception) -> InputError:
    return InputError(f"{call} {cause}\nIt raised {type(error).__name__}: {error}")


def _shapes(arguments: dict[str, Tensor]) -> str:
    return ", ".join(f"{key} {tuple(value.shape)}" for key, value in arguments.items())


def require_finite(call: str, result: Tensor, arguments: dict[str, Tensor]) -> None:
    bad_rows = (~result.isfinite()).reshape(len(result), -1).any(-1).nonzero()
    if len(bad_rows):
        row = int(bad_rows[0])
        place = ", ".join(f"{key} = {abridged(value[row])}" for key, value in arguments.items())
        raise InputError(
            f"{call} is not finite at {place}. It must be finite wherever the process can go: clamp the "
            "argument of a log, root or division, or choose a process that stays in its domain."
        )


def _fits(result: Tensor, shape: dict[str, int | None]) -> bool:
    return result.ndim == len(shape) and all(
        size in (None, actual) for size, actual in zip(shape.values(), result.shape, strict=True)
    )


def abridged(value: Tensor) -> str:
    numbers = ", ".join(f"{number:.4g}" for number in value.flatten()[:4].tolist())
    return numbers if value.ndim == 0 else f"({numbers}{', …' * (value.numel() > 4)})"
