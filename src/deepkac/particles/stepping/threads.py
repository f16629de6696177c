"""How a simulation shares out a CPU's cores.

For most models, drawing the noise costs more than the step. The cores are then best used by running torch
on one and drawing ahead on the others, because torch's idle workers spin and would crowd the drawing out.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_LIGHT = 12  # passes over the state that cost about as much as drawing its noise


class _Counter(TorchFunctionMode):
    numbers = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result._base is None and not (args and result is args[0]):
            self.numbers += result.numel()
        return result


def is_light(work: Callable[[], Any], numbers: int) -> bool:
    """Count what `work` computes. Timing it would make results vary, since threads change how sums round."""
    with _Counter() as counter:
        work()
    return counter.numbers <= _LIGHT * numbers


@contextmanager
def spare_threads(wanted: bool) -> Iterator[int]:
    """If `wanted`, run this thread's torch calls on one core and yield how many they had. Otherwise 1.

    `torch.set_num_threads` would also set the count of every thread that starts meanwhile. OpenMP's own
    count, which torch reads, belongs to the calling thread.
    """
    threads = torch.get_num_threads()
    if not wanted or threads == 1 or (set_count := _openmp_setter()) is None:
        yield 1
        return
    set_count(1)
    try:
        yield threads
    finally:
        set_count(threads)


@cache
def _openmp_setter() -> Callable[[int], None] | None:
    """Looked up through torch's own library, since a process may hold several copies of OpenMP."""
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", None)
