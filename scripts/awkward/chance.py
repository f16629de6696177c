"""Random choices, and the tables of ingredients that they choose from."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch


class Chance(random.Random):
    def scale(self, low, high):
        """Uniform in the logarithm."""
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def sign(self):
        return self.choice((-1, 1))

    def happens(self, probability):
        return self.random() < probability

    def numbers(self, low, high, *shape):
        values = [self.uniform(low, high) for _ in range(math.prod(shape))]
        return torch.tensor(values, dtype=torch.float64).reshape(shape)

    def window(self):
        """A brief span of the unit horizon."""
        begin = self.uniform(0.03, 0.95)
        return begin, begin + self.scale(1 / 20_000, 1 / 100)


@dataclass(frozen=True)
class Kind:
    """An ingredient. It is never mixed with another whose `traits` it `avoids`."""

    name: str
    build: Callable
    awkward: bool
    traits: frozenset[str]
    avoids: frozenset[str]


class Table(list):
    def kind(self, name, *, awkward=True, traits=(), avoids=()):
        def listed(build):
            self.append(Kind(name, build, awkward, frozenset(traits), frozenset(avoids)))
            return build

        return listed

    def those(self, *, awkward):
        return [kind for kind in self if kind.awkward == awkward]


def between(value, low, high):
    """One on (low, high) and zero elsewhere, in the dtype of `value`."""
    return ((value > low) & (value < high)).to(value)
