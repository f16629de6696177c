"""The errors of a smooth answer, from its residual in the PDE.

From a point of a path, Newton's correction has the mean u − û and the variance E∫Γ²|z − ẑ|²dt. So several
corrections at each of many points give both errors.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.core.chunks import paths_at_once, rows_at_once
from deepkac.core.noise import Noise
from deepkac.dynamics.grids import Grid, increments
from deepkac.dynamics.rollout import sample_at
from deepkac.pde.answer import SmoothAnswer
from deepkac.pde.appraisal.probing import PROBE_SHARE, evaluations_a_point, probes_needed, twin_residuals
from deepkac.pde.appraisal.squares import MeanSquare, MeanSquares, cross_products
from deepkac.pde.correction.residual import probe_time, walk
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import Traits

LAST_TIME = 0.999  # of the horizon; at T itself z may be infinite
_AT_THE_START = 0.4  # the share of points at t = 0, without which early errors in z would count too little
_REPEATS, _NODES, _TRIAL_POINTS = 4, 17, 96
_FEWEST_POINTS = 12
_BRIEF = 0.005  # of the horizon


class _Corrections(NamedTuple):
    """What the corrections at each point (B,) say of it."""

    u_squares: Tensor
    z_squares: Tensor  # on average over the time that remains
    z_squares_before_end: Tensor  # the same without the mismatch at T


def smooth_squares(
    answer: SmoothAnswer,
    outward: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]],
    traits: Traits,
    evaluations: int,
    noise: Noise,
) -> MeanSquares:
    """Those of u = `outward`(answer), with about so many `evaluations` of the network."""
    equation = answer.equation
    pool = max(256, min(evaluations // 24, paths_at_once(4 * equation.dim, equation.device)))
    at_start = _AT_THE_START * (0.5 if traits.steered else 1.0)  # steered paths soon leave the plain ones
    shares = torch.linspace(-at_start / (1 - at_start), LAST_TIME, pool)
    t = equation.horizon * shares.clamp(min=0).to(equation.x0)
    x = sample_at(equation, t, traits.process_steps, noise)
    y, gradient = (part.double() for part in answer.evaluate(t, x))
    u_squares, units, bends = (part.square() for part in outward(y))
    slopes = equation.z(t, x, gradient.to(x)).double().square().sum(-1)
    z_squares = units * slopes
    u_weights, remaining = (
        (t > 0).double(),
        (equation.horizon - t.double()) ** (0.5 if traits.steered else 1.0),
    )
    u_weights, z_weights = u_weights / u_weights.sum(), remaining / remaining.sum()

    # Errors are largest where u and z are.
    chances = 1 + u_squares / (u_squares.mean() + 1e-300) + z_squares / (z_squares.mean() + 1e-300)
    trial = _systematic_draws(chances * u_weights, _TRIAL_POINTS, noise)
    probes = probes_needed(answer, t[trial], x[trial], max(16, evaluations // 2400), noise)
    count = max(
        _FEWEST_POINTS, evaluations // (_REPEATS * _NODES * (2 + evaluations_a_point(answer, probes)))
    )
    rows = _systematic_draws(chances, count, noise)
    size = max(4, rows_at_once(_REPEATS * _NODES * equation.dim, equation.device))
    found = [_corrections(answer, traits, t[part], x[part], probes, noise) for part in rows.split(size)]
    u_errors, *z_errors = (torch.cat(column) for column in zip(*found, strict=True))
    if bends.any():  # an error in the answer is then one in u's slope too
        z_errors = [errors + u_errors * (slopes * bends / units)[rows] for errors in z_errors]
    weights = units[rows] * chances.sum() / (chances[rows] * count)
    return MeanSquares(
        MeanSquare.of(u_errors, weights * u_weights[rows]),
        # Where g is rough, a mismatch at T cancels against the residual or belongs after LAST_TIME.
        min(MeanSquare.of(errors, weights * z_weights[rows]) for errors in z_errors[: 1 + answer.rough]),
        float(u_squares @ u_weights),
        float(z_squares @ u_weights),
    )


def _systematic_draws(chances: Tensor, count: int, noise: Noise) -> Tensor:
    levels = (torch.arange(count, device=chances.device) + noise.uniform(1)) / count
    return torch.searchsorted(chances.cumsum(0), levels.double() * chances.sum()).clamp(max=len(chances) - 1)


def _corrections(
    answer: SmoothAnswer, traits: Traits, t: Tensor, x: Tensor, probes: int, noise: Noise
) -> _Corrections:
    equation, points = answer.equation, len(t)
    grid = _grid(equation, traits, t, noise)
    signs = noise.normal(len(grid.weighted), _REPEATS * points, equation.noise_dim + 1).sign_()
    start, delta = x.repeat(_REPEATS, 1), probe_time(answer, PROBE_SHARE)
    trip = walk(answer, start, grid, signs, delta, traits, damped=traits.abrupt)
    nodes = slice(grid.weighted.start, grid.weighted.stop, grid.weighted.step)
    gamma, weights = trip.discounts[nodes].double(), trip.weights[nodes].double()

    # The paths from a point share their probes, whose noise then largely drops out of their variance.
    signs = noise.normal(2, len(weights), 1, points, equation.noise_dim).sign_()
    signs = signs.expand(-1, -1, _REPEATS, -1, -1).flatten(1, 3)
    times, places = (trip.stacked(name)[nodes].flatten(0, 1) for name in ("t", "x"))
    terms = twin_residuals(answer, times, places, signs, probes).view(2, *weights.shape) * gamma * weights
    exposure = (gamma.square() * weights).sum(0).view(_REPEATS, -1).mean(0)
    if traits.abrupt:
        terms += gamma * _missed_changes(answer, grid, times, places)
        squares, variance = _paired_moments(terms.sum(1) + trip.terms[-1])
        return _Corrections(squares, variance / exposure, _paired_moments(terms.sum(1))[1] / exposure)
    squares, variance = _moments(terms.sum(1) + trip.terms[-1])
    variances = torch.stack([variance, _moments(terms.sum(1))[1]])
    # A sum over half of a lattice has about four times the quadrature's noise.
    quadrature = _moments(terms[:, ::2].sum(1) - terms[:, 1::2].sum(1))[1] / 3
    return _Corrections(squares, *(variances - quadrature.minimum(0.75 * variances.abs())) / exposure)


def _grid(equation: Equation, traits: Traits, t: Tensor, noise: Noise) -> Grid:
    """Where the equation is abrupt the quadrature's noise is large, so paths share their times in pairs."""
    if not traits.abrupt:
        return Grid.lattice(equation, t.repeat(_REPEATS), _NODES, traits.process_steps, noise)
    half = Grid.strata(equation, t.repeat(_REPEATS // 2), _NODES, traits.process_steps, noise)
    dw = torch.cat([half.dw, increments(equation, half.times, half.times.shape[1], noise)], 1)
    return Grid(half.times.repeat(1, 2), dw, half.weights.repeat(1, 2), half.weighted)


def _missed_changes(answer: SmoothAnswer, grid: Grid, t: Tensor, x: Tensor) -> Tensor:
    """What ∂ₜû at one node misses of û's change over a stratum so brief that x hardly moves."""
    edges = grid.times[:: 2 * grid.stride]
    before, after = (answer.evaluate(ends.flatten(), x)[0] for ends in (edges[:-1], edges[1:]))
    lengths = edges.diff(dim=0)
    missed = (after - before).view_as(lengths) - answer.derivatives(t, x)[2].view_as(lengths) * grid.weights[
        1::2
    ]
    return missed * (lengths < _BRIEF * answer.equation.horizon)


def _paired_moments(twins: Tensor) -> tuple[Tensor, Tensor]:
    """As `_moments`, with the square from paths on other times, and the variance from those on the same."""
    pairs = twins.view(2, 2, _REPEATS // 2, -1)
    first, second = pairs.mean(1)
    return cross_products(first, second), pairs.diff(dim=1).prod(0)[0].mean(0) / 2


def _moments(twins: Tensor) -> tuple[Tensor, Tensor]:
    """The square of the mean at each point, and the variance, from twins (2, repeats·B) of each path."""
    first, second = twins.view(2, _REPEATS, -1)
    squares = cross_products(first, second)
    return squares, (first * second).mean(0) - squares
