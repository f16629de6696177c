"""The result of a solve."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from deepkac.core.errors import InputError, NumericalError
from deepkac.core.estimate import Estimate
from deepkac.core.precision import full_precision
from deepkac.pde import storage
from deepkac.pde.answer import Answer, FunctionAnswer
from deepkac.pde.calculus import value_and_gradient
from deepkac.pde.contract import as_numbers
from deepkac.pde.equation import Equation
from deepkac.pde.error_bar.budget import error_bar
from deepkac.pde.footprint import Footprint
from deepkac.pde.logarithm import as_solved
from deepkac.pde.pilot import Traits, pilot_from
from deepkac.pde.problem import PDE

_CHUNK_NUMBERS = 2**19


class ExtrapolationWarning(UserWarning):
    """A solution was evaluated far from where it was trained."""


class ToleranceError(NumericalError):
    """The budget ran out before the interval was narrow enough. `solution` is the best that was reached."""

    def __init__(self, message: str, solution: Solution | None = None) -> None:
        super().__init__(message)
        self.solution = solution


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Solution:
    """`value` is u(0, x0) with a 95% interval. `raw_value` is the method's own, before the correction.

    `u`, `grad` and `z` take t (B,) or one number, and x (B, d) or one point (d,), as tensors, arrays or
    numbers. They return tensors on the solve's device, without the batch axis for one point.
    """

    value: Estimate
    raw_value: float
    driverless_value: Estimate
    seconds: float
    diagnostics: dict[str, float]
    answer: Answer
    footprint: Footprint
    traits: Traits
    recipe: dict[str, Any] | None

    @property
    def gives(self) -> str:
        """What the method knows of u: "one point", "values along paths" or "a function"."""
        return self.answer.gives

    def u(self, t: Any, x: Any) -> Tensor:
        return self._evaluated(t, x, self._u)

    def grad(self, t: Any, x: Any) -> Tensor:
        return self._evaluated(t, x, self._gradient)

    def z(self, t: Any, x: Any) -> Tensor:
        """σᵀ∇u."""
        return self._evaluated(t, x, lambda t, x: self.answer.equation.z(t, x, self._gradient(t, x)))

    @full_precision()
    def covers(self, t: Any, x: Any) -> Tensor:
        """Whether each point lies among the paths that the solver was trained on."""
        return _in_chunks(self.footprint.covers, *_batch(self.answer.equation, t, x))

    @torch.inference_mode(False)
    @full_precision()
    def estimate(self, t: Any, x: Any, *, effort: str = "quick", seed: int = 0) -> Estimate:
        """u at one point, corrected on fresh paths and with an interval of its own, as `value` is."""
        function, equation = self._function(), self.answer.equation
        times, places, _ = _batch(equation, t, x)
        if len(times) > 1:
            raise InputError(f"estimate takes one point; got {len(times)}. Call it once for each.")
        if times[0] >= equation.horizon:
            return Estimate.around(float(equation.g(places)), 0.0)
        start, place = float(times), places[0].clone()
        traits = pilot_from(as_solved(function).equation, self.traits.process_steps, start, place, seed)
        try:
            return error_bar(function, traits, start, place, effort=effort, seed=seed).value
        except NumericalError as error:
            if self.footprint.covers(times, places):
                raise
            raise NumericalError(
                "This point is too far from where the solver was trained for a value to be vouched for. "
                "Solve again with a `region` that holds it, or with it as x0."
            ) from error

    def save(self, path: str | os.PathLike[str]) -> None:
        storage.write(path, vars(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A catalogue equation is made of closures, so its solution is pickled as it is saved: by name."""
        if self.recipe is None:
            return super().__reduce_ex__(protocol)
        return _unpickled, (storage.to_bytes(vars(self)), self.answer.equation.device)

    def __repr__(self) -> str:
        return f"Solution(value={self.value}, with f = 0: {self.driverless_value}, gives {self.gives})"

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
            u[at_end] = self.answer.equation.g(x[at_end]).detach()
        return u

    def _gradient(self, t: Tensor, x: Tensor) -> Tensor:
        gradient = self._function().evaluate(t, x)[1]
        if (at_end := t >= self.answer.equation.horizon).any():
            gradient[at_end] = value_and_gradient(self.answer.equation.g, x[at_end])[1]
        return gradient

    @torch.inference_mode(False)
    @full_precision()
    def _evaluated(self, t: Any, x: Any, function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        equation, strays = self._function().equation, []
        times, points, is_one = _batch(equation, t, x)

        def watched(t: Tensor, x: Tensor) -> Tensor:
            strays.append((~self.footprint.covers(t, x) & (t < equation.horizon)).sum())
            # Autograd refuses what was made in inference mode.
            return function(t.clone(), x.clone() if x.is_inference() else x).detach()

        result = _in_chunks(watched, times, points, is_one)
        if count := int(sum(strays)):
            warnings.warn(
                f"{count} of {len(times)} points lie far from where the solver was trained, and their "
                "values may be far off. Solve with a `region` that holds them, or use `estimate`.",
                ExtrapolationWarning,
                stacklevel=5,
            )
        return result


@torch.inference_mode(False)
def load(
    path: str | os.PathLike[str], pde: PDE | None = None, *, device: str | torch.device | None = None
) -> Solution:
    """A saved solution. A file holds no code, so give its `pde` again, unless that is from the catalogue."""
    return Solution(**storage.read(path, pde, device))


@torch.inference_mode(False)
def _unpickled(data: bytes, device: torch.device) -> Solution:
    return Solution(**storage.from_bytes(data, device))


def _in_chunks(function: Callable[[Tensor, Tensor], Tensor], t: Tensor, x: Tensor, is_one: bool) -> Tensor:
    rows = min(8192, max(1, _CHUNK_NUMBERS // x.shape[1]))
    first = function(t[:rows], x[:rows])
    result = first.new_empty(len(t), *first.shape[1:])
    result[:rows] = first
    for start in range(rows, len(t), rows):
        result[start : start + rows] = function(t[start : start + rows], x[start : start + rows])
    return result[0] if is_one else result


def _batch(equation: Equation, t: Any, x: Any) -> tuple[Tensor, Tensor, bool]:
    """t (B,) and x (B, d), and whether the caller gave one point."""
    times, points = (as_numbers(*named, equation.dtype).to(equation.device) for named in (("t", t), ("x", x)))
    if equation.dim == 1 and points.shape[-1:] != (1,) and points.ndim <= 1:
        points = points[..., None]
    counts = {*times.shape, *points.shape[:-1]} - {1}
    if times.ndim > 1 or points.ndim > 2 or points.shape[-1:] != (equation.dim,) or len(counts) > 1:
        raise InputError(
            f"t has shape {tuple(times.shape)} and x {tuple(points.shape)}. Give t as (B,) or one number, "
            f"and x as (B, {equation.dim}) or one point ({equation.dim},)."
        )
    if ((times < 0) | (times > equation.horizon * (1 + 1e-6))).any():
        raise InputError(f"t must lie between 0 and the horizon, {equation.horizon:g}.")
    process, least = equation.process, points.amin() if points.numel() else points.new_ones(())
    if not process.chart(least).isfinite() or least < 0 < process.confine(least):
        raise InputError("x must be positive, because the process is.")
    count, is_one = counts.pop() if counts else 1, times.ndim == 0 and points.ndim == 1
    return times.clamp(max=equation.horizon).expand(count), points.expand(count, equation.dim), is_one
