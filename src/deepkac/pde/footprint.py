"""Where an answer was trained, and so where it can be believed."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from deepkac.pde.equation import Equation
from deepkac.pde.pilot import Pilot

_MARGIN = 3.0


class Footprint:
    """The pilot's cloud at equally spaced times, in logs for a geometric motion.

    `mean` and `variance` are (N + 1, d). `shell` (N + 1, 2) holds the least and the greatest mean square of
    a path's standardised coordinates: in many dimensions, paths avoid the centre as surely as the far field.
    """

    def __init__(self, equation: Equation, mean: Tensor, variance: Tensor, shell: Tensor) -> None:
        self.equation = equation
        self.mean, self.variance, self.shell = (part.to(equation.x0) for part in (mean, variance, shell))
        floored = _with_rounding(self.variance + 1e-3 * self.variance[-1], self.mean)
        self._variances = torch.cat([floored, self.mean.diff(dim=0).square()])

    @classmethod
    def of(cls, equation: Equation, pilot: Pilot) -> Footprint:
        points = equation.process.chart(pilot.x)
        variance, mean = torch.var_mean(points, dim=1, keepdim=True)
        radii = ((points - mean).square() / _with_rounding(variance, mean)).mean(-1)
        return cls(equation, mean[:, 0], variance[:, 0], torch.stack(radii.aminmax(dim=1), -1))

    def covers(self, t: Tensor, x: Tensor) -> Tensor:
        """Whether each point lies about where paths go at its time: (B,)."""
        position = t / self.equation.horizon * (len(self.mean) - 1)
        before = position.long().clamp(max=len(self.mean) - 2)
        share, after = position - before, before + 1
        earlier, later = (one_hot(index, len(self.mean)).to(x) for index in (before, after))
        # Between two dates the cloud may grow quickly at first, and its mean may bend.
        spreading = torch.lerp(earlier, later, share.sqrt()[:, None])
        bending = earlier[:, :-1] * (share * (1 - share) / 4)[:, None]
        mean = torch.lerp(earlier, later, share[:, None]) @ self.mean
        variance = torch.cat([spreading, bending], 1) @ self._variances
        squares = mean.sub_(self.equation.process.chart(x)).square_().div_(variance)
        inner = torch.minimum(self.shell[before, 0], self.shell[after, 0]) * (before > 0) / _MARGIN
        outer = torch.maximum(self.shell[before, 1], self.shell[after, 1]) * _MARGIN + 1
        radius = squares.mean(-1)
        return (radius >= inner - 0.05) & (radius <= outer) & (squares.amax(-1) <= 100 + 10 * outer)


def _with_rounding(variance: Tensor, mean: Tensor) -> Tensor:
    return variance + (1e-5 * mean).square() + torch.finfo(mean.dtype).tiny
