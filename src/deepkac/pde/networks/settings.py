"""The networks on offer, and a user's choice among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

lazy from torch.nn import Module

from deepkac.core.checks import require_factory, whole_number
from deepkac.core.errors import InputError, choose
lazy from deepkac.pde.networks.blocks import FeedForward
lazy from deepkac.pde.networks.outside import made_by

ACTIVATIONS = ("relu", "elu", "silu", "tanh")  # as torch.nn.functional names them
VARIANTS = ("autodiff", "shared", "separate")
VALUE_ONLY = "autodiff_value_only"  # "autodiff" without the gradient's term in the loss


@dataclass(frozen=True)
class Design:
    """One of Deep BSDE's networks."""

    family: str
    activation: str = "silu"
    sees_y: bool = False  # and g(X); dates must then be taken one at a time
    normalised: bool = False
    shortcut: bool = False
    residual: bool = False
    hybrid: bool = False


DESIGNS = {
    "merged_residual": Design("merged", sees_y=True, residual=True),
    "merged": Design("merged", sees_y=True),
    "merged_shortcut": Design("merged", sees_y=True, shortcut=True),
    "per_step": Design("per_step", "relu", normalised=True),
    "per_step_elu": Design("per_step", "elu"),
    "per_step_residual": Design("per_step", sees_y=True, residual=True),
    "lstm": Design("lstm"),
    "lstm_augmented": Design("lstm", sees_y=True),
    "lstm_hybrid": Design("lstm", sees_y=True, hybrid=True),
    "lstm_residual": Design("lstm", sees_y=True, residual=True),
}


@dataclass(frozen=True, kw_only=True)
class Network:
    """A choice of network: a built-in one by its name and sizes, or your own. None leaves it to the solver.

    A `Network` is itself a factory: `network(inputs, outputs)` builds a module from (B, inputs) to
    (B, outputs).

    Attributes:
        name: One of the solver's designs. With a `factory` it says how the solver uses your module.
        width: The units in each hidden layer.
        depth: The number of hidden layers.
        activation: "relu", "elu", "silu" or "tanh".
        factory: Called as `factory(inputs, outputs)` with two sizes, it returns an `nn.Module`. Solvers also
            take a bare factory as their `network`.
    """

    name: str | None = None
    width: int | None = None
    depth: int | None = None
    activation: str | None = None
    factory: Callable[[int, int], Any] | None = None  # naming its type here would import torch

    def __post_init__(self) -> None:
        for size, most in (("width", 8192), ("depth", 64)):
            if getattr(self, size) is not None:
                object.__setattr__(self, size, whole_number(size, getattr(self, size), most=most))
        if self.activation is not None:
            choose("activation", self.activation, dict.fromkeys(ACTIVATIONS))
        if self.factory is not None:
            require_factory("network", self.factory, "factory(inputs, outputs) -> nn.Module")
            if self.width or self.depth or self.activation:
                raise InputError("A factory sets its own sizes. Leave out `width`, `depth` and `activation`.")

    @classmethod
    def of(cls, choice: NetworkChoice) -> Network:
        """From whatever a solver takes as its `network`."""
        if isinstance(choice, Network):
            return choice
        return cls(name=choice) if isinstance(choice, str | None) else cls(factory=choice)

    def __call__(self, inputs: int, outputs: int) -> Module:
        if self.name is not None:
            raise InputError(f"This solver has no network {self.name!r}. Give sizes, or a factory.")
        return self.completed(inputs, depth=3, activation="silu").block(inputs, outputs, residual=True)

    def completed(self, dim: int, *, depth: int, activation: str, width: int | None = None) -> Network:
        """With these defaults for what is left open. The default width is 2d, kept between 32 and 256."""
        if self.factory is not None:
            return self
        return replace(
            self,
            width=self.width or width or min(max(2 * dim, 32), 256),
            depth=self.depth or depth,
            activation=self.activation or activation,
        )

    def block(self, inputs: int, outputs: int, **layout: Any) -> Module:
        """The factory's module, or else a feed-forward one with this `layout`."""
        if self.factory is not None:
            return made_by(self.factory, inputs, outputs)
        return FeedForward(inputs, outputs, **self.sizes, **layout)

    @property
    def sizes(self) -> dict[str, Any]:
        """The width, the depth and the activation."""
        return {"width": self.width, "depth": self.depth, "activation": self.activation}

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that are not None."""
        return {name: value for name, value in vars(self).items() if value is not None}


type NetworkChoice = Network | str | Callable[[int, int], Module] | None
