"""One equation in its two forms: in one variable for the grid, and in many for the solver."""

import math
from dataclasses import dataclass

import torch

import deepkac as dk

from .grid import Line
from .hiding import Hiding, Units
from .motions import Motion
from .terms import Term


@dataclass(frozen=True, kw_only=True)
class Equation:
    motion: Motion
    terms: tuple[Term, ...]
    hiding: Hiding
    units: Units
    in_gradient: bool = False

    def total(self, part):
        """The sum of one part of all terms, or None if no term has it."""
        functions = [function for term in self.terms if (function := getattr(term, part))]
        return (lambda *arguments: sum(each(*arguments) for each in functions)) if functions else None

    @property
    def curvature(self):
        return sum(term.curvature for term in self.terms)

    def line(self):
        motion, parts = self.motion, (self.motion, *self.terms)
        payoff, rest = self.total("payoff"), self.total("rest")
        coefficients = {"drift": motion.drift, "volatility": motion.volatility}
        coefficients |= {part: total for part in ("source", "rate") if (total := self.total(part))}
        return Line(
            terminal=lambda s: payoff(torch.from_numpy(s)).numpy(),
            **{name: _on_arrays(function) for name, function in coefficients.items()},
            rest=rest and (lambda y, z: rest(y, z, abs(z))),
            curvature=self.curvature,
            start=motion.start,
            domain=motion.domain(13),
            wider_domain=motion.domain(17),
            spacing=motion.spacing,
            core=6 * motion.spread + abs(motion.place(0) - motion.start),
            marks=sum((part.marks for part in parts), ()),
            dates=sum((part.dates for part in parts), ()),
            steady=all(part.steady for part in parts),
        )

    def pde(self):
        hiding, units, curvature = self.hiding, self.units, self.curvature
        payoff, source, rate, rest = map(self.total, ("payoff", "source", "rate", "rest"))

        def terminal(x):
            return units.value * (units.offset + payoff(hiding.variable(units.horizon, x)))

        def driver(t, x, y, z):
            when, s = t / units.horizon, hiding.variable(t, x)
            y, z = y / units.value - units.offset, z * (math.sqrt(units.horizon) / units.value)
            f = torch.zeros_like(y)
            if source:
                f = f + source(when, s)
            if rate:
                f = f - rate(when, s) * y
            if rest:
                f = f + rest(y, (z * hiding.heading(x)).sum(-1), z.norm(dim=-1))
            if curvature:
                f = f + curvature / 2 * z.square().sum(-1)
            return units.value / units.horizon * f

        drivers = {"driver": driver}
        if self.in_gradient:
            drivers = {"gradient_driver": lambda t, x, y, gradient: driver(t, x, y, hiding.z(t, x, gradient))}
        return dk.PDE(
            process=hiding.process,
            terminal=terminal,
            x0=hiding.x0.to(units.dtype),
            horizon=units.horizon,
            **(drivers if source or rate or rest or curvature else {}),
        )


def _on_arrays(function):
    def on_arrays(t, s):
        s = torch.from_numpy(s)
        return torch.as_tensor(function(torch.full_like(s, t), s), dtype=s.dtype).numpy()

    return on_arrays
