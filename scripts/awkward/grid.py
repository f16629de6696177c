"""Values of equations in one variable, by the method of lines. Nothing here is shared with the solvers.

The mesh has a node on every jump and is graded towards it, coefficients are averaged over cells, and the
integration in time restarts at every date. So the error is of second order, and is extrapolated away.
"""

import functools
import itertools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.integrate import ODEintWarning, odeint
from scipy.special import logsumexp

AIM, SETTLED = 2e-5, 1e-3  # relative errors: where refining stops, and the most that is accepted
SMALLEST_VALUE = 1e-13
WORK = 2.5e7  # nodes times evaluations, about a second; a count, so that every machine decides alike
TOLERANCE = 1e-7
STEEPEST = 20  # a larger exponent would only shorten a transient that lasts under e⁻²⁰ of a cell's time
BURST = 0.02  # a span between dates that is shorter than this


def nothing(*arguments):
    return 0.0


@dataclass(frozen=True, kw_only=True)
class Line:
    """−∂ₜu = ½a²∂ₛₛu + b∂ₛu + source − rate·u + rest(u, z) + ½·curvature·z² for t in [0, 1], with z = a∂ₛu.

    The drift b, volatility a, source and rate take a time and an array of points. The value is u(0, start).
    """

    terminal: Callable
    drift: Callable = nothing
    volatility: Callable = lambda t, s: 1.0
    source: Callable = nothing
    rate: Callable = nothing
    rest: Callable | None = None
    curvature: float = 0.0
    start: float = 0.0
    domain: tuple[float, float] = (-14.0, 14.0)
    wider_domain: tuple[float, float] = (-18.0, 18.0)  # the value must not depend on which is used
    spacing: float = 0.1  # of the coarsest mesh, within `core` of the start
    core: float = 6.0
    marks: tuple[tuple[float, float], ...] = ()  # where something is rough, and the width of its layer
    dates: tuple[float, ...] = ()  # when something jumps
    steady: bool = True  # whether everything is constant in time between dates


class Reference(NamedTuple):
    value: float
    error: float


class UnsettledError(Exception):
    """The grid cannot vouch for a value."""


def solve(line):
    """The value of `line`, with a generous estimate of its error."""
    work = 0

    def value_on(domain, refinement, size):
        nonlocal work
        nodes = _mesh(line, domain, refinement)
        tolerance = TOLERANCE / refinement  # so that differences between meshes show the error in time too
        u, evaluations = _march(line, nodes, tolerance, size, steps=int(WORK / len(nodes)))
        work += evaluations * len(nodes)
        return float(u[np.searchsorted(nodes, line.start)])

    size = 1.0
    while abs(coarsest := value_on(line.domain, 1, size)) < size / 30:
        size = max(abs(coarsest), size * 1e-5)
        if size < SMALLEST_VALUE:
            raise UnsettledError("The value is all but zero.")
    truncation = abs(value_on(line.wider_domain, 1, size) - coarsest)
    if truncation > SETTLED * abs(coarsest):
        raise UnsettledError("The value depends on the width of the domain.")

    values = [coarsest, value_on(line.domain, 2, size)]
    for level in itertools.count(2):
        values.append(value_on(line.domain, 2**level, size))
        previous, value = _extrapolated(*values[-3:-1]), _extrapolated(*values[-2:])
        # The second term guards against two extrapolations that agree by chance.
        error = 2 * abs(value - previous) + abs(value - values[-1]) / 50
        error += truncation + 10 * TOLERANCE * abs(value)
        if error <= AIM * abs(value) or work > WORK / 2.5:
            break
    if not error <= SETTLED * abs(value):
        raise UnsettledError(f"The value {value:g} is still uncertain by {error:g}.")
    return Reference(value, error)


def _extrapolated(coarse, fine):
    """Richardson's rule, in logarithms: for a rare event or fast growth the error is in the exponent."""
    if coarse * fine <= 0:
        return fine + (fine - coarse) / 3
    return fine * (fine / coarse) ** (1 / 3)


def _mesh(line, domain, refinement):
    def cells_up_to(s):
        graded = sum(3 * np.arcsinh((s - place) / width) for place, width in line.marks)
        return graded + line.core / line.spacing * np.arcsinh((s - line.start) / line.core)

    knots = np.unique([*domain, *line.domain, line.start, *(place for place, _ in line.marks)])
    knots = knots[(domain[0] <= knots) & (knots <= domain[1])]
    pieces = [
        np.linspace(left, right, refinement * math.ceil(right - left), endpoint=False)
        for left, right in itertools.pairwise(cells_up_to(knots))
    ]
    wanted = np.concatenate(pieces)
    low, high = np.full_like(wanted, domain[0]), np.full_like(wanted, domain[1])
    for _ in range(64):
        middle = (low + high) / 2
        below = cells_up_to(middle) < wanted
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    nodes = np.append(low, 0.0)
    nodes[np.cumsum([0, *map(len, pieces)])] = knots
    return nodes


