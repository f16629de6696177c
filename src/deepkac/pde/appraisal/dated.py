"""The errors of an answer that cannot be put into the PDE, from its increments along paths.

Paths that branch off at a point give independent corrections of û there. Nudged apart on the same noise, two
of them also give the true z along the line between them.
"""

import torch
from torch import Tensor

from deepkac.core.calculus import dot, tail_sums
from deepkac.core.chunks import paths_at_once
from deepkac.core.noise import Noise
from deepkac.dynamics.grids import even_times, increments, subdivided, substeps_for
from deepkac.dynamics.rollout import paths_on, simulate
from deepkac.pde.answer import FunctionAnswer, PathAnswer
from deepkac.pde.appraisal.squares import MeanSquare, MeanSquares, cross_products
from deepkac.pde.pilot.survey import Traits

_DATES, _REPEATS = 24, 8
_NUDGE = 0.1  # of the spread that paths have still to gain


def dated_squares(
    answer: FunctionAnswer | PathAnswer, traits: Traits, evaluations: int, noise: Noise
) -> MeanSquares:
    """With about so many `evaluations` of the network, on the answer's own dates if it has any."""
    equation = answer.equation
    dates = answer.dates if isinstance(answer, PathAnswer) else even_times(equation, 0.0, _DATES)
    branches = 2 * _REPEATS * len(dates)
    count = max(32, evaluations // branches)
    date = torch.arange(count, device=equation.device) * (len(dates) - 1) // count
    substeps = substeps_for(len(dates) - 1, traits.process_steps)
    size = paths_at_once(8 * branches * max(equation.dim, equation.noise_dim), equation.device)
    found = [_at_dates(answer, dates, substeps, part, noise) for part in date.split(size)]
    u_errors, z_errors, u_squares, z_squares = torch.cat(found, 1)
    weights = torch.full_like(u_errors, 1 / count)
    return MeanSquares(
        MeanSquare.of(u_errors, weights),
        MeanSquare.of(z_errors, weights),
        float(u_squares.nanmean()),
        float(z_squares.nanmean()),
    )


def _at_dates(
    answer: FunctionAnswer | PathAnswer, dates: Tensor, substeps: int, date: Tensor, noise: Noise
) -> Tensor:
    """The four squares (4, B) on B paths, each at its own `date`. A network may remember the whole path."""
    equation, count = answer.equation, len(date)
    rows = torch.arange(count, device=equation.device)
    starts = (
        equation.x0.expand(count, -1) if isinstance(answer, PathAnswer) else equation.starts(count, noise)
    )
    trunk_x, trunk_dw = paths_on(equation, starts, dates, substeps, noise)
    trunk_y, trunk_z = _along(answer, dates, trunk_x, trunk_dw)
    t, point, own_z = dates[date], trunk_x[date, rows], trunk_z[date, rows].double()
    direction, reach = noise.normal(count, equation.noise_dim).sign_(), _NUDGE * (equation.horizon - t).sqrt()
    shift = equation.process.dispersion(t, point).times(direction * reach[:, None])
    ends = torch.stack([equation.process.confine(point + side * shift) for side in (1, -1)])

    def branched(trunk: Tensor) -> Tensor:
        return trunk.repeat(*[1] * (trunk.ndim - 2), 2 * _REPEATS, 1)

    ends, begins = ends.repeat(1, _REPEATS, 1).flatten(0, 1), date.repeat(2 * _REPEATS)
    states, noises = [torch.where(begins[:, None] == 0, ends, branched(starts))], []
    for index in range(len(dates) - 1):
        times = subdivided(dates[index : index + 2], substeps)
        shocks = increments(equation, times, _REPEATS * count, noise).repeat(1, 2, 1)
        x, dw = simulate(equation, states[-1], times, shocks)[-1], shocks.sum(0)
        is_shared = begins[:, None] > index
        noises.append(torch.where(is_shared, branched(trunk_dw[index]), dw))
        x = torch.where(is_shared, branched(trunk_x[index + 1]), x)
        states.append(torch.where(begins[:, None] == index + 1, ends, x))
    y, corrections = _corrections(answer, dates, torch.stack(states), torch.stack(noises))
    own, corrections = (part.gather(0, begins[None]).view(2, _REPEATS, count) for part in (y, corrections))
    values = own + corrections
    u_errors = corrections.mean(0)
    z_errors = (values[0] - values[1]) / (2 * reach) - dot(own_z, direction)
    errors = [cross_products(part, part) for part in (u_errors, z_errors)]
    return torch.stack([*errors, trunk_y[date, rows].double().square(), dot(own_z, own_z)])


def _corrections(
    answer: FunctionAnswer | PathAnswer, dates: Tensor, x: Tensor, dw: Tensor
) -> tuple[Tensor, Tensor]:
    """y (N, B), and Newton's correction to it from each date on, with Girsanov's weights for ∂f/∂z."""
    equation, h = answer.equation, dates.diff()[:, None]
    y, z = _along(answer, dates, x, dw)
    y, t = torch.cat([y, equation.g(x[-1])[None]]), dates[:, None].expand(-1, x.shape[1])
    slopes = equation.f.linearised(
        t.flatten(), x.flatten(0, 1), y.flatten(), torch.cat([z, z[-1:]]).flatten(0, 1)
    )
    f, growth, tilt = (part.detach().unflatten(0, t.shape) for part in slopes)
    surprises = y.diff(dim=0) + (f[:-1] + f[1:]) * h / 2 - dot(z, dw)
    rates = (growth[:-1] - dot(tilt[:-1], tilt[:-1]) / 2) * h + dot(tilt[:-1], dw)
    gamma = torch.cat([0 * rates[:1], rates]).double().cumsum(0).exp()
    return y[:-1].double(), tail_sums(gamma[1:] * surprises) / gamma[:-1]


def _along(
    answer: FunctionAnswer | PathAnswer, dates: Tensor, x: Tensor, dw: Tensor
) -> tuple[Tensor, Tensor]:
    """y (N, B) and z (N, B, m) before T."""
    if isinstance(answer, PathAnswer):
        y, z = answer.along(x, dw)
        return y[:-1], z
    t, points = dates[:-1].repeat_interleave(x.shape[1]), x[:-1].flatten(0, 1)
    y, gradient = answer.evaluate(t, points)
    return y.view(dw.shape[:2]), answer.equation.z(t, points, gradient).view_as(dw)
