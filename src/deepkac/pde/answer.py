"""What a method learned: one point, values along paths, or a function."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from deepkac.core.estimate import Estimate
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.coordinates import Coordinates


class Answer(nn.Module):
    """An estimate of u(0, x0), which is all that the plainest method gives.

    A saved answer is its class's name, its `settings` and its state dict, and it is rebuilt as
    `cls(equation, **settings)`. So `settings` holds plain values only, and scales are buffers. A user's
    function among them is saved by name alone, and must be given again.
    """

    gives: ClassVar[str] = "one point"
    made_with: Mapping[str, Mapping[str, Any]] = frozendict()  # the settings that the solver used; not saved

    def __init__(self, equation: Equation, **settings: Any) -> None:
        super().__init__()
        self.equation, self.settings = equation, settings

    def raw_value(self) -> float:
        """The method's own u(0, x0), before any correction."""
        raise NotImplementedError

    @property
    def solved(self) -> Answer:
        """What was trained, and what the correction works on. Only a `Transformed` answer is not its own."""
        return self


class SampledValue(Answer):
    """A value with the method's own interval, since it gives no z for the correction to work with."""

    numbers: Tensor

    def __init__(self, equation: Equation, value: Estimate | None = None) -> None:
        super().__init__(equation)
        numbers = [value.mean, value.stderr, *value.interval] if value else [0.0] * 4
        self.register_buffer("numbers", torch.tensor(numbers, dtype=torch.float64))

    @property
    def estimate(self) -> Estimate:
        mean, stderr, low, high = self.numbers.tolist()
        return Estimate(mean, stderr, (low, high))

    def raw_value(self) -> float:
        return self.estimate.mean


class PathAnswer(Answer):
    """Knows y and z on its own `dates` (N + 1,), from 0 to T, along paths that start at x0."""

    gives = "values along paths"
    dates: Tensor

    def control(self, date: int, x: Tensor, y: Tensor, memory: Any) -> tuple[Tensor, Any]:
        """z (B, m) at `dates[date]`, and the memory to pass to the next date (None at the first)."""
        raise NotImplementedError

    def along(self, x: Tensor, dw: Tensor) -> tuple[Tensor, Tensor]:
        """y (N + 1, B) and z (N, B, m) on paths x (N + 1, B, d) with increments dw (N, B, m)."""
        raise NotImplementedError


class FunctionAnswer(Answer):
    """Knows u and ∇u at any (t, x) near the paths."""

    gives = "a function"

    def evaluate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """u (B,) and ∇u (B, d), detached."""
        raise NotImplementedError

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        """u alone, which may be cheaper. It keeps any graph that t and x have."""
        raise NotImplementedError

    def gradient(self, t: Tensor, x: Tensor) -> Tensor:
        """∇u (B, d), with its graph to t and x. `evaluate` is faster."""
        x = x.clone() if x.requires_grad else x.detach().requires_grad_()
        return torch.autograd.grad(self.value(t, x).sum(), x, create_graph=True)[0]

    def raw_value(self) -> float:
        x0 = self.equation.x0[None]
        with torch.no_grad():
            return float(self.evaluate(x0.new_zeros(1), x0)[0])

    def outward(self, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """u = φ(v), φ′(v) and φ″(v), from the values v of the `solved` function."""
        return v, torch.ones_like(v), torch.zeros_like(v)


class Transformed(FunctionAnswer):
    """u = φ(v), where the `solved` function v answers another form of the equation."""

    @property
    def solved(self) -> FunctionAnswer:
        raise NotImplementedError

    def mapped(self, value: Estimate) -> tuple[float, list[float], float]:
        """φ at the mean and at the ends of an estimate of v, and φ′ at the mean."""
        raise NotImplementedError

    def evaluate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        v, gradient = self.solved.evaluate(t, x)
        u, slope, _ = self.outward(v)
        return u, gradient.mul_(slope[:, None])

    def value(self, t: Tensor, x: Tensor) -> Tensor:
        return self.outward(self.solved.value(t, x))[0]


class SmoothAnswer(FunctionAnswer):
    """A function that can be put into the PDE: twice differentiable, with ∇u its true gradient."""

    coordinates: Coordinates
    rough: bool  # if not, it may hold g itself, and is only as smooth as g
    unseen: Tensor | float  # if it has this: a change along paths that its derivatives do not show
    aligned: Tensor  # 1 if probes of the Hessian are less noisy when aligned with z, otherwise 0

    def derivatives(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """u (B,), ∇u (B, d) and ∂ₜu (B,), detached."""
        raise NotImplementedError

    def evaluate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.derivatives(t, x)[:2]
