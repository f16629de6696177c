"""Follows paths whose noise is too large, and reports where g or f does something sudden or steep on them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from deepkac.core.calculus import dot, value_and_gradient
from deepkac.core.noise import Noise
from deepkac.dynamics.grids import increments
from deepkac.dynamics.rollout import simulate
from deepkac.pde.equation import Equation

LEVELS = 4  # a ray adds from none to this many times the noise to a plain path
_REACH_OF_A_COORDINATE = 8.0  # in standard deviations
_POINTS = 64  # on a segment, from one level to the next

type Field = Callable[[Tensor, Tensor], Tensor]  # of t (B,) and x (B, d), in the units of u


@dataclass(frozen=True)
class Sightings:
    """Brackets `near` (B, d) to `far`, at the grid's `dates`, in which a field changes by about `size`."""

    dates: Tensor
    near: Tensor
    far: Tensor
    size: Tensor
    level: Tensor
    sharp: Tensor  # a kink, a jump or a spike, rather than a steep slope
    thin: Tensor  # a spike that only one or two points met

    def __len__(self) -> int:
        return len(self.size)

    def __getitem__(self, rows: Tensor | slice) -> Sightings:
        return Sightings(*(column[rows] for column in vars(self).values()))

    def by_interest(self) -> Sightings:
        """The largest of each level and kind, then the second largest of each, and so on."""
        found = self[self.size.argsort(descending=True)]
        groups = torch.nn.functional.one_hot(found.level + LEVELS * found.sharp, 2 * LEVELS)
        return found[(groups.cumsum(0) * groups).sum(1).argsort(stable=True)]


