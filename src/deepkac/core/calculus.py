"""Derivatives of functions that map a batch of points to one number each."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def gradients(values: Tensor, inputs: Sequence[Tensor], *, keep_graph: bool = False) -> list[Tensor]:
    """Each row's derivatives. One that does not exist, as that of |z| at 0 or of an indicator, is zero."""
    if not values.requires_grad:
        return [torch.zeros_like(tensor) for tensor in inputs]
    found = torch.autograd.grad(
        values, inputs, torch.ones_like(values), retain_graph=keep_graph, materialize_grads=True
    )
    return [gradient.detach().nan_to_num(0.0, 0.0, 0.0) for gradient in found]


def value_and_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        value = function(x)
    return value.detach(), gradients(value, [x])[0]


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1)


def unit(vectors: Tensor) -> Tensor:
    """Rows scaled to length one; a zero row stays zero."""
    return vectors / vectors.norm(dim=-1, keepdim=True).clamp(min=torch.finfo(vectors.dtype).tiny ** 0.5)


def exponential_mean(exponent: Tensor) -> Tensor:
    """(eˣ − 1)/x, the mean of a discount over a step."""
    return (exponent.expm1() / exponent).where(exponent != 0, 1.0)


def tail_sums(terms: Tensor) -> Tensor:
    """Along the first axis, the sum of each term and all later ones."""
    return terms.flip(0).cumsum(0).flip(0)
