"""The result of a solve."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from deepkac.core.calculus import value_and_gradient
from deepkac.core.errors import InputError, NumericalError
from deepkac.core.estimate import Estimate
from deepkac.core.precision import full_precision
from deepkac.pde.answer import Answer, FunctionAnswer
from deepkac.pde.appraisal.accuracy import Accuracy
from deepkac.pde.appraisal.support import Support
from deepkac.pde.correction.budget import error_bar
from deepkac.pde.nesting import (
    ExtrapolationError,
    Use,
    current_use,
    inherited_error,
    probing,
    shaken,
)
from deepkac.pde.pilot.survey import Traits, pilot_from
from deepkac.pde.problem import PDE
from deepkac.pde.solution import storage
from deepkac.pde.solution.outside import outside_part
from deepkac.pde.solution.points import batch_of, in_chunks


class ToleranceError(NumericalError):
    """The budget ran out before the interval was narrow enough. `solution` is the best that was reached."""

    def __init__(self, message: str, solution: Solution | None = None) -> None:
        super().__init__(message)
        self.solution = solution


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Solution:
    """What `solve` and `assess` return.

    `u`, `grad` and `z` take t (B,) or one number, and x (B, d) or one point (d,), as tensors, arrays or
    numbers. They return tensors on the solve's device, without the batch axis for one point, and can be
    differentiated in t and x. Away from where the solver was trained they raise an `ExtrapolationError`,
    unless told to `extrapolate`.

    Attributes:
        value: u(0, x0), corrected, with a 95% interval.
        raw_value: The method's own u(0, x0), before the correction.
        driverless_value: The value with f = 0, which shows how much f matters.
        accuracy: The stated errors of `u` and `z`, or None if the method gives one point.
        seconds: The time of the whole solve.
        diagnostics: The parts of the half-width, and the work behind it.
    """

    value: Estimate
    raw_value: float
    driverless_value: Estimate
    accuracy: Accuracy | None
    seconds: float
    diagnostics: dict[str, float]
    answer: Answer
    support: Support
    probes: list[Tensor]
    traits: Traits
    recipe: dict[str, Any] | None

    def __post_init__(self) -> None:
        self.answer.zero_grad()
        self.answer.requires_grad_(False)  # a caller's backward pass must end at t and x

    @property
    def gives(self) -> str:
        """What the method knows of u: "one point", "values along paths" or "a function"."""
        return self.answer.gives

    def u(self, t: Any, x: Any, *, extrapolate: bool = False) -> Tensor:
        """The learned u, (B,)."""
        return self._evaluated(t, x, self._u, extrapolate)

    def grad(self, t: Any, x: Any, *, extrapolate: bool = False) -> Tensor:
        """∇u, (B, d)."""
        if self.traits.blind and not extrapolate:
            raise ExtrapolationError(
                "The paths never spread along some direction, and where g or f jumps no slope shows how u "
                "changes along it. Solve with a `region` that spreads every coordinate, or use `z`."
            )
        return self._evaluated(t, x, self._gradient, extrapolate)

    def z(self, t: Any, x: Any, *, extrapolate: bool = False) -> Tensor:
        """σᵀ∇u, (B, m)."""
        return self._evaluated(t, x, self._z, extrapolate)

    @torch.no_grad()
    @full_precision()
    def covers(self, t: Any, x: Any) -> Tensor:
        """Whether each point lies among the paths that the solver was trained on."""
        times, points, is_one = batch_of(self.answer.equation, t, x)
        covered = in_chunks(self.support.covers, times, points)
        return covered[0] if is_one else covered

    @torch.inference_mode(False)
    @full_precision()
    def estimate(self, t: Any, x: Any, *, effort: str = "quick", seed: int = 0) -> Estimate:
        """u at one point, corrected on fresh paths and with an interval of its own, as `value` is."""
        function, equation = self._function(), self.answer.equation
        with torch.no_grad():
            times, places, _ = batch_of(equation, t, x)
        if len(times) > 1:
            raise InputError(f"estimate takes one point; got {len(times)}. Call it once for each.")
        if times[0] >= equation.horizon:
            return Estimate.around(float(equation.g(places)), 0.0)
        start, place, steps = float(times), places[0].clone(), self.traits.process_steps
        with probing():
            pilot = pilot_from(function.solved.equation, steps, start, place, seed)
        inherited = inherited_error(equation, pilot.t[::2, 0], pilot.x[::2, :64])
        try:
            with probing():
                value = error_bar(function, pilot, start, place, effort=effort, seed=seed).value
        except NumericalError as error:
            if self.support.covers(times, places):
                raise
            raise NumericalError(
                "This point is too far from where the solver was trained for a value to be vouched for. "
                "Solve again with a `region` that holds it, or with it as x0."
            ) from error
        return value.widened(inherited)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `load` opens. An older file is replaced only once the new one is whole."""
        storage.write(path, vars(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A catalogue equation is made of closures, so its solution is pickled as it is saved: by name."""
        if self.recipe is None:
            return super().__reduce_ex__(protocol)
        parts = {outside.keyword: outside.part} if (outside := outside_part(self.answer)) else {}
        return _unpickled, (storage.to_bytes(vars(self)), self.answer.equation.device, parts)

    def __repr__(self) -> str:
        gives = f"{self.gives}, with {self.accuracy}" if self.accuracy else self.gives
        return f"Solution(value={self.value}, with f = 0: {self.driverless_value}, gives {gives})"

    def _function(self) -> FunctionAnswer:
        if not isinstance(self.answer, FunctionAnswer):
            raise InputError(
                f"This solver gives {self.gives}, not a function of (t, x). Read `value`, or solve with "
                "solver='fixed_point'."
            )
        return self.answer

    def _u(self, t: Tensor, x: Tensor) -> Tensor:
        u = self._function().value(t, x)
        if (at_end := t >= self.answer.equation.horizon).any():
            u[at_end] = self.answer.equation.g(x[at_end])
        return u

    def _gradient(self, t: Tensor, x: Tensor) -> Tensor:
        function, g, with_graph = self._function(), self.answer.equation.g, torch.is_grad_enabled()
        gradient = function.gradient(t, x) if with_graph else function.evaluate(t, x)[1]
        if not (at_end := t >= self.answer.equation.horizon).any():
            return gradient
        slopes = _graphed_gradient(g, x[at_end]) if with_graph else value_and_gradient(g, x[at_end])[1]
        return gradient.index_put((at_end,), slopes)

    def _z(self, t: Tensor, x: Tensor) -> Tensor:
        return self.answer.equation.z(t, x, self._gradient(t, x))

    def _evaluated(
        self, t: Any, x: Any, function: Callable[[Tensor, Tensor], Tensor], extrapolate: bool
    ) -> Tensor:
        def on_copies(t: Tensor, x: Tensor) -> Tensor:  # autograd refuses what was made in inference mode
            return function(t.clone(), x.clone() if x.is_inference() else x)

        equation, use = self._function().equation, current_use.get()
        with_graph = torch.is_grad_enabled() and any(getattr(part, "requires_grad", False) for part in (t, x))
        with torch.inference_mode(False), torch.set_grad_enabled(with_graph), full_precision():
            times, points, is_one = batch_of(equation, t, x)
            if use is Use.CHECKED and not extrapolate:
                self._require_covered(times.detach(), points.detach())
            with probing():
                values = in_chunks(on_copies, times, points)
        if use is Use.SHAKEN and self.accuracy:
            values = shaken(values, self.accuracy.u if values.ndim == 1 else self.accuracy.z)
        if getattr(x, "dtype", None) != values.dtype:
            values = values.to(equation.given_dtype)
        return values[0] if is_one else values

    def _require_covered(self, t: Tensor, x: Tensor) -> None:
        strays = ~in_chunks(self.support.covers, t, x) & (t < self.answer.equation.horizon)
        if count := int(strays.sum()):
            first = int(strays.nonzero()[0])
            raise ExtrapolationError(
                f"{count} of {len(t)} points lie away from the paths that the solver was trained on, where "
                f"its function may be anything; the first is row {first}, at t = {float(t[first]):.4g}. "
                "Solve with a `region` of starting points whose paths reach them. `covers` tells which "
                "points these are, `estimate` gives one an interval, and `extrapolate=True` skips this check."
            )


@torch.inference_mode(False)
def load(
    path: str | os.PathLike[str],
    pde: PDE | None = None,
    *,
    device: str | torch.device | None = None,
    solver: Any = None,
    network: Any = None,
    u: Any = None,
) -> Solution:
    """Open a saved solution. A file holds no code, so whatever was your own must be given again.

    Args:
        path: The file.
        pde: The equation, unless it is from the catalogue.
        device: By default, that of x0.
        solver: Your own solver: an instance, or its class if its settings were plain keywords.
        network: Your own network's factory, if a built-in solver trained it.
        u: The function or module that was assessed. A module's copy gets the saved weights.

    Raises:
        InputError: The file is damaged, or was made for another equation or with other code.
    """
    return Solution(**storage.read(path, pde, device, {"solver": solver, "network": network, "u": u}))


@torch.inference_mode(False)
def _unpickled(data: bytes, device: torch.device, parts: dict[str, Any]) -> Solution:
    return Solution(**storage.from_bytes(data, device, parts))


def _graphed_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    x = x.requires_grad_()
    if not (values := function(x)).requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(values.sum(), x, create_graph=True, materialize_grads=True)[0]
