"""Deep BSDE's ten networks for Z, and the forward recursion for Y that they steer."""

from typing import Any

import torch
from torch import Tensor, nn

from deepkac.core.calculus import dot, gradients
from deepkac.dynamics.grids import even_times
from deepkac.pde.answer import PathAnswer
from deepkac.pde.equation import Equation
from deepkac.pde.networks.blocks import FeedForward, Recurrent, StackedFeedForward
from deepkac.pde.networks.settings import DESIGNS, Design, Network
from deepkac.pde.networks.units import Units

_Y0_PACE = 3  # Adam moves a parameter by about its rate a step, and Y₀ has further to go than any weight


class SteeredPaths(PathAnswer):
    """Y₀, and Z on each of `dates` equal steps; then Y ← Y − f·h + Z·ΔW. Unless `scaled`, x goes in as it is.

    The per-step family has no network at the first date, where X is x0: its Z₀ is a parameter.
    """

    def __init__(self, equation: Equation, *, name: str, dates: int, scaled: bool, **shape: Any) -> None:
        super().__init__(equation, name=name, dates=dates, scaled=scaled, **shape)
        self.design, self.scaled, self.units = DESIGNS[name], scaled, Units(equation)
        self.register_buffer("dates", even_times(equation, 0.0, dates))
        self.start = nn.Parameter(torch.zeros(()))
        self.first_control = None
        if self.design.family == "per_step":
            self.first_control = nn.Parameter(torch.empty(equation.noise_dim).uniform_(-0.1, 0.1))
        self.network = _build(self.design, equation, dates, Network(**shape), scaled)
        self.by_dates = self.design.sees_y or "factory" in shape  # otherwise all dates go in one batch
        self.to(equation.x0)

    def start_at(self, y0: Tensor) -> None:
        self.start.data.copy_((y0 - self.units.centre) / self._y0_unit())

    def raw_value(self) -> float:
        return float(self._y0().detach())

    @torch.no_grad()
    def control(self, date: int, x: Tensor, y: Tensor, memory: Any) -> tuple[Tensor, Any]:
        return self._control(date, self._features(self.dates[date : date + 1], x[None])[0], y, memory)

    @torch.no_grad()
    def along(self, x: Tensor, dw: Tensor) -> tuple[Tensor, Tensor]:
        if self.by_dates:
            y, z = self._date_by_date(x, dw)
            return torch.stack(y), torch.stack(z)
        controls = self._all_controls(x, learning=False)
        return self._recursion(x, controls, dot(controls, dw)), controls

    def final_y(self, x: Tensor, dw: Tensor) -> Tensor:
        """Y_T (B,), with its gradient in the weights."""
        if self.by_dates:
            return self._date_by_date(x, dw)[0][-1]
        z = self._all_controls(x, learning=True)
        gains, h = dot(z, dw), self.equation.horizon / len(dw)
        y = self._recursion(x, z, gains)
        # The recursion's gradient is that of one sum over all dates, each weighted by ∂Y_T/∂Yₖ₊₁.
        before = y[:-1].flatten().requires_grad_()
        t = self.dates[:-1].repeat_interleave(x.shape[1])
        f = self.equation.f(t, x[:-1].flatten(0, 1), before, z.flatten(0, 1))
        growth = 1 - h * gradients(f, [before], keep_graph=True)[0].view_as(gains)
        influence = torch.cat([growth, torch.ones_like(y[:1])]).flip(0).cumprod(0).flip(0)
        terms = torch.cat([self._y0().expand_as(y[:1]), gains - h * f.view_as(gains)])
        return y[-1] + (influence * (terms - terms.detach())).sum(0)

    @torch.no_grad()
    def _recursion(self, x: Tensor, z: Tensor, gains: Tensor) -> Tensor:
        y = [self._y0().expand(x.shape[1])]
        for t, points, control, gain in zip(self._times(x), x, z, gains, strict=False):
            y.append(self._next_y(t, points, y[-1], control, gain))
        return torch.stack(y)

    def _date_by_date(self, x: Tensor, dw: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        y, z, memory = [self._y0().expand(x.shape[1])], [], None
        for date, (t, features) in enumerate(
            zip(self._times(x), self._features(self.dates[:-1], x[:-1]), strict=False)
        ):
            control, memory = self._control(date, features, y[-1], memory)
            y.append(self._next_y(t, x[date], y[-1], control, dot(control, dw[date])))
            z.append(control)
        return y, z

    def _next_y(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor, gain: Tensor) -> Tensor:
        h = self.equation.horizon / self.settings["dates"]
        return torch.add(y + gain, self.equation.f(t, x, y, z), alpha=-h)

    def _times(self, x: Tensor) -> Tensor:
        return self.dates[:, None].expand(-1, x.shape[1])

    def _y0(self) -> Tensor:
        return self.units.centre + self._y0_unit() * self.start

    def _y0_unit(self) -> Tensor:
        return self.units.scale * (_Y0_PACE if self.scaled else 1)

    def _features(self, dates: Tensor, x: Tensor) -> Tensor:
        """All inputs but Y: (n, B, ·)."""
        t, points = dates.repeat_interleave(x.shape[1]), x.flatten(0, 1)
        columns = [self.units.coordinates(t, points) if self.scaled else points]
        if self.design.family != "per_step":
            columns.append(self.units.time(t)[:, None])
        if self.design.sees_y:
            columns.append(self.units.value(self.equation.g(points))[:, None])
        return (torch.cat(columns, -1) if columns[1:] else columns[0]).unflatten(0, x.shape[:2])

    def _all_controls(self, x: Tensor, *, learning: bool) -> Tensor:
        features = self._features(self.dates[:-1], x[:-1])
        if self.design.family == "lstm":
            return self._z(self.network(features, None)[0])
        later = self._z(self.network(features[1:], slice(None), learning))
        return torch.cat([self._first_z(x.shape[1])[None], later])

    def _control(self, date: int, features: Tensor, y: Tensor, memory: Any) -> tuple[Tensor, Any]:
        if self.design.family == "per_step" and date == 0:
            return self._first_z(len(y)), None
        if self.design.sees_y:
            features = torch.cat([features, self.units.value(y)[:, None]], -1)
        if self.design.family == "lstm":
            (output,), memory = self.network(features[None], memory)
        elif self.design.family == "merged":
            output = self.network(features)
        elif isinstance(self.network, nn.ModuleList):
            output = self.network[date - 1](features)
        else:
            (output,) = self.network(features[None], slice(date - 1, date), False)
        return self._z(output), memory

    def _z(self, output: Tensor) -> Tensor:
        # Divided by d alone, an output has to grow for hundreds of steps before Z is of the right size.
        unit = min(10, self.equation.dim) * self.equation.horizon**-0.5 if self.scaled else 1.0
        return torch.addcmul(self.units.mean_z, output, self.units.spread * (unit / self.equation.dim))

    def _first_z(self, count: int) -> Tensor:
        assert self.first_control is not None
        return (self._z(self.first_control) if self.scaled else self.first_control).expand(count, -1)


def _build(design: Design, equation: Equation, dates: int, network: Network, scaled: bool) -> nn.Module:
    inputs, outputs = equation.dim + (design.family != "per_step") + 2 * design.sees_y, equation.noise_dim
    if design.family == "lstm":
        width, depth, activation = network.sizes.values()
        recurrent = 1 if design.hybrid else depth
        head = FeedForward(width, outputs, width=width, depth=depth - recurrent, activation=activation)
        return Recurrent(inputs, head, width=width, depth=recurrent, residual=design.residual)
    if design.family == "merged":
        return network.block(inputs, outputs, shortcut=design.shortcut, residual=design.residual)
    if design.sees_y or network.factory:
        return nn.ModuleList(network.block(inputs, outputs, residual=True) for _ in range(dates - 1))
    return StackedFeedForward(
        dates - 1, inputs, outputs, normalised=design.normalised, random_start=not scaled, **network.sizes
    )
