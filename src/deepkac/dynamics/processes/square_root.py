"""Steps for a coordinate whose noise fades like a root of its distance from zero."""

import torch
from torch import Tensor


def quadratic_exponential(
    mean: Tensor, share: Tensor, volatility: Tensor, h: Tensor, dw: Tensor, *, reaches_zero: bool = True
) -> Tensor:
    """Andersen's shock: mean + volatility·shock is never negative, with variance volatility²·h·mean·share.

    With ψ the variance over the squared mean, the sum is the square of a normal where ψ ≤ 1. Beyond, which
    only a process that `reaches_zero` needs, it is exponential with an atom at zero. Both are driven by dw.
    """
    dispersion, floor = share * (volatility.square() * h), least_mean(mean)
    root = (1 - dispersion.minimum(mean) / mean / 2).sqrt()
    bend = share / (1 + root)
    quadratic = torch.addcmul(
        (2 * root * bend * mean).sqrt() * dw, bend, (dw.square() - h) * (volatility / 2)
    )
    if not reaches_zero:
        return quadratic
    scale, normal = (mean + dispersion) / 2, dw * h.clamp(min=floor).rsqrt()
    exponential = scale * ((mean / scale).log() - torch.special.log_ndtr(-normal)).relu()
    return quadratic.where(dispersion <= mean, (exponential - mean) / volatility.clamp(min=floor))


def least_mean(like: Tensor) -> float:
    """A number that stands for zero, and can still be squared and divided by."""
    return float(torch.finfo(like.dtype).tiny ** 0.5)


def capped_root(x: Tensor, resolution: Tensor) -> Tensor:
    """√x, with the slope of √(x + resolution)."""
    if not x.requires_grad:
        return x.sqrt()
    gentle = (x + resolution).sqrt()
    return x.detach().sqrt() + (gentle - gentle.detach())
