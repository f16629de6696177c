"""The paths on which a solver trains, each with a twin that shows how far rare paths may go."""

import math
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution, biject_to
from torch.distributions.transforms import identity_transform

from deepkac.core.noise import Noise
from deepkac.dynamics.forward import Box, stretched
from deepkac.dynamics.grids import increments, subdivided
from deepkac.dynamics.rollout import simulate
from deepkac.pde.answer import Answer, SmoothAnswer
from deepkac.pde.correction.residual import limited
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import Traits

WIDENING = 3.0
_DATES, _BLOCK = 16, 4
_WEAK_TILT = 0.05  # T·|∂f/∂z|², up to which steered paths stay among the plain ones


class Cloud(NamedTuple):
    """Paths x (N + 1, B, d) at times t (N + 1,), and `wide` ones on the same noise made too large.

    `bends` (N, d) is how far their mean strays from a straight line between two of the times. If `hollow`,
    no path comes near that mean unless the dimension is small.
    """

    t: Tensor
    x: Tensor
    wide: Tensor
    bends: Tensor | float = 0.0
    hollow: bool = False

    @classmethod
    def around(cls, equation: Equation, t: Tensor, x: Tensor) -> Cloud:
        """Any paths, with their twins taken to be the cloud itself, stretched."""
        return cls(t, x, torch.stack([stretched(equation, points, WIDENING) for points in x]))


@torch.no_grad()
def training_clouds(answer: Answer, traits: Traits, seed: int) -> list[Cloud]:
    """Plain paths and, for a solver that follows ∂f/∂z, those steered from the start or a random time."""
    equation = answer.equation
    noise, count = equation.noise(seed, "footprint"), max(64, min(1024, 2**15 // equation.dim))
    # The dates crowd towards the start, where the cloud grows fastest.
    t = equation.horizon * torch.linspace(0, 1, _DATES + 1).square().to(equation.x0)
    plain = Cloud(t, *_paths(equation, t, count, traits, noise), hollow=equation.region is None)
    if not isinstance(guide := answer.solved, SmoothAnswer):
        return [plain]
    sample = t[:-1].repeat_interleave(16), plain.x[:-1, :16].flatten(0, 1)
    if equation.horizon * _tilt(guide, *sample).square().sum(-1).mean() < _WEAK_TILT:
        return [plain]
    count = max(64, count // 4)
    begin = torch.cat([t.new_zeros(count), equation.horizon * noise.uniform(count)])
    x, wide, bends = _paths(equation, t, 2 * count, traits, noise, guide, begin)
    return [plain, *(Cloud(t, *pair, bends) for pair in zip(x.chunk(2, 1), wide.chunk(2, 1), strict=True))]


def _paths(
    equation: Equation,
    dates: Tensor,
    count: int,
    traits: Traits,
    noise: Noise,
    guide: SmoothAnswer | None = None,
    begin: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Paths, twins and bends. With a `guide` they are steered after `begin`, which is 0 for the first half.

    A twin's extra noise is a drift over a block of steps, so that Itô's correction does not hold it back.
    """
    states, bends = [torch.cat(_starts(equation, count, noise))], []
    length = 1 if equation.process.exact else _BLOCK
    for index in range(_DATES):
        edges = dates[index : index + 2]
        if not equation.process.exact:
            blocks = math.ceil((2 * index + 1) / _DATES**2 * traits.process_steps)
            edges = equation.timeline.with_brief(subdivided(edges, blocks)[:, None]).unique()
        times = subdivided(edges, length)
        dw, shares = increments(equation, times, count, noise), (times - times[0]) / (times[-1] - times[0])
        extra = (WIDENING - 1) * dw.unflatten(0, (-1, length)).mean(1).repeat_interleave(length, 0)
        if guide is not None and begin is not None:
            t, h, x = times[0].expand(count), (times[-1] - times[0]).expand(count), states[-1][:count]
            spans = (shares.diff()[:, None] * (t + h - begin).clamp(min=0).minimum(h))[..., None]
            tilt = limited(_tilt(guide, t, x), h, traits.fastest_tilt)
            if traits.steered:
                ahead = simulate(equation, x, times, dw + tilt * spans)[-1]
                tilt = torch.lerp(tilt, limited(_tilt(guide, t + h, ahead), h, traits.fastest_tilt), 0.5)
            dw = dw + (push := tilt * spans)
            # Feedback can pull paths apart, as noise does. A late start must not count as that.
            early = push[:, : count // 2]
            extra[:, : count // 2] += (WIDENING - 1) * (early - early.mean(1, keepdim=True))
        passed = simulate(equation, states[-1], times, torch.cat([dw, dw + extra], 1))
        means = equation.process.chart(passed[:, :count]).nanmean(1)
        bends.append(
            (means - torch.lerp(means[0], means[-1], shares[:, None])).abs().amax(0).nan_to_num(0, 0)
        )
        states.append(passed[-1].clone())
    x, wide = torch.stack(states).chunk(2, 1)
    return x, wide, torch.stack(bends)


def _tilt(guide: SmoothAnswer, t: Tensor, x: Tensor) -> Tensor:
    y, gradient = guide.evaluate(t, x)
    return guide.equation.f.linearised(t, x, y, guide.equation.z(t, x, gradient))[2]


def _starts(equation: Equation, count: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """Starting points, and twins that reach to the corners of a box or into the tails of a distribution."""
    x, region = equation.starts(count, noise), equation.region
    if isinstance(region, Box):
        wide = torch.lerp((equation.low + equation.high) / 2, x, 2 * WIDENING).clamp(
            equation.low, equation.high
        )
    elif isinstance(region, Distribution):
        onto_support = identity_transform
        with suppress(NotImplementedError):
            onto_support = biject_to(region.support)
        with noise.as_default():
            drawn = region.sample()
        free = onto_support.inv(x.to(drawn))
        wide = onto_support(torch.lerp(free.nanmedian(0).values, free, 1.3 * WIDENING)).to(x)
        wide = equation.process.confine(wide.where(wide.isfinite(), x))
    else:
        return x, x
    wide[::8] = x[::8]
    return x, wide
