"""Checks of the numbers that define a process."""

from typing import Any

import torch
from torch import Tensor

from deepkac.core.contract import as_numbers
from deepkac.core.errors import InputError


def non_negative(name: str, value: Any) -> Tensor:
    numbers = as_numbers(name, value, torch.float64)
    if (numbers < 0).any():
        raise InputError(f"{name} must not be negative; got {numbers.min():g}.")
    return numbers


def cholesky_factor(name: str, correlation: Tensor, dim: int) -> Tensor:
    if correlation.ndim == 0:
        correlation = correlation.repeat(dim, dim).fill_diagonal_(1.0)
    if correlation.shape != (dim, dim):
        raise InputError(
            f"{name} has shape {tuple(correlation.shape)}; give one number or a ({dim}, {dim}) matrix."
        )
    if (correlation - correlation.T).abs().max() > 1e-5 or (correlation.diagonal() - 1).abs().max() > 1e-5:
        raise InputError(
            f"{name} must be symmetric with ones on its diagonal. If it is a covariance, divide it by "
            "the volatilities and pass those as `volatility`."
        )
    factor, failure = torch.linalg.cholesky_ex(correlation)
    if failure:
        raise InputError(
            f"{name} is not positive definite. Correct it or, for fewer sources of noise than "
            "coordinates, use Diffusion with a (B, d, m) matrix."
        )
    return factor
