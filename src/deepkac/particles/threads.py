"""How a simulation shares out a CPU's cores.

For most models, drawing the noise costs more than the step. The cores are then best used by running torch
on one and drawing ahead on the others, because torch's idle workers spin and would crowd the drawing out.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from deepkac.core.threads import using_threads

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
    """If `wanted`, run torch on one thread and yield how many it had. Otherwise yield 1."""
    threads = torch.get_num_threads() if wanted else 1
    with using_threads(1) if threads > 1 else nullcontext():
        yield threads