class _Cells:
    """Each node's cell, as two halves with a point in the middle of each. The two end nodes have no cell."""

    def __init__(self, nodes):
        self.gaps = np.diff(nodes)
        self.halves = np.stack([np.append(self.gaps[0], self.gaps), np.append(self.gaps, self.gaps[-1])]) / 2
        self.points = nodes + self.halves * [[-0.5], [0.5]]
        self.points[:, [0, -1]] = nodes[[0, -1]]
        self.shares = self.halves / self.halves.sum(0)

    def weighted(self, line, t):
        """The volatility at the points, and their shares of the speed measure, which suit its jumps."""
        volatility = np.broadcast_to(line.volatility(t, self.points), self.points.shape)
        weights = self.shares / np.maximum(volatility**2, 1e-100)
        return volatility, weights / weights.sum(0)

    def terminal(self, line):
        values, (_, weights) = line.terminal(self.points), self.weighted(line, 1.0)
        if line.curvature:
            return logsumexp(line.curvature * values, axis=0, b=weights) / line.curvature
        return (weights * values).sum(0)

    def coefficients(self, line, t, upwind):
        """The rates of jumping down and up, the volatility, the source and the rate of killing, by node."""
        volatility, weights = self.weighted(line, t)
        variance, volatility, drift, source, rate = (
            (weights * values).sum(0)
            for values in (
                volatility**2,
                volatility,
                *(function(t, self.points) for function in (line.drift, line.source, line.rate)),
            )
        )
        below, above = 2 * self.halves
        if upwind:
            variance = np.maximum(variance, np.maximum(drift * above, -drift * below))
        down = (variance - drift * above) / (below * (below + above))
        up = (variance + drift * below) / (above * (below + above))
        up[0], down[-1] = max(drift[0], 0) / above[0], max(-drift[-1], 0) / below[-1]
        volatility[[0, -1]] = 0
        return down[1:], up[:-1], volatility, source, rate


def _march(line, nodes, tolerance, size, steps):
    """u at time 0, and the number of evaluations that it took."""
    cells = _Cells(nodes)
    coefficients = functools.lru_cache(1)(functools.partial(cells.coefficients, line))
    curvature, z = line.curvature, np.zeros_like(nodes)
    from_below, from_above = cells.shares[1, 1:-1] / cells.gaps[:-1], cells.shares[0, 1:-1] / cells.gaps[1:]

    def speed(u, elapsed, end, span):
        inside = 0.5 if line.steady else min(max(elapsed / span, 1e-9), 1 - 1e-9)
        # Upwinding would smear a burst of drift, which is too brief for central differences to go wrong.
        down, up, volatility, source, rate = coefficients(end - inside * span, span > BURST)
        rise = u[1:] - u[:-1]
        change = source - rate * u
        if curvature:  # Cole and Hopf: the differences are those of exp(curvature·u)
            exponent = (curvature * rise).clip(-STEEPEST, STEEPEST)
            change[:-1] += up * np.expm1(exponent) / curvature
            change[1:] += down * np.expm1(-exponent) / curvature
        else:
            change[:-1] += up * rise
            change[1:] -= down * rise
        if line.rest:
            z[1:-1] = from_below * rise[:-1] + from_above * rise[1:]
            change += line.rest(u, volatility * z)
        return change

    u, evaluations = cells.terminal(line), 0
    for end, begin in itertools.pairwise(sorted({0.0, 1.0, *line.dates}, reverse=True)):
        with warnings.catch_warnings(action="error", category=ODEintWarning), np.errstate(all="ignore"):
            try:
                (_, u), report = odeint(
                    speed,
                    u,
                    [0, end - begin],
                    args=(end, end - begin),
                    ml=1,
                    mu=1,
                    rtol=tolerance,
                    atol=tolerance * size / 10,
                    mxstep=steps,
                    full_output=True,
                )
            except ODEintWarning as failure:
                raise UnsettledError(str(failure)) from failure
        evaluations += int(report["nfe"][-1])
        if not np.isfinite(u).all():
            raise UnsettledError("The solution is not finite.")
    return u, evaluations
