"""Feed-forward networks for u and its gradient, as the random-time and backward solvers publish them."""

from typing import Any

import torch
from torch import Tensor, nn

from deepkac.dynamics.grids import even_times
from deepkac.pde.answer import FunctionAnswer, PathAnswer
from deepkac.pde.equation import Equation
from deepkac.pde.networks.settings import VALUE_ONLY, Network
from deepkac.pde.networks.units import Units


class ValueAndSlope(nn.Module):
    """The scaled u (B,) and its gradient in ξ (B, d), which is a derivative or an output of its own."""

    def __init__(self, dim: int, *, name: str, **shape: Any) -> None:
        super().__init__()
        network = Network(**shape)
        self.first = network.block(dim + 1, 1 + dim * (name == "shared"), residual=True)
        self.second = network.block(dim + 1, dim, residual=True) if name == "separate" else None
        self.differentiates = name in ("autodiff", VALUE_ONLY)

    def value(self, units: Units, inputs: Tensor) -> Tensor:
        return self.first(inputs)[:, 0] + inputs[:, 1:] @ units.mean_slope

    def forward(self, units: Units, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """`inputs` (B, 1 + d) are the scaled time and ξ."""
        if not self.differentiates:
            output = self.first(inputs)
            slope = output[:, 1:] if self.second is None else self.second(inputs)
            slope = torch.add(units.mean_slope, slope, alpha=slope.shape[1] ** -0.5)
            return output[:, 0] + inputs[:, 1:] @ units.mean_slope, slope
        learning = torch.is_grad_enabled()
        with torch.enable_grad():
            inputs = inputs.detach().requires_grad_()
            value = self.value(units, inputs)
            (slope,) = torch.autograd.grad(value, inputs, torch.ones_like(value), create_graph=learning)
        return value if learning else value.detach(), slope[:, 1:]

    def evaluate(self, units: Units, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """u (B,) and ∇u (B, d), in the equation's units."""
        value, slope = self(units, units.inputs(t, x))
        return units.centre + units.scale * value, slope * (units.scale / units.coordinates.stretch(x))


class PlainFunction(FunctionAnswer):
    """One network for all times. Its raw value is `final_value`, once the solver has set that."""

    final_value: Tensor

    def __init__(self, equation: Equation, *, name: str, **shape: Any) -> None:
        super().__init__(equation, name=name, **shape)
        self.units = Units(equation)
        self.network = ValueAndSlope(equation.dim, name=name, **shape).to(equation.x0)
        self.register_buffer("final_value", equation.x0.new_tensor(torch.nan))

    @torch.no_grad()
    def evaluate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.evaluate(self.units, t, x)

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        return self.units.centre + self.units.scale * self.network.value(self.units, self.units.inputs(t, x))

    def gradient(self, t: Tensor, x: Tensor) -> Tensor:
        if self.network.differentiates:
            return super().gradient(t, x)
        return self.network.evaluate(self.units, t, x)[1]

    def raw_value(self) -> float:
        return super().raw_value() if self.final_value.isnan() else float(self.final_value)

    def examples(self, t: Tensor, x: Tensor, u: Tensor, gradient: Tensor) -> list[Tensor]:
        """Labelled points in the network's units, as `misfits` takes them."""
        units = self.units
        return [units.inputs(t, x), units.value(u), gradient * (units.coordinates.stretch(x) / units.scale)]

    def misfits(self, inputs: Tensor, value: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
        """The squared errors (B,) in u and in its gradient, with a graph to the weights."""
        if self.settings["name"] == VALUE_ONLY:
            return (self.network.value(self.units, inputs) - value).square(), torch.zeros_like(value)
        found_value, found_slope = self.network(self.units, inputs)
        return (found_value - value).square(), (found_slope - slope).square().sum(-1)


class DatedFunctions(PathAnswer):
    """One network for each of `dates` equal steps."""

    def __init__(self, equation: Equation, *, dates: int, name: str, **shape: Any) -> None:
        super().__init__(equation, dates=dates, name=name, **shape)
        self.units = Units(equation)
        self.networks: Any = nn.ModuleList(
            ValueAndSlope(equation.dim, name=name, **shape) for _ in range(dates)
        )
        self.register_buffer("dates", even_times(equation, 0.0, dates))
        self.to(equation.x0)

    @torch.no_grad()
    def value_at(self, date: int, x: Tensor) -> Tensor:
        if date == len(self.networks):
            return self.equation.g(x)
        inputs = self.units.inputs(self.dates[date].expand(len(x)), x)
        return self.units.centre + self.units.scale * self.networks[date].value(self.units, inputs)

    def raw_value(self) -> float:
        return float(self.value_at(0, self.equation.x0[None]))

    @torch.no_grad()
    def control(self, date: int, x: Tensor, y: Tensor, memory: Any) -> tuple[Tensor, Any]:
        t = self.dates[date].expand(len(x))
        return self.equation.z(t, x, self.networks[date].evaluate(self.units, t, x)[1]), None

    def along(self, x: Tensor, dw: Tensor) -> tuple[Tensor, Tensor]:
        y = torch.stack([self.value_at(date, points) for date, points in enumerate(x)])
        return y, torch.stack([self.control(date, x[date], y[date], None)[0] for date in range(len(dw))])
