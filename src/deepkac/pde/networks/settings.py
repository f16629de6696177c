"""The networks on offer, and a user's choice among them."""

from dataclasses import dataclass
from typing import Any

from deepkac.core.checks import whole_number
from deepkac.core.errors import choose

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
            choose("activation", self.activation, dict.fromkeys(ACTIVATIONS))

    def completed(self, dim: int, *, depth: int, activation: str, width: int | None = None) -> dict[str, Any]:
        """All four settings, with these defaults. The default width is 2d, kept between 32 and 256."""
        return {
            "name": self.name,
            "width": self.width or width or min(max(2 * dim, 32), 256),
            "depth": self.depth or depth,
            "activation": self.activation or activation,
        }
