"""Copies for a user's function, which may work on them in place."""

from typing import Any

import torch
from torch import Tensor


def version(tensor: Tensor) -> int:
    """How often torch has written to the tensor. It does not count for those made in inference mode."""
    return 0 if tensor.is_inference() else tensor._version


class Lender:
    """Hands out copies, and tells afterwards whether any was written to."""

    def __init__(self) -> None:
        self._lent: list[tuple[Tensor, Tensor]] = []

    def lend(self, tensor: Tensor) -> Tensor:
        self._lent.append((tensor, tensor.clone()))
        return self._lent[-1][1]

    @property
    def written(self) -> bool:
        """Writing through NumPy leaves the version alone, but is possible on the CPU only."""
        return any(
            copy.is_inference() or version(copy) or (copy.is_cpu and not torch.equal(copy, original))
            for original, copy in self._lent
        )


class Lent:
    """An object whose attributes and methods give copies of its tensors."""

    def __init__(self, owner: Any, lender: Lender) -> None:
        self.__owner, self.__lend = owner, lender.lend

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__owner, name)
        if callable(value):
            return lambda *args, **kwargs: self.__lend(value(*args, **kwargs))
        return self.__lend(value)
