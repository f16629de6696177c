"""Seeded noise. Nothing in deepkac draws from a global generator."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from deepkac.core.checks import whole_number


class Noise:
    """One random stream, named by a seed and a path of keys such as ("train", rank, step)."""

    def __init__(
        self,
        seed: int,
        *keys: int | str,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.device, self.dtype = torch.device(device), dtype
        path = [zlib.crc32(key.encode()) if isinstance(key, str) else key for key in keys]
        sequence = np.random.SeedSequence(whole_number("seed", seed, least=0), spawn_key=path)
        self._generator = torch.Generator(self.device).manual_seed(int(sequence.generate_state(1)[0]))

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self.device, dtype=self.dtype)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self.device, dtype=self.dtype)

    @contextmanager
    def as_global(self) -> Iterator[None]:
        """Drive code that takes no generator (distributions, layer initialisers) from this stream."""
        seed = int(torch.randint(2**31, (), generator=self._generator, device=self.device))
        with torch.random.fork_rng(devices=range(torch.accelerator.device_count())):
            torch.manual_seed(seed)
            yield
