"""A model's parameters: their constraints, their place in one flat vector, and the `p` that users read."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.particles.model.copies import version


@dataclass(frozen=True)
class Bounded:
    """A parameter that stays strictly between `low` and `high`."""

    value: Any
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class Positive(Bounded):
    """A parameter that stays above zero."""

    low: float = 0.0


class ParameterSpace:
    """Named numbers and arrays, laid out as one float64 vector with a label such as `A[0,1]` an entry."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self.declared = {
            name: given if isinstance(given, Bounded) else Bounded(given)
            for name, given in parameters.items()
        }
        self.positions: dict[str, np.ndarray] = {}
        self.labels: list[str] = []
        entries: list[tuple[float, float, float]] = []
        for name, declared in self.declared.items():
            value = _checked(name, declared)
            self.positions[name] = len(entries) + np.arange(value.size).reshape(value.shape)
            for index in np.ndindex(value.shape):
                self.labels.append(f"{name}[{','.join(map(str, index))}]" if index else name)
                entries.append((float(value[index]), declared.low, declared.high))
        self.values, self.low, self.high = np.array(entries, dtype=float).reshape(-1, 3).T.copy()

    def select(self, names: Iterable[str]) -> np.ndarray:
        """Which entries the names or labels stand for, as a mask."""
        mask = np.zeros(len(self.labels), dtype=bool)
        for name in names:
            mask[self._position(name)] = True
        return mask

    def with_values(self, values: Mapping[str, Any]) -> dict[str, Bounded]:
        """The same declarations with other values. A `Bounded` value brings its own constraint."""
        vector, replaced = self.values.copy(), {}
        for name, value in values.items():
            position = self._position(name)
            if isinstance(value, Bounded):
                replaced[name] = value
                continue
            try:
                vector[position] = _checked(name, Bounded(value))
            except ValueError as error:
                raise InputError(
                    f"Parameter {name} needs finite numbers of shape {np.shape(position)}; got {value!r}."
                ) from error
        kept = {
            name: Bounded(vector[self.positions[name]], declared.low, declared.high)
            for name, declared in self.declared.items()
        }
        return kept | replaced

    def _position(self, name: str) -> np.ndarray | int:
        if name in self.positions:
            return self.positions[name]
        if name not in self.labels:
            known = ", ".join(self.positions) or "none. Declare it in `parameters=`"
            raise InputError(f"The model has no parameter {name!r}. It has: {known}.")
        return self.labels.index(name)


def _checked(name: str, declared: Bounded) -> np.ndarray:
    given = declared.value
    try:
        value = np.asarray(given.detach().cpu().numpy() if isinstance(given, Tensor) else given, dtype=float)
    except TypeError, ValueError:
        value = np.array(math.nan)
    if not ((declared.low < value) & (value < declared.high)).all():
        raise InputError(
            f"Parameter {name} must be a number strictly between {declared.low:g} and {declared.high:g}; "
            f"got {given!s}."
        )
    return value


class Parameters:
    """The `p` of a model's functions: `p.theta` or `p["theta"]` is a tensor.

    It notes which names are read, so that a fit repeats only the work that a parameter can change.
    """

    def __init__(
        self, space: ParameterSpace, vector: np.ndarray, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._space, self._vector, self._dtype, self._device = space, vector, dtype, device
        self._tensors: dict[str, Tensor] = {}
        self._read: set[str] = set()

    def __getitem__(self, name: str) -> Tensor:
        if not torch.compiler.is_compiling():  # a compiled kernel has been called as it is just before
            if name not in self._tensors or version(self._tensors[name]):  # a function wrote to it
                value = self._vector[self._space._position(name)]
                self._tensors[name] = torch.as_tensor(value, dtype=self._dtype, device=self._device)
            self._read.add(name)
        return self._tensors[name]

    def __getattr__(self, name: str) -> Tensor:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def _fingerprint(self, names: Iterable[str]) -> dict[str, bytes]:
        return {name: self._vector[self._space._position(name)].tobytes() for name in names}


def traced(p: Parameters, compute: Callable[[], Any]) -> tuple[Any, set[str]]:
    """The result of `compute`, and the names that it read from `p`."""
    earlier, p._read = p._read, set()
    result, names = compute(), p._read
    p._read = earlier | names
    return result, names


class Memo:
    """Recent results of one computation.

    Each is valid while the parameters that it read keep their values, and so does its `context`, which
    stands for everything else that it can read.
    """

    def __init__(self) -> None:
        self._results: deque[tuple[object, dict[str, bytes], Tensor]] = deque()

    def get(self, p: Parameters, context: object, compute: Callable[[], Tensor]) -> Tensor:
        for earlier, fingerprint, result in self._results:
            if p._fingerprint(fingerprint) == fingerprint and earlier == context:
                p._read |= fingerprint.keys()
                return result
        result, names = traced(p, compute)
        self._results.append((context, p._fingerprint(names), result))
        # A scoring step needs the result at one point, and at one neighbour for each entry that matters.
        is_steady = self._results[0][0] == context
        while len(self._results) > 1 + (p._space.select(names).sum() if is_steady else len(p._vector)):
            self._results.popleft()
        return result


NO_PARAMETERS = Parameters(ParameterSpace({}), np.empty(0), torch.float64, torch.device("cpu"))
