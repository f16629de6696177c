"""Observed paths as a model sees them: the law and the memories at every time, in spite of gaps."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.data.paths import Paths, first_true
from deepkac.particles.model.captures import Captures
from deepkac.particles.model.law import Law
from deepkac.particles.model.memories import Delay
from deepkac.particles.model.memory import Past
from deepkac.particles.model.parameters import Memo, Parameters
from deepkac.particles.model.sde import MeanFieldSDE
from deepkac.particles.model.state import Memories, State

type Window = tuple[int, int]  # increments first..last - 1, which join the times first..last


class Panel:
    """Float64 data on a device. Absent points are interpolated, so that a model can be evaluated there.

    They count neither in the law nor in the likelihood; a memory bridges a gap with them.
    """

    def __init__(self, model: MeanFieldSDE, paths: Paths, device: torch.device) -> None:
        self.model, self.paths = model, paths
        self.values = values = paths.values.detach().to(device, torch.float64, copy=True)
        if model.dim not in (None, 1, values.shape[-1]):
            raise InputError(
                f"The model's state has {model.dim} coordinates, but the data have {values.shape[-1]}. Name "
                'one column for each; without an id column, pass layout="single" to dk.read_paths.'
            )
        if len(values) < 2:
            raise InputError(
                "The data have one time only, so no increments. Time is the first axis of an array."
            )
        self.times = paths.times.to(values, copy=True).view(-1, *[1] * (values.ndim - 1))
        steps = self.times.diff(dim=0)
        regular = bool(steps.max() - steps.min() <= 1e-9 * steps.min())
        self._steps = steps.mean(0, keepdim=True) if regular else steps
        self.present = None if values.sum().isfinite() else self._presence(values)
        self.x = values if self.present is None else self._filled(values, self.present)
        if torch.equal(self.x[0], self.x[-1]) and (self.x == self.x[0]).all():
            raise InputError("The data never change, so they say nothing of the model. Check the columns.")
        if model.domain is not None:
            self._check_domain(values)
        self._laws: dict[Window, Law] = {}
        self._memos: dict[tuple[str, float], Memo] = defaultdict(Memo)

    def __getstate__(self) -> dict[str, object]:
        """Without the results that are remembered under code objects that cannot be pickled."""
        return vars(self) | {"_laws": {}, "_memos": defaultdict(Memo)}

    @cached_property
    def weights(self) -> Tensor | None:
        if self.present is None:
            return None
        counted = (self.present | ~self.present.any(-2, keepdim=True)).double()
        return counted / counted.sum(-2, keepdim=True)

    def steps(self, window: Window) -> Tensor:
        return self._steps if self._steps.shape[0] == 1 else self._steps[slice(*window)]

    def windows(self, numbers: int, least: int = 1) -> Iterator[Window]:
        """Cut the increments into at least `least` runs of times, each holding about `numbers` numbers."""
        count = len(self.x) - 1
        length = max(1, min(numbers // self.x[0].numel(), count // least))
        return ((first, min(first + length, count)) for first in range(0, count, length))

    def state(self, window: Window, p: Parameters, hidden: float = 0.0) -> State:
        """The state at the window's times. `hidden` is as in `Past`."""
        span = slice(window[0], window[1] + 1)
        if window not in self._laws:
            weights = None if self.weights is None else self.weights[span]
            self._laws[window] = Law(self.x[span], weights, remember=True)
        memories = Memories(self.model.memory, lambda name: self._memory(name, p, hidden)[span])
        return State(self.times[span], self.x[span], self._laws[window], memories)

    def observed(self) -> Tensor:
        """Which increments have both ends, (T - 1, ..., N, 1)."""
        if self.present is None:
            return self.x.new_ones((), dtype=torch.bool).expand(len(self.x) - 1, *self.x.shape[1:-1], 1)
        return self.present[:-1] & self.present[1:]

    def interrupted(self) -> int:
        """How many steps between a unit's first and last observation lack an end."""
        if self.present is None:
            return 0
        within = self.present.cummax(0)[0][:-1] & self.present.flip(0).cummax(0)[0].flip(0)[1:]
        return int((within & ~self.observed()).sum())

    def known_past(self, p: Parameters, history: str) -> Tensor:
        """Which increments start with every memory known. `fit` states the rules."""
        known = self.x.new_ones((), dtype=torch.bool)
        times = self.times[:-1]
        begins = history == "auto" and self.paths.dates is None and float(self.times[0]) == 0
        for name, memory in self.model.memory.items():
            reach = memory.reach(p)
            guessed = isinstance(memory, Delay) and memory.history is None and self.paths.scheme is None
            if reach < math.inf and history != "entry" and (guessed or not begins):
                half = float(self.times[-1] - self.times[0]) / 2
                wait = reach if isinstance(memory, Delay) else min(reach, half)
                known = known & (times - times[0] >= wait * (1 - 1e-9))
            if self.present is not None and self._memory(name, p, 0.0).shape[-2] == self.x.shape[-2]:
                known = known & (times - self._last_blank(reach, history)[:-1] >= reach * (1 - 1e-9))
        return known

    def _last_blank(self, reach: float, history: str) -> Tensor:
        """The latest time at which each unit came out of a stretch too long to interpolate."""
        assert self.present is not None
        never = self.times.new_tensor(-math.inf)
        seen = torch.where(self.present, self.times, never).cummax(0)[0]
        before = torch.cat([self.times[:1].expand_as(seen[:1]), seen[:-1]])
        returns = self.present & ~self.present.roll(1, 0)
        is_long = self.times - before > max(reach / 4, 3.5 * float(self._steps.median()))
        blank = returns & torch.where(before == never, history != "entry", is_long)
        return torch.where(blank, self.times, never).cummax(0)[0]

    def _memory(self, name: str, p: Parameters, hidden: float) -> Tensor:
        memory, names = self.model.memory[name], list(self.model.memory)

        def scan() -> Tensor:
            s = self.state((0, len(self.x) - 1), p, hidden)
            s.memory = Memories(names[: names.index(name)], s.memory.__getitem__)
            values, clock = memory.observe(s, p), self.times - self.times[0]
            if self.present is not None and values.shape[-2] == self.x.shape[-2]:
                entry = self.present.byte().argmax(0, keepdim=True)
                clock = (self.times - self.times.flatten()[entry]).clamp(min=0)
                values = torch.where(clock > 0, values, values.take_along_dim(entry, 0))
            return memory.scan(Past(values, self.times, clock, self.weights, hidden), p)

        settings = [
            part for each in self.model.memory.values() for key, part in vars(each).items() if key != "_of"
        ]
        context = Captures(settings).values or p._vector.tobytes()
        return self._memos[name, hidden * memory.is_extreme].get(p, context, scan)

    def _presence(self, values: Tensor) -> Tensor:
        infinite = values.isinf().any(-1)
        if infinite.any():
            raise InputError(
                f"The data are infinite at {self.paths.place(first_true(infinite))}. Correct the value, or "
                "make it NaN to mark it as missing."
            )
        return ~values.isnan().any(-1, keepdim=True)

    def _filled(self, values: Tensor, present: Tensor) -> Tensor:
        if not present.any():
            raise InputError("Every point of the data is missing. Check the columns that you named.")
        times, last = self.times.flatten(), len(values) - 1
        index = torch.arange(last + 1, device=values.device).view_as(self.times)
        before = torch.where(present, index, -1).cummax(0)[0]
        after = torch.where(present, index, last + 1).flip(0).cummin(0)[0].flip(0)
        filled = values.clone()
        time, *unit = absent = (~present[..., 0]).nonzero(as_tuple=True)
        before, after = before[..., 0][absent], after[..., 0][absent]
        before, after = before.where(before >= 0, after).clamp(max=last), after.where(after <= last, before)
        fraction = ((times[time] - times[before]) / (times[after] - times[before])).nan_to_num(0, 0, 0)
        between = values[(before, *unit)].lerp(values[(after, *unit)], fraction[:, None])
        anywhere = values[tuple(first_true(present[..., 0]))]  # for units that are never present
        filled[absent] = between.where(~between.isnan(), anywhere)
        return filled

    def _check_domain(self, values: Tensor) -> None:
        outside = ~self.model.inside(self.x)
        if self.present is not None:
            outside &= self.present[..., 0]
        if outside.any():
            index = first_true(outside)
            raise InputError(
                f"The state {values[tuple(index)].tolist()} at {self.paths.place(index)} is outside the "
                f"model's domain ({int(outside.sum()):,} in all). Correct it, mark it as missing, or choose "
                "a model that allows it."
            )


def count_by_time(mask: Tensor) -> np.ndarray:
    if len(mask) and not any(mask.stride()[:-1]):  # one value, expanded
        return np.full(len(mask), mask[0].numel() * bool(mask[(0,) * mask.ndim]))
    return np.count_nonzero(mask.flatten(1).cpu().numpy(), axis=1)
