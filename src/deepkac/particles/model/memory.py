"""Summaries of the past that a model may depend on.

Each memory is computed in two ways that agree: step by step in a simulation (`follow`), and for all
times at once in a likelihood (`scan`). Between two times, the remembered quantity is taken to be linear.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from deepkac.core.errors import DeepkacError, InputError
from deepkac.particles.model.parameters import Parameters
from deepkac.particles.model.state import Function, State, UserFunction, fits, with_rank

type Follower = Generator[Tensor, Tensor]

_SIGNATURES = {"start": "(value, p)", "step": "(memory, previous, value, h, p)"}


@dataclass(frozen=True)
class Past:
    """What a scan works on: `values` (T, ..., N, k) at `times` (T, 1, ..., 1).

    `clock` is the time since each unit entered; before that it is zero and the values are constant.
    `hidden` is the share, from 0 to 1, of a continuous path's excursions that falls between the times.
    """

    values: Tensor
    times: Tensor
    clock: Tensor
    weights: Tensor | None
    hidden: float


def _state(s: State, p: Parameters) -> Tensor:
    return s.x


@dataclass(frozen=True)
class Memory:
    """The base of a summary of the past. A subclass writes `start` and `step`.

    They serve both a simulation and a likelihood. A frozen dataclass is the shortest way to give it settings.

    Attributes:
        of: What is remembered: a function of (s, p) that returns (..., N, k). By default, the state.
    """

    of: Function = staticmethod(_state)  # noqa: RUF009  (a subclass's own __init__ may not set it)
    is_extreme: ClassVar[bool] = False

    @cached_property
    def _of(self) -> UserFunction:
        return UserFunction("memory", self.of)

    def observe(self, s: State, p: Parameters) -> Tensor:
        value = self._of(s, p)
        if not fits(value.shape[:-1], s.x.shape[:-1]) or 1 < value.ndim < s.x.ndim:
            raise InputError(
                f"A memory's `of` must return (..., N, k) or (..., 1, k) for a state of {tuple(s.x.shape)}; "
                f"got {tuple(value.shape)}. Keep the last axis, as in x[..., :1]."
            )
        return with_rank(value, s.x.ndim).expand(*s.x.shape[:-2], -1, -1)

    def start(self, value: Tensor, p: Parameters) -> Tensor:
        """The memory (..., N, j) at a unit's first time, at which `of` is `value` (..., N, k)."""
        raise NotImplementedError

    def step(self, memory: Tensor, previous: Tensor, value: Tensor, h: Tensor, p: Parameters) -> Tensor:
        """The memory (..., N, j) a time `h` later, during which `of` has gone from `previous` to `value`."""
        raise NotImplementedError

    def reach(self, p: Parameters) -> float:
        """How long the past matters. A fit skips the increments that need a past which it has not seen."""
        return math.inf

    def copies(self, h: float, steps: int) -> int:
        """How many past values `follow` holds, over so many steps of length h."""
        return 0

    def follow(self, value: Tensor, h: float, p: Parameters) -> Follower:
        """Yield the memory at time 0, and then again for the value sent after each step of length h."""
        memory, length = self._checked("start", value, p), value.new_full((), h)
        while True:
            previous, value = value, (yield memory)
            memory = self._checked("step", memory, previous, value, length, p)

    def scan(self, past: Past, p: Parameters) -> Tensor:
        """The memory at all times, (T, ..., N, j). A subclass may know a quicker way than step by step."""
        found = [self._checked("start", past.values[0], p)]
        for previous, value, h in zip(past.values, past.values[1:], past.clock.diff(dim=0), strict=False):
            found.append(self._checked("step", found[-1], previous, value, h, p).where(h > 0, found[-1]))
        return torch.stack(found)

    def _one_step(self, s: State, p: Parameters) -> Tensor:
        """What the checks see of it: `of`, and then any recursion of a user's own."""
        value = self.observe(s, p)
        if type(self).follow is not Memory.follow:
            return value
        return self._checked(
            "step", self._checked("start", value, p), value, value, value.new_full((), 1e-2), p
        )

    def _checked(self, method: str, before: Tensor, *others: Any) -> Tensor:
        """On copies, because the arguments may be the data themselves."""
        name = f"{type(self).__name__}.{method}"
        arguments = [part.clone() if isinstance(part, Tensor) else part for part in (before, *others)]
        try:
            memory = getattr(self, method)(*arguments)
        except DeepkacError:
            raise
        except Exception as error:
            raise InputError(f"{name}{_SIGNATURES[method]} raised {type(error).__name__}: {error}") from error
        shape, kept = getattr(memory, "shape", ()), before.ndim - (method == "start")
        if len(shape) != before.ndim or shape[:kept] != before.shape[:kept]:
            raise InputError(
                f"{name} returned shape {tuple(shape)} for {tuple(before.shape)}; it must return a tensor "
                "(..., N, j), with the same j at every step. Keep the last axis, as in x[..., :1]."
            )
        return memory.to(before)


def require_memory(name: str, memory: Any) -> None:
    if not isinstance(memory, Memory):
        raise InputError(f"Memory {name!r} must be a memory, such as dk.RunningIntegral(of=...).")
    if type(memory).follow is Memory.follow or type(memory).scan is Memory.scan:
        for method, signature in _SIGNATURES.items():
            if getattr(type(memory), method) is getattr(Memory, method):
                raise InputError(f"The memory {type(memory).__name__} lacks {method}{signature}. Write it.")
