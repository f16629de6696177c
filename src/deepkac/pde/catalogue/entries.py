"""What all catalogue entries share: checked arguments, a recipe, and a few building blocks."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from deepkac.core.errors import InputError, choose
from deepkac.pde.arguments import plain_argument
from deepkac.pde.reference import Benchmark, Field, Recipe

type Start = float | Sequence[float]

EQUATIONS: dict[str, Callable[..., Benchmark]] = {}


def entry[**Arguments](build: Callable[Arguments, Benchmark]) -> Callable[Arguments, Benchmark]:
    """List an equation in the catalogue. Its arguments are checked, and recorded as its recipe."""
    name = build.__name__
    defaults = {key: parameter.default for key, parameter in inspect.signature(build).parameters.items()}

    @functools.wraps(build)
    def checked(*positional: Any, **given: Any) -> Benchmark:
        for key in given:
            choose(f"{name} parameter", key, defaults)
        arguments = {key: plain_argument(key, value) for key, value in (defaults | given).items()}
        with torch.device("cpu"):  # where references are computed, whatever the default device is
            return build(*positional, **arguments).with_recipe(Recipe(name=name, arguments=arguments))

    EQUATIONS[name] = checked
    return checked


def rebuild(recipe: Recipe) -> Benchmark:
    """The equation that `recipe` came from."""
    return choose("equation", recipe["name"], EQUATIONS)(**recipe["arguments"])


def starting_point(x0: Start, dim: int, dtype: str) -> Tensor:
    pattern = torch.tensor(x0, dtype=getattr(torch, dtype)).reshape(-1)
    if len(pattern) > max(dim, 2):  # the default pattern (1, 0.5) also serves d = 1
        raise InputError(f"x0 has {len(pattern)} numbers but dim is {dim}. Set dim to match.")
    return pattern.repeat(math.ceil(dim / len(pattern)))[:dim]


class Constant:
    """A float64 array that is converted once for each dtype and device that asks for it."""

    def __init__(self, values: Tensor) -> None:
        # A copy first made in inference mode could never again be differentiated through.
        self._convert = functools.cache(torch.inference_mode(False)(lambda *to: values.to(*to)))

    def like(self, x: Tensor) -> Tensor:
        return self._convert(x.device, x.dtype)


def smoothed(u: Field, terminal: Callable[[Tensor], Tensor], horizon: float) -> Field:
    """A solution given as u(τ, x), whose formula divides by τ = T − t, as a function of t up to T itself."""

    def solution(t: Tensor, x: Tensor) -> Tensor:
        running = t < horizon
        return torch.where(running, u(torch.where(running, horizon - t, horizon), x), terminal(x))

    return solution
