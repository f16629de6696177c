"""Everything that a user's function can read besides its arguments, so that its result may be reused.

A model can pass parameters to a kernel or a memory by a side door, as when its drift loads them into a
network. The result is reused only while all that the function reaches keeps its value.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepkac.particles.model.parameters import Parameters

_LIBRARIES = {"builtins", "math", "numpy", "torch"}  # whose functions hold no state of the model's
_MOST_OBJECTS = 2000
_MOST_NUMBERS = 2**16


class _OpaqueError(Exception):
    pass


class Captures:
    """`values` is what `root` reaches, or None if that cannot be told. `parameters` are the `p` among it."""

    def __init__(self, root: Any) -> None:
        self.parameters: list[Parameters] = []
        self._visited: dict[int, Any] = {}
        self.values: list[Any] | None
        try:
            self.values = list(self._walk(root))
        except _OpaqueError, RecursionError, ValueError, TypeError:  # also an empty cell, or a sparse tensor
            self.values = None

    def _walk(self, value: Any) -> Iterator[Any]:
        if value is None or isinstance(value, int | float | str | np.generic | torch.dtype | torch.device):
            yield value
        elif id(value) not in self._visited:
            self._visited[id(value)] = value
            if len(self._visited) > _MOST_OBJECTS:
                raise _OpaqueError
            yield from self._inside(value)

    def _inside(self, value: Any) -> Iterator[Any]:
        if isinstance(value, Parameters):
            self.parameters.append(value)
        elif isinstance(value, Tensor | np.ndarray):
            if np.prod(value.shape) > _MOST_NUMBERS:
                raise _OpaqueError
            yield (value.numpy(force=True) if isinstance(value, Tensor) else value).tobytes()
        elif _is_of_a_library(value):
            yield value
        else:
            yield value.__code__ if isinstance(value, FunctionType) else type(value)
            for part in _parts(value):
                yield from self._walk(part)


def _is_of_a_library(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _LIBRARIES
    if isinstance(value, BuiltinFunctionType | FunctionType | type) and not getattr(value, "__closure__", 0):
        return (value.__module__ or "").partition(".")[0] in _LIBRARIES
    return False


def _parts(value: Any) -> list[Any]:
    match value:
        case list() | tuple() | set():
            return list(value)
        case Mapping():
            return [*value, *value.values()]
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case FunctionType():
            named = [value.__globals__.get(name) for name in _names(value.__code__)]
            captured = [cell.cell_contents for cell in value.__closure__ or ()]
            return [*named, *captured, value.__defaults__, value.__kwdefaults__, vars(value)]
        case type() if issubclass(value, torch.nn.Module):
            own = [vars(base) for base in value.__mro__ if not _is_of_a_library(base)]
            return [part for of in own for name, part in of.items() if name == "__call__" or name[:2] != "__"]
        case torch.nn.Module():
            return [type(value), vars(value)]
    raise _OpaqueError


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