def cast_rays(equation: Equation, start: Tensor, times: Tensor, noise: Noise) -> Tensor:
    """States (N + 1, LEVELS + 1, R, d). Some rays add random noise, and others push single coordinates."""
    dim, size = equation.noise_dim, max(equation.dim, equation.noise_dim)
    count = max(4, min(128, 2**13 // size, 2**21 // (size * len(times))))
    groups = torch.arange(min(dim, count), device=start.device)[:, None]
    pushed = (torch.arange(dim, device=start.device) % len(groups) == groups).to(start)
    pushes = times.diff()[:, None, None] * torch.cat([pushed, -pushed]) / (times[-1] - times[0]).sqrt()
    added = torch.cat(
        [pushes * (_REACH_OF_A_COORDINATE / LEVELS), increments(equation, times, count, noise)], 1
    )
    plain = increments(equation, times, added.shape[1], noise)
    levels = torch.arange(LEVELS + 1).to(start)[:, None, None]
    dw = torch.addcmul(plain[:, None], levels, added[:, None]).flatten(1, 2)
    return simulate(equation, start.expand(dw.shape[1], -1), times, dw).unflatten(1, (LEVELS + 1, -1))


def between(equation: Equation, first: Tensor, second: Tensor, shares: Tensor) -> Tensor:
    """Points (B, P, d) at `shares` (P,) or (B, P) of the way from `first` (B, d) to `second`."""
    process = equation.process
    places = torch.lerp(process.chart(first)[:, None], process.chart(second)[:, None], shares[..., None])
    return places.exp() if process.multiplicative else places


def sight(
    equation: Equation, field: Field, times: Tensor, rays: Tensor, dates: Tensor
) -> tuple[Sightings, Tensor]:
    """What the field does along each ray at its own one of `dates` (R,), and its values (LEVELS, R, P)."""
    ends = rays[dates, :, torch.arange(len(dates), device=dates.device)].transpose(0, 1)
    dates, shares = dates.repeat(LEVELS), torch.linspace(0, 1, _POINTS).to(rays)
    points = between(equation, ends[:-1].flatten(0, 1), ends[1:].flatten(0, 1), shares)
    values = field(times[dates].repeat_interleave(_POINTS), points.flatten(0, 1)).view(-1, _POINTS).double()

    sharp, first, last, size, thin = _features(values, ends.shape[1], torch.finfo(rays.dtype).eps)
    rows = torch.arange(len(values), device=dates.device)
    found = Sightings(
        dates, points[rows, first], points[rows, last], size, rows // ends.shape[1], sharp, thin
    )
    return found[size > 0], values.view(LEVELS, -1, _POINTS)


def is_sharp_between(equation: Equation, field: Field, t: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Whether most of the field's change from `first` (B, d) to `second` begins at a kink or a jump: (B,).

    On so long a segment a smooth bend can pass for one, but not when it is looked at more closely.
    """

    def features(shares: Tensor) -> tuple[Tensor, ...]:
        points = between(equation, first, second, shares)
        values = field(t.repeat_interleave(_POINTS), points.flatten(0, 1)).view(-1, _POINTS).double()
        return values, *_features(values, len(values), torch.finfo(first.dtype).eps)

    shares = torch.linspace(0, 1.1, _POINTS).to(first)
    values, sharp, start, _, size, _ = features(shares)
    is_large = size > 3e-3 * (values - values[:, :1]).abs().nan_to_num(0, 0, 0).amax(1)
    stays_sharp = features(shares[(start - 1).clamp(min=0), None] + shares * (7 / _POINTS))[1]
    return sharp & is_large & stays_sharp


def _features(values: Tensor, near: int, eps: float) -> tuple[Tensor, ...]:
    """Of each row's chief feature: if it is sharp, its first and last point, its size, and if it is thin."""
    slopes, fourth, sixth = (values.diff(n=order).abs().nan_to_num(0.0, 0.0) for order in (1, 4, 6))
    (steepest, steep_at), (sudden, sudden_at) = slopes.max(1), fourth.max(1)
    window = values.nan_to_num(0.0, 0.0, 0.0).take_along_dim(
        sudden_at[:, None] + torch.arange(5).to(sudden_at), 1
    )
    rounding = 30 * fourth.median(1).values + 100 * eps * window.abs().amax(1)
    # Rounding inside the function, as in cos(x + 50), shows on any of the `near` rows that moves it quickly.
    inner = (
        sixth[:near].median(1).values.quantile(0.7).minimum(3e-4 * values[:near].nan_to_num(0, 0, 0).std())
    )
    rounding += 10 * inner + 5e-5 * slopes[:near].sum(1).median()
    # On a smooth function each further difference is smaller, and across a kink or a jump it is larger.
    sharp = (sudden > rounding) & (sixth.amax(1) > sudden)
    # A spike lies inside its five points, so the bracket ends at the one that differs most.
    changes = (window - window[:, :1]).abs()
    first, last = sudden_at.where(sharp, steep_at), (sudden_at + changes.argmax(1)).where(sharp, steep_at + 1)
    return (
        sharp,
        first,
        last,
        sudden.where(sharp, steepest * _POINTS),
        sharp & (3 * changes[:, -1] < changes.amax(1)) & (sudden > 2.5 * changes.amax(1)),
    )


def has_spike(values: Tensor) -> bool:
    """Whether, along the last axis, the values leave their trend and return to it within a few points."""
    middle, sides = values[..., 3:-3], (values[..., :-6], values[..., 6:])
    heights = torch.minimum(*((middle - side).abs() for side in sides)).nan_to_num(0.0, 0.0)
    usual = values.diff().abs().nan_to_num(0.0, 0.0).median(-1, keepdim=True).values
    return bool((heights > 3 * (sides[0] - sides[1]).abs() + 100 * usual + 1e-5 * middle.abs()).any())


def normals(field: Field, t: Tensor, found: Sightings, spread: Tensor) -> tuple[Tensor, Tensor]:
    """The direction (B, d) across each feature, and a point on it. `spread` (B, d) is x's scale there."""
    (first, first_slope), (last, last_slope) = (
        value_and_gradient(lambda x: field(t, x), x) for x in (found.near, found.far)
    )
    across = found.far - found.near
    bend, surprise = last_slope - first_slope, last - first - dot(first_slope, across)
    normal = bend.where(found.sharp[:, None], first_slope + last_slope)
    place = (found.near + found.far) / 2
    jumps = (found.sharp & (dot(bend, across).abs() < surprise.abs() / 2)) | ~normal.any(1)
    if jumps.any():

        def has_jumped(x: Tensor) -> Tensor:
            """For points (J, P, d)."""
            values = field(t[jumps].repeat_interleave(x.shape[1]), x.flatten(0, 1)).view(x.shape[:2])
            trend = first[jumps, None] + dot(first_slope[jumps, None], x - found.near[jumps, None])
            return (values - trend).abs() > surprise[jumps, None].abs() / 2

        normal[jumps], place[jumps] = _across_jump(
            has_jumped, found.near[jumps], across[jumps], spread[jumps]
        )
    return normal, place


def _across_jump(
    has_jumped: Callable[[Tensor], Tensor], near: Tensor, across: Tensor, spread: Tensor
) -> tuple[Tensor, Tensor]:
    """No gradient shows a jump, but moving a coordinate moves the place where a segment crosses it."""

    def crossing(starts: Tensor) -> Tensor:
        share, step = starts.new_zeros(*starts.shape[:2], 1), 1.0
        for _ in range(13):
            step /= 2
            share += step * ~has_jumped(starts + (share + step) * across[:, None])[..., None]
        return share

    middle = crossing(near[:, None])[:, 0]
    place, dim = near + middle * across, near.shape[1]
    if dim > 512:  # each coordinate costs thirteen points
        return across / spread.square(), place
    room = (1 - middle).clamp(0.02, 0.5)
    near, across = place - room * across, 2 * room * across
    nudges = 0.1 * spread * (across / spread).square().mean(1, keepdim=True).sqrt()
    shares = crossing(near[:, None] + torch.diag_embed(nudges))[..., 0]
    return (crossing(near[:, None])[..., 0] - shares) / nudges, place
