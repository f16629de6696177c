"""What the cases need of a real GPU, which they run on with `--cuda`."""

import warnings
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from . import backend

NAME = "cuda"


def install():
    backend.counting = counting


@contextmanager
def counting():
    """As the pretend GPU's, but CUDA itself reports the waits, and any operation counts as a kernel."""
    work, synchronize = backend.Work(), torch.accelerator.synchronize
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        patch.object(torch.accelerator, "synchronize", side_effect=synchronize) as explicit,
        _Operations(work),
    ):
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield work
        finally:
            torch.cuda.set_sync_debug_mode("default")
    work.waits = explicit.call_count + sum("called a synchronizing" in str(each.message) for each in caught)


class _Operations(TorchDispatchMode):
    def __init__(self, work):
        super().__init__()
        self.work = work

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result, name = op(*args, **kwargs or {}), op.overloadpacket.__name__
        if any(isinstance(leaf, Tensor) and leaf.is_cuda for leaf in tree_leaves((args, result))):
            self.work.kernels += not (op.is_view or name in backend.ALLOCATIONS)
            self.work.rounded += backend.is_rounded(name, args)
        return result


class SharedDraws(TorchFunctionMode):
    """Makes the CPU's seeded draws with the GPU's kind of generator, so that both get the same paths."""

    def __init__(self):
        super().__init__()
        self.twins = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if (generator := kwargs.get("generator")) is None or generator.device.type != "cpu":
            return function(*args, **kwargs)
        if generator not in self.twins:
            self.twins[generator] = torch.Generator(NAME).manual_seed(generator.initial_seed())
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.detach().cuda(), (args, kwargs))
        place = {} if tensors else {"device": NAME}
        drawn = function(*args, **kwargs | place | {"generator": self.twins[generator]}).cpu()
        return tensors[0].detach().copy_(drawn) if function.__name__.endswith("_") else drawn
