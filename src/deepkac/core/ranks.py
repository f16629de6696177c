"""The processes of a data-parallel run. With one process these do nothing."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor

# A process group that the user's own program made is not ours: its ranks may be solving different things.
_is_joined = False


def join(backend: str, store: dist.Store, rank: int, world_size: int) -> None:
    """Become one of several processes that all make the same calls, and share out their work."""
    global _is_joined
    dist.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    _is_joined = True


def leave() -> None:
    global _is_joined
    if _is_joined:
        dist.destroy_process_group()
    _is_joined = False


def rank() -> int:
    return dist.get_rank() if _is_joined else 0


def world_size() -> int:
    return dist.get_world_size() if _is_joined else 1


def sum_over_ranks(tensor: Tensor) -> Tensor:
    return _reduce(tensor, dist.ReduceOp.SUM)


def mean_over_ranks(tensor: Tensor) -> Tensor:
    return sum_over_ranks(tensor) / world_size() if world_size() > 1 else tensor


def max_over_ranks(tensor: Tensor) -> Tensor:
    return _reduce(tensor, dist.ReduceOp.MAX)


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Replace each gradient by its mean over the ranks, in one message."""
    if world_size() > 1:
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        mean = mean_over_ranks(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, part in zip(gradients, mean.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(part.view_as(gradient))


def wait_for_ranks() -> None:
    if world_size() > 1:
        dist.barrier()


def _reduce(tensor: Tensor, operation: dist.ReduceOp.RedOpType) -> Tensor:
    if world_size() > 1:
        tensor = tensor.contiguous().clone()
        dist.all_reduce(tensor, operation)
    return tensor
