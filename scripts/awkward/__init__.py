"""Awkward equations with independent answers: `draw(seed)`.

Each is an equation in one variable, whose value a grid gives, hidden in 1 to 50 dimensions. It mixes one to
three awkward ingredients, from the tables of motions, payoffs, drivers and units, with ordinary ones.
"""

import contextlib
import hashlib
from dataclasses import dataclass
from pathlib import Path

import joblib

import deepkac as dk

from . import grid
from .mixing import mix

ATTEMPTS = 100


@dataclass(frozen=True)
class Case:
    seed: int
    pde: dk.PDE
    ingredients: tuple[str, ...]
    reference: grid.Reference  # u(0, x0), and the grid's own error

    @property
    def description(self):
        return f"d = {self.pde.dim}: {', '.join(self.ingredients)}"

    def __reduce__(self):
        return draw, (self.seed,)


def draw(seed, cache=None):
    """The equation of `seed`. References take up to a few seconds, and are kept in the folder `cache`."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    attempt, value, error = joblib.Memory(cache, verbose=0).cache(_first_settled)(
        seed, hashlib.sha256(sources).hexdigest()
    )
    equation, ingredients = mix(seed, attempt)
    units = equation.units
    reference = grid.Reference(units.value * (units.offset + value), units.value * error)
    return Case(seed, equation.pde(), tuple(ingredients), reference)


def _first_settled(seed, version):
    """The first attempt whose grid settles. The `version` of the sources only keys the cache."""
    for attempt in range(ATTEMPTS):
        with contextlib.suppress(grid.UnsettledError):
            return attempt, *grid.solve(mix(seed, attempt)[0].line())
    raise grid.UnsettledError(f"None of {ATTEMPTS} equations settled for seed {seed}.")
