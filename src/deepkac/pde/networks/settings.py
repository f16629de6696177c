"""The choice of a network, as a user makes it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from deepkac.core.checks import whole_number
from deepkac.core.errors import InputError, choose

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "elu": functional.elu,
    "silu": functional.silu,
    "tanh": torch.tanh,
}


@dataclass(frozen=True, kw_only=True)
class Network:
    """A network by `name`, with `depth` hidden layers of `width` units. None leaves it to the solver."""

    name: str | None = None
    width: int | None = None
    depth: int | None = None
    activation: str | None = None

    def __post_init__(self) -> None:
        for size, most in (("width", 8192), ("depth", 64)):
            if getattr(self, size) is not None:
                object.__setattr__(self, size, whole_number(size, getattr(self, size), most=most))
        if self.activation is not None:
            choose("activation", self.activation, ACTIVATIONS)

    @classmethod
    def among(cls, names: Collection[str], choice: "Network | str | None", solver: str) -> "Network":
        """`choice` with its name filled in: one of a solver's `names`, by default the first."""
        network = choice if isinstance(choice, Network) else cls(name=choice)
        name = next(iter(names)) if network.name is None else network.name
        if not isinstance(name, str) or name not in names:
            raise InputError(
                f"The {solver} solver has no network {name!r}. Choose one of: {', '.join(names)}."
            )
        return replace(network, name=name)

    def completed(self, dim: int, *, depth: int, activation: str, width: int | None = None) -> dict[str, Any]:
        """All four settings, with these defaults. The default width is 2d, kept between 32 and 256."""
        return {
            "name": self.name,
            "width": self.width or width or min(max(2 * dim, 32), 256),
            "depth": self.depth or depth,
            "activation": self.activation or activation,
        }
