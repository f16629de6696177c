"""A structured network as a function u(t, x), in the equation's own units."""

from typing import Any

import torch
from torch import Tensor

from deepkac.core.calculus import value_and_gradient
from deepkac.pde.answer import SmoothAnswer
from deepkac.pde.equation import Equation
from deepkac.pde.networks.outside import OutsideNetwork
from deepkac.pde.networks.structured import StructuredNetwork
from deepkac.pde.pilot.coordinates import Coordinates
from deepkac.pde.pilot.survey import Pilot


class StructuredFunction(SmoothAnswer):
    """u = mean + scale·(G + remaining·network), where G is the centred and scaled g, so that u(T, ·) = g.

    If `faded`, G is multiplied by the square of the elapsed time, for a g that is wild where paths start
    but not where they end. If `rough`, u = mean + scale·network, and g is only approached.
    The network works in float32 on centred inputs, whatever the equation's dtype.
    """

    g_mean: Tensor
    scale: Tensor

    def __init__(
        self,
        equation: Equation,
        *,
        rough: bool,
        faded: bool,
        events: list[list[float]] | None = None,
        **shape: Any,
    ) -> None:
        """`shape` is a `width` and a `depth`, or a user's `factory`."""
        super().__init__(equation, rough=rough, faded=faded, events=events, **shape)
        self.rough, self.faded, self.coordinates = rough, faded, Coordinates(equation)
        self.network = (
            OutsideNetwork(shape["factory"], equation.dim, rough=rough, events=events)
            if "factory" in shape
            else StructuredNetwork(
                equation.dim, rough=rough, logarithmic=self.coordinates.logarithmic, events=events, **shape
            )
        ).to(equation.device, torch.float32)
        self.register_buffer("g_mean", equation.x0.new_zeros(()))
        self.register_buffer("scale", equation.x0.new_ones(()))
        self.register_buffer("aligned", equation.x0.new_ones(()))

    def start_from(self, pilot: Pilot) -> None:
        equation, coordinates = self.equation, self.coordinates
        coordinates.fit(pilot)
        self.g_mean.copy_(pilot.g[-1].mean())
        self.scale.fill_(pilot.u_scale)
        t, x, g, slopes = (
            values[2::2].flatten(0, 1) for values in (pilot.t, pilot.x, pilot.g, pilot.g_gradient)
        )
        remaining, xi, scaled_g = self._remaining(t), self._xi(t, x), self._scaled(g)
        z = equation.z(t, x, slopes)
        f_slopes = value_and_gradient(lambda x: equation.f(t, x, g, z), x)[1] * equation.horizon / 2
        signs = (torch.rand_like(t)[:, None] - 0.5).sign()
        sampled = ((slopes + signs * f_slopes) * coordinates.stretch(x) / self.scale).float().clamp(-30, 30)
        if not slopes.any():  # slopes do not show a jump, but the regression of g on ξ does
            sampled += xi @ (scaled_g - scaled_g.mean()) / len(t)
        centre, spread = (coordinates.first + coordinates.travel).float(), coordinates.spread.float()
        feature = scaled_g * self._presence(remaining)
        self.network.start_from(self.network.clock(remaining), xi, feature[None], sampled, centre, spread)

    def derivatives(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        remaining = self._remaining(t).requires_grad_()
        u, gradient, (by_xi, by_remaining) = self._differentiate(remaining, t, x)
        rate = self.coordinates.velocity @ by_xi - by_remaining / self.equation.horizon
        return u, gradient, self.scale * rate

    def evaluate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._differentiate(self._remaining(t), t, x)[:2]

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        g = None if self.rough else self._scaled(self.equation.g(x))
        return self.g_mean + self.scale * self._output(self._remaining(t), self._xi(t, x), g).to(x.dtype)

    def examples(self, t: Tensor, x: Tensor, u: Tensor, gradient: Tensor) -> list[Tensor]:
        """Labelled points in the network's units, one column a point, as `misfits` takes them."""
        remaining, stretch = self._remaining(t), self.coordinates.stretch(x) / self.scale
        columns = [
            self.network.clock(remaining),
            self._xi(t, x),
            self._scaled(u),
            (gradient * stretch).float().T,
        ]
        if self.rough:
            return columns
        g, g_gradient = self.equation.g.linearised(x)
        presence = self._presence(remaining)
        feature, feature_slope = presence * self._scaled(g), presence * (g_gradient * stretch).float().T
        columns[2:] = columns[2] - feature, columns[3] - feature_slope
        return [*columns, feature[None], feature_slope, remaining]

    def misfits(
        self, time: Tensor, xi: Tensor, value: Tensor, slope: Tensor, *of_g: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The squared errors (B,) in u and in its gradient, each with a graph to the weights.

        The second's derivative is that of the network's slope along its own error. A finite difference
        gives it in half the time that differentiating twice takes.
        """
        g, g_slope, factor = of_g or (xi, None, torch.ones_like(value))
        inputs = [xi.detach().requires_grad_(), g.detach().requires_grad_()]
        output = self.network(time, *inputs)
        found = torch.autograd.grad(output, inputs[: 1 + bool(of_g)], factor, retain_graph=True)
        error = found[0] - slope if g_slope is None else (found[0] - slope).addcmul_(found[1], g_slope)
        square = (error * error).sum(0)
        reach = (square + (1e-2 * square.mean() + 1e-20)).rsqrt_().mul_(0.01)
        reach[::2].neg_()  # the difference is one-sided, and its bias cancels between the two sides
        shift = error.mul_(reach)
        moved = self.network(time, xi + shift, g if g_slope is None else g + (shift * g_slope).sum(0))
        change = (moved - output) * (2 * factor / reach)
        return (output * factor - value).square(), change + (square - change.detach())

    @torch.enable_grad()
    def _differentiate(self, remaining: Tensor, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """u, ∇u, and the scaled u's derivatives in ξ and, if it asks for one, in `remaining`."""
        xi = self._xi(t, x).requires_grad_()
        wanted = [xi, remaining] if remaining.requires_grad else [xi]
        if not self.rough:
            g, g_gradient = self.equation.g.linearised(x)
            wanted.append(self._scaled(g).requires_grad_())
        output = self._output(remaining, xi, None if self.rough else wanted[-1])
        found = [part.to(x.dtype) for part in torch.autograd.grad(output, wanted, torch.ones_like(output))]
        gradient = torch.mul(found[0].T, self.scale / self.coordinates.stretch(x), out=x.new_empty(x.shape))
        if not self.rough:
            gradient.addcmul_(found.pop()[:, None], g_gradient)
        return self.g_mean + self.scale * output.detach().to(x.dtype), gradient, found

    def _output(self, remaining: Tensor, xi: Tensor, g: Tensor | None) -> Tensor:
        """The scaled u, from the scaled g unless that is rough."""
        time = self.network.clock(remaining)
        if g is None:
            return self.network(time, xi, xi)
        feature = self._presence(remaining) * g
        return feature + remaining * self.network(time, xi, feature[None])

    def _presence(self, remaining: Tensor) -> Tensor | float:
        return (1 - remaining).square() if self.faded else 1.0

    def _remaining(self, t: Tensor) -> Tensor:
        return ((self.equation.horizon - t) / self.equation.horizon).float()

    def _xi(self, t: Tensor, x: Tensor) -> Tensor:
        xi = self.coordinates(t, x).float().T
        # Matrix products take either layout, so only layers that work on each coordinate are worth a copy.
        return xi.contiguous() if self.network.sums or self.network.extremes else xi

    def _scaled(self, u: Tensor) -> Tensor:
        return ((u - self.g_mean) / self.scale).float()
