"""A user's own function u(t, x) as an answer."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from deepkac.core.calculus import dot, gradients, value_and_gradient
from deepkac.core.contract import call_checked
from deepkac.pde.answer import FunctionAnswer, SmoothAnswer
from deepkac.pde.correction.residual import choose_probes
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.coordinates import Coordinates
from deepkac.pde.pilot.differences import Differenced
from deepkac.pde.pilot.irregularity import smoothness_on_paths
from deepkac.pde.pilot.slope_check import misleads_in, scale_of
from deepkac.pde.pilot.smoothness import Smoothness
from deepkac.pde.pilot.survey import Pilot

type Function = Callable[[Tensor, Tensor], Tensor]

_NODES = 16
_ROUNDED = 1e-5  # of u: a change this small may be rounding, and is only allowed for


class GivenFunction(FunctionAnswer):
    """Any `u`. With `slope_scales`, one for each coordinate, its gradient comes from differences."""

    def __init__(self, equation: Equation, *, u: Function, slope_scales: list[float] | None = None) -> None:
        super().__init__(equation, u=u, slope_scales=slope_scales)
        self.u, self.slope_scales = u, equation.x0.new_tensor(slope_scales) if slope_scales else None
        # Only a module can follow an equation into float64.
        self.precision = equation.dtype if isinstance(u, nn.Module) else equation.given_dtype

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        # A closed form is often 0/0 at T itself.
        last = self.equation.horizon * (1 - 2 * torch.finfo(self.precision).eps)
        t = t + (t.clamp(max=last) - t).detach()
        function = (
            self._call if self.slope_scales is None else Differenced(self._call, {1: self.slope_scales})
        )
        return function(t, x) + 0 * x[:, 0]  # a new tensor, which has a gradient even where u is constant

    def evaluate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        return value_and_gradient(lambda x: self.value(t, x), x)

    def _call(self, t: Tensor, x: Tensor) -> Tensor:
        return self.u(t.to(self.precision), x.to(self.precision)).to(x.dtype)


class SmoothGivenFunction(GivenFunction, SmoothAnswer):
    """One that can be put into the PDE, which makes for a far narrower interval."""

    rough = False

    def __init__(self, equation: Equation, *, u: Function, slope_scales: None = None) -> None:
        super().__init__(equation, u=u)
        self.coordinates = Coordinates(equation)
        self.register_buffer("aligned", equation.x0.new_ones(()))
        self.register_buffer("unseen", equation.x0.new_zeros(()))

    def derivatives(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.enable_grad():
            t, x = t.detach().requires_grad_(), x.detach().requires_grad_()
            u = self.value(t, x)
        rate, gradient = gradients(u, [t, x])
        return u.detach(), gradient, rate


def check_function(name: str, answer: GivenFunction, pilot: Pilot) -> None:
    t, x = (part.to(answer.precision) for part in _points(pilot))
    call_checked(name, answer.u, {"t": t, "x": x}, {"B": len(t)})


@torch.no_grad()
def examined(answer: GivenFunction, pilot: Pilot) -> GivenFunction:
    """The same function, as the kind of answer that it proves to be on the pilot's paths.

    The PDE's residual misses what happens at a kink or a jump, so any doubt about u or g rules it out.
    """
    equation, (t, x) = answer.equation, _points(pilot)
    noise = equation.noise(0, "slopes")
    if misleads_in(answer.value, [t, x], 1, scale_of(x), noise):
        return GivenFunction(equation, u=answer.u, slope_scales=scale_of(x).tolist())
    if pilot.rough or answer.precision != equation.dtype:
        return answer
    smooth = SmoothGivenFunction(equation, u=answer.u)
    unseen, size = _unseen_change(smooth, pilot), pilot.u_scale + float(answer.value(t, x).abs().mean())
    if (
        not unseen < _ROUNDED * size
        or smoothness_on_paths(answer.value, pilot.t, pilot.x) != Smoothness.SMOOTH
    ):
        return answer
    smooth.unseen += unseen * math.exp(min(max(pilot.difficulty.growth, 0.0), 20.0))
    smooth.coordinates.fit(pilot)
    choose_probes(smooth, t, x, noise)
    return smooth


def _unseen_change(answer: SmoothAnswer, pilot: Pilot) -> float:
    """By how much u changes along a path beyond the integral of its derivatives, which is all that R holds.

    A jump, a table by date or a detached term shows here in full, however small each of its steps is.
    """
    (t, later), (x, ends) = ((part[:-1].flatten(0, 1), part[1:].flatten(0, 1)) for part in (pilot.t, pilot.x))
    gaps = answer.value(later, ends).double() - answer.value(t, x)
    for node, weight in zip(*np.polynomial.legendre.leggauss(_NODES), strict=True):
        share = float(node + 1) / 2
        _, gradient, rate = answer.derivatives(t.lerp(later, share), x.lerp(ends, share))
        gaps -= float(weight) / 2 * (rate * (later - t) + dot(gradient, ends - x))
    return float(gaps.abs().mean()) * (len(pilot.t) - 1)


def _points(pilot: Pilot) -> tuple[Tensor, Tensor]:
    """Some 250 points of the paths, well inside (0, T)."""
    t, x = pilot.t[1:-1].flatten(), pilot.x[1:-1].flatten(0, 1)
    return t[:: 1 + len(t) // 250], x[:: 1 + len(t) // 250]
