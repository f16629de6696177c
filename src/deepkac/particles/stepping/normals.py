"""The standard normals of a simulation, one step's at a time."""

import math
from collections.abc import Iterator

from torch import Tensor

from deepkac.core.noise import Noise

SLAB = 2**21  # normals drawn at a time


def drawn(shape: tuple[int, ...], noise: Noise, threads: int = 1, slab: int = SLAB) -> Iterator[Tensor]:
    """`shape` is (steps, ...). Other threads draw the next slab while this one is in use."""
    length = max(1, slab // math.prod(shape[1:]))
    finish = noise.begin_normal((min(length, shape[0]), *shape[1:]), threads)
    for first in range(length, shape[0], length):
        begun = noise.begin_normal((min(length, shape[0] - first), *shape[1:]), threads)
        yield from finish()
        finish = begun
    yield from finish()


def halved(normals: Iterator[Tensor], shape: tuple[int, ...], noise: Noise) -> Iterator[Tensor]:
    """The same Brownian path on twice as many steps, with its midpoints drawn from the bridge."""
    for whole, bridge in zip(normals, drawn(shape, noise, slab=SLAB // 8), strict=True):
        yield (whole + bridge).mul_(0.5**0.5)
        yield whole.sub_(bridge).mul_(0.5**0.5)
