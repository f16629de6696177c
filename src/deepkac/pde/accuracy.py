"""Errors of an answer against a reference, along fresh paths of the process."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from deepkac.core.chunks import rows_at_once
from deepkac.core.estimate import Estimate
from deepkac.core.outside import evaluating
from deepkac.dynamics.grids import substeps_for
from deepkac.dynamics.rollout import paths_on, sample_at
from deepkac.pde.answer import Answer, FunctionAnswer, PathAnswer
from deepkac.pde.appraisal.smooth import LAST_TIME
from deepkac.pde.nesting import probing
from deepkac.pde.pilot.precision import equation_for
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.problem import PDE

_TRACE_DATES = 100


@dataclass(frozen=True)
class Traces:
    """u (N, B) and z (N, B, m) at times t (N,) along a few paths, with the reference's if there is one."""

    t: Tensor
    u: Tensor
    z: Tensor
    reference_u: Tensor | None
    reference_z: Tensor | None


class Scorer:
    """Scores answers to one equation. Points and reference values are computed once, and on the CPU.

    `value` stands in for the reference's u(0, x0), as a Monte-Carlo baseline does where there is none.
    """

    @probing()
    def __init__(self, pde: PDE, *, value: Estimate | None = None, points: int = 4096) -> None:
        self._points = points
        self._equation, self._value = equation_for(pde), value
        self._reference = getattr(pde, "reference", None)
        self._on_dates: dict[tuple[float, ...], tuple[Tensor, Tensor, Tensor, Tensor]] = {}

    @property
    def value(self) -> Estimate | None:
        """The u(0, x0) that errors are measured from."""
        return self._value or (self._reference.value if self._reference else None)

    @probing()
    def errors(self, answer: Answer, value: Estimate | None = None) -> dict[str, float]:
        """The measures that the reference and the answer allow. Each is absolute where the truth is zero.

        - `value`, `raw_value`: relative errors of the corrected `value` and of the method's own u(0, x0).
        - `u`, `z`: relative L² errors at points (t, X_t), or on the answer's own dates.
        - `z0`: the relative error of z(0, x0).
        - `path_y`, `path_z`: E∫|ΔY|dt and E∫|ΔZ|²dt.
        """
        with evaluating(answer):
            return self._errors(answer, value)

    def _errors(self, answer: Answer, value: Estimate | None) -> dict[str, float]:
        errors = {}
        if (truth := self.value) is not None:
            values = {"raw_value": answer.raw_value()} | ({} if value is None else {"value": value.mean})
            errors = {name: abs(mean - truth.mean) / (abs(truth.mean) or 1) for name, mean in values.items()}
        if not (self._knows_function and isinstance(answer, FunctionAnswer | PathAnswer)):
            return errors
        if isinstance(answer, PathAnswer):
            x, dw, true_u, true_z = self._paths_with_truth(answer.dates.cpu())
            u, z = (values.flatten(0, 1) for values in _along(answer, x, dw))
        else:
            t, x, true_u, true_z = self._points_with_truth
            u, z = _at(answer, t, x)
        u_gap, z_gaps = u - true_u, (z - true_z).norm(dim=-1).double()
        z_sizes, horizon = true_z.norm(dim=-1).double(), self._equation.horizon
        # Row 0 is (0, x0) in both cases. A z that is zero by symmetry comes out as rounding error.
        z0_size = float(z_sizes[0]) if z_sizes[0] > 1e-9 * z_sizes.mean() else 1.0
        return errors | {
            "u": float(u_gap.norm()) / (float(true_u.norm()) or 1),
            "z": float(z_gaps.norm()) / (float(z_sizes.norm()) or 1),
            "z0": float(z_gaps[0]) / z0_size,
            "path_y": horizon * float(u_gap.abs().mean()),
            "path_z": horizon * float(z_gaps.square().mean()),
        }

    @probing()
    def traces(self, answer: Answer, paths: int = 4) -> Traces | None:
        """What a figure needs, or None if the answer is only one point."""
        if isinstance(answer, PathAnswer):
            dates = answer.dates.cpu()
            x, dw = self._paths(dates, paths)
            u, z = _along(answer, x, dw)
        elif isinstance(answer, FunctionAnswer):
            dates = torch.linspace(0, self._equation.horizon, _TRACE_DATES + 1, dtype=self._equation.dtype)
            x, _ = self._paths(dates, paths)
            u, z = (values.unflatten(0, (-1, paths)) for values in _at(answer, *_before_end(dates, x)))
        else:
            return None
        if not self._knows_function:
            return Traces(dates[:-1], u, z, None, None)
        true_u, true_z = self._truth(*_before_end(dates, x))
        return Traces(dates[:-1], u, z, true_u.view_as(u), true_z.view_as(z))

    @property
    def _knows_function(self) -> bool:
        return self._reference is not None and self._reference.is_function

    @cached_property
    def _process_steps(self) -> int:
        return 1 if self._equation.process.exact else run_pilot(self._equation, 0).process_steps

    @cached_property
    def _points_with_truth(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        equation, noise = self._equation, self._equation.noise(0, "accuracy")
        t = torch.linspace(0, LAST_TIME * equation.horizon, self._points, dtype=equation.dtype)
        x = sample_at(equation, t, self._process_steps, noise)
        return t, x, *self._truth(t, x)

    def _paths_with_truth(self, dates: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        key = tuple(dates.tolist())
        if key not in self._on_dates:
            x, dw = self._paths(dates, math.ceil(self._points / min(16, len(dates) - 1)))
            self._on_dates[key] = x, dw, *self._truth(*_before_end(dates, x))
        return self._on_dates[key]

    def _paths(self, dates: Tensor, count: int) -> tuple[Tensor, Tensor]:
        equation, substeps = self._equation, substeps_for(len(dates) - 1, self._process_steps)
        return paths_on(
            equation, equation.x0.expand(count, -1), dates, substeps, equation.noise(0, "accuracy")
        )

    def _truth(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        assert self._reference is not None
        gradient = self._reference.grad(t, x).to(x.dtype)
        return self._reference.u(t, x), self._equation.z(t, x, gradient)


def _before_end(dates: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    return dates[:-1].repeat_interleave(x.shape[1]), x[:-1].flatten(0, 1)


@torch.no_grad()
def _along(answer: PathAnswer, x: Tensor, dw: Tensor) -> tuple[Tensor, Tensor]:
    y, z = answer.along(x.to(answer.equation.x0), dw.to(answer.equation.x0))
    return y[:-1].cpu(), z.cpu()


@torch.no_grad()
def _at(answer: FunctionAnswer, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    rows, like, u, z = rows_at_once(x.shape[1]), answer.equation.x0, [], []
    for times, points in zip(t.to(like).split(rows), x.to(like).split(rows), strict=True):
        values, gradient = answer.evaluate(times, points)
        u.append(values.cpu())
        z.append(answer.equation.z(times, points, gradient).cpu())
    return torch.cat(u), torch.cat(z)
