"""A user's own network: built, checked, and given the place of the structured one."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from deepkac.core.contract import explained
from deepkac.core.errors import InputError
from deepkac.core.outside import name_of
from deepkac.pde.networks.features import TimeFeatures
from deepkac.pde.pilot.smoothness import Smoothness, smoothness

type Factory = Callable[[int, int], nn.Module]


def made_by(factory: Factory, inputs: int, outputs: int) -> nn.Module:
    """The factory's module, once it is known to map (B, inputs) to (B, outputs)."""
    call, wanted = f"The network {name_of(factory)}({inputs}, {outputs})", f"(B, {inputs}) to (B, {outputs})"
    try:
        module = factory(inputs, outputs)
    except Exception as error:
        cause = "cannot be built. It is called with two sizes, and must return an nn.Module that maps"
        raise explained(call, f"{cause} {wanted}.", error) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{call} is a {type(module).__name__}; it must be an nn.Module that maps {wanted}.")
    if not (weights := [weight for weight in module.parameters() if weight.requires_grad]):
        raise InputError(f"{call} has nothing to train. Keep its layers in attributes, or in a ModuleList.")
    rows = max({5, 6, 7} - {inputs, outputs})
    try:
        with torch.no_grad():
            result = module.eval()(torch.ones(rows, inputs, dtype=weights[0].dtype, device=weights[0].device))
    except Exception as error:
        raise explained(call, f"must map {wanted}.", error) from error
    if (got := getattr(result, "shape", None)) != (rows, outputs):
        got = f"a {type(result).__name__}" if got is None else f"shape {tuple(got)}"
        raise InputError(f"{call} returned {got} for B = {rows}; it must map {wanted}.")
    return module.train()


class OutsideNetwork(nn.Module):
    """As a `StructuredNetwork`, but the factory's module gets the clock, ξ and any smooth g as they are."""

    sums = extremes = None

    def __init__(self, factory: Factory, dim: int, *, rough: bool, events: list[list[float]] | None) -> None:
        super().__init__()
        self.rough, self.clock = rough, TimeFeatures(1e-3 if rough else 1e-2, events)
        inputs = TimeFeatures.size + dim + (not rough)
        self.module = made_by(factory, inputs, 1)
        _require_smooth(name_of(factory), copy.deepcopy(self.module).to("cpu", torch.float32), inputs)

    def forward(self, time: Tensor, xi: Tensor, g: Tensor) -> Tensor:
        return self.module(torch.cat([time, xi] if self.rough else [time, xi, g]).T.contiguous())[:, 0]

    def start_from(self, *sample: Tensor) -> None:
        """The factory has set the weights."""


@torch.no_grad()
def _require_smooth(name: str, module: nn.Module, inputs: int) -> None:
    for weight in module.parameters():  # a layer that starts at zero would hide those before it
        weight.add_(0.1 * torch.randn_like(weight) * (weight == 0))
    ends = 2 * torch.randn(2, 128, inputs)
    mixes_or_draws = (nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd)
    if any(isinstance(layer, mixes_or_draws) and getattr(layer, "p", 1) for layer in module.modules()):
        raise InputError(
            f"The fixed_point solver differentiates the network {name} point by point, so it can have no "
            "batch normalisation or dropout. nn.LayerNorm is fine."
        )
    if smoothness(lambda values: module(values)[:, 0], (ends[0], ends[1])) != Smoothness.SMOOTH:
        raise InputError(
            f"The network {name} has kinks or jumps, and the fixed_point solver differentiates it twice. Use "
            "a smooth activation such as SiLU, GELU or tanh, or another solver."
        )
