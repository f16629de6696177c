"""Seeded noise. Nothing in deepkac draws from a global generator."""

import math
import os
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from torch import Tensor

from deepkac.core.checks import whole_number
from deepkac.core.seeding import Seeded

_BLOCK = 2**17  # normals made at a time, so that every pass stays in a core's own cache
_FEW = 2**13  # below this many, one torch call costs less than the passes below
_SCALES = np.array([[2.0**-32], [2 * math.pi * 2.0**-32]], np.float32)
_ZEROS = memoryview(bytes(4 * _BLOCK))


class Noise:
    """One random stream, named by a seed and a path of keys such as ("train", rank, step).

    A solver's `loss` gets one for each step. The draws depend on the device and on the sequence of calls,
    but not on the number of threads.
    """

    def __init__(
        self,
        seed: int,
        *keys: int | str,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.device, self.dtype = torch.device(device), dtype
        path = [zlib.crc32(key.encode()) if isinstance(key, str) else key for key in keys]
        words = np.random.SeedSequence(whole_number("seed", seed, least=0), spawn_key=path).generate_state(5)
        self._generator = torch.Generator(self.device).manual_seed(int(words[0]))
        self._key = words[1:].tobytes()
        self._blocks_used = 0

    def normal(self, *shape: int) -> Tensor:
        """Standard normal draws, on the stream's device and in its dtype."""
        return self.begin_normal(shape, torch.get_num_threads())()

    def begin_normal(self, shape: tuple[int, ...], threads: int) -> Callable[[], Tensor]:
        """Start a draw on `threads` - 1 other threads. The function returned joins in and finishes it."""
        count = math.prod(shape)
        if self.device.type != "cpu" or count < _FEW:
            drawn = torch.randn(shape, generator=self._generator, device=self.device, dtype=self.dtype)
            return lambda: drawn
        draws = np.empty(count + count % 2, np.float32)  # NumPy asks for huge pages, torch does not
        blocks = [draws[start : start + _BLOCK] for start in range(0, count, _BLOCK)]
        queue = enumerate(blocks, self._blocks_used)
        self._blocks_used += len(blocks)
        helpers = min(threads, count // _BLOCK) - 1
        shares = [_pool(os.getpid()).submit(_fill_normal, self._key, queue) for _ in range(helpers)]

        def finish() -> Tensor:
            _fill_normal(self._key, queue)
            for share in shares:
                if not share.cancel():
                    share.result()
            return torch.from_numpy(draws[:count].reshape(shape)).to(self.dtype)

        return finish

    def uniform(self, *shape: int) -> Tensor:
        """Uniform draws from [0, 1), likewise."""
        return torch.rand(shape, generator=self._generator, device=self.device, dtype=self.dtype)

    def as_default(self) -> Seeded:
        """A context in which code that takes no generator draws from this stream, on this thread alone."""
        return Seeded(int(torch.randint(2**31, (), generator=self._generator, device=self.device)))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, because threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="deepkac-noise")


def _fill_normal(key: bytes, blocks: Iterator[tuple[int, np.ndarray]]) -> None:
    """Fill numbered float32 blocks by the Box-Muller transform, with 32 bits a radius (up to 6.7).

    The bits are AES in counter mode: processors compute it three times as fast as NumPy's generators
    run, and a block's bits depend on its number alone. NumPy's log and sine beat torch's as clearly.
    """
    space = np.empty(_BLOCK + 4, np.uint32)  # OpenSSL asks for 15 spare bytes
    for number, block in blocks:
        cipher = Cipher(algorithms.AES(key), modes.CTR(number.to_bytes(8, "big") + bytes(8))).encryptor()
        cipher.update_into(_ZEROS[: block.nbytes], space.view(np.uint8).data)
        radius, angle = pair = block.reshape(2, -1)
        np.copyto(block, space[: len(block)], casting="unsafe")
        radius += 0.5
        pair *= _SCALES
        np.log(radius, out=radius)
        radius *= -2.0
        length = np.sqrt(radius, out=space[: len(radius)].view(np.float32))
        np.cos(angle, out=pair[0])
        np.sin(angle, out=pair[1])
        pair *= length
