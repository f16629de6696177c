"""Finds the equations that float32 cannot resolve, which are then solved in float64."""

import torch
from torch import Tensor

from deepkac.core.calculus import dot, value_and_gradient
from deepkac.core.devices import Device
from deepkac.core.errors import InputError
from deepkac.core.noise import Noise
from deepkac.pde.equation import Equation
from deepkac.pde.problem import PDE

# Rounding, as a share of how much the rounded quantity varies.
_NOTICEABLE, _RUINOUS = 3e-5, 1e-3
_LARGEST_LOG = 80.0
_EPS = torch.finfo(torch.float32).eps


def equation_for(pde: PDE, device: Device | None = "cpu") -> Equation:
    """With no `device`, that of x0. It works in x0's dtype, unless float32 would lose too much."""
    equation = Equation(pde, device)
    try:
        loss, reason = _rounding_loss(equation) if equation.dtype == torch.float32 else (0.0, "")
    except Exception:  # a function that cannot be called is reported, with its cause, by the checks
        return equation
    if not loss > _NOTICEABLE:
        return equation
    try:
        _check_float64(precise := Equation(pde, device, in_float64=True))
    except Exception as error:
        if not loss > _RUINOUS:
            return equation
        raise InputError(
            f"{reason}, which float32 cannot resolve, and the functions do not work in float64. Give x0 as "
            "float64, write `weights.to(x)` for the tensors that they hold, and do not cast to float32.\n"
            f"In float64: {error}"
        ) from error
    return precise


@torch.no_grad()
def _rounding_loss(equation: Equation) -> tuple[float, str]:
    """The largest share of its variation that a coordinate or g loses in float32, and which it is."""
    t, x, probe = _scatter(equation)
    process, horizon = equation.process, equation.horizon
    g, gradient = equation.g.linearised(x)
    z = equation.z(t, x, gradient)
    equation.f(t, x, g, z)  # what fails in float32 too must not be blamed on float64
    if process.multiplicative:
        spreads = process.dispersion(t[:1], equation.x0[None]).sizes() / equation.x0 * horizon**0.5
        if (equation.x0.log().abs() + spreads * (spreads / 2 + 6) > _LARGEST_LOG).any():
            return 1.0, "A geometric motion spans too many orders of magnitude"
    shaken = _typical(process.dispersion(t, x).times(probe)) * horizon**0.5
    moves = shaken.where(shaken > 0, _typical(process.mu(t, x)) * horizon)
    losses = (_EPS * _typical(x) / moves).where(moves > 0, 0)
    if losses.max() > _NOTICEABLE:
        index = int(losses.argmax())
        size, move = _typical(x)[index], moves[index]
        return float(losses[index]), f"x[:, {index}] is about {size:.3g} and moves by about {move:.3g}"
    # Where rounding has flattened the values, the slope still shows how they should vary.
    slope = _typical(dot(z, probe)) * horizon**0.5
    change = torch.maximum(_typical(g - g.nanmedian()), slope)
    loss = float(_EPS * _typical(g) / change) if change > 0 else 0.0
    return loss, f"g is about {_typical(g):.3g} and varies by about {change:.3g}"


@torch.no_grad()
def _check_float64(equation: Equation) -> None:
    """Raise an InputError unless g and f take float64, and keep its digits."""
    t, x, _ = _scatter(equation)
    g, gradient = equation.g.linearised(x)
    z, rounded = equation.z(t, x, gradient), x.float().double()
    for name, function in (("terminal", equation.g), ("driver", lambda x: equation.f(t, x, g, z))):
        values, slopes = value_and_gradient(function, x)
        expected = _typical(dot(slopes, x - rounded))
        if expected > _NOTICEABLE * _typical(values - values.nanmedian()) and values.equal(function(rounded)):
            raise InputError(f"{name} rounds its argument or its value to float32.")


def _scatter(equation: Equation) -> tuple[Tensor, Tensor, Tensor]:
    """Times (B,), points one step from x0, and normals (B, m): the same on every device."""
    count, noise = max(16, min(128, 8192 // equation.dim)), Noise(0, "rounding")
    t = torch.linspace(1 / count, 1, count).to(equation.x0) * equation.horizon
    first, second = noise.normal(2, count, equation.noise_dim).to(equation.x0)
    start = equation.x0.expand(count, -1)
    with equation.noise(0).as_default():  # a step that draws noise is refused later
        return t, equation.process.step(0 * t, start, t, first * t.sqrt()[:, None]), second


def _typical(values: Tensor) -> Tensor:
    return values.double().abs().nan_to_num(0.0, 0.0).mean(0)
