"""What a model's functions receive."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from deepkac.core.errors import DeepkacError, InputError
from deepkac.particles.model.copies import Lender, Lent, version
from deepkac.particles.model.law import Law
from deepkac.particles.model.parameters import Parameters


class Memories:
    """The `s.memory` of a model's functions: `s.memory.trend` or `s.memory["trend"]` is a tensor."""

    def __init__(self, names: Collection[str], look_up: Callable[[str], Tensor]) -> None:
        self._names, self._look_up = names, look_up

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._names:
            raise InputError(
                f"There is no memory {name!r} here; there are: {', '.join(self._names) or 'none'}. Declare "
                "it in `memory=`, before any other memory that uses it."
            )
        return self._look_up(name)

    def __getattr__(self, name: str) -> Tensor:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]


NO_MEMORIES = Memories((), dict[str, Tensor]().__getitem__)


@dataclass(slots=True)
class State:
    """The `s` of a model's functions.

    Attributes:
        t: The time, which broadcasts against `x`.
        x: The particles (..., N, d). Leading axes hold times or replicates.
        law: Their empirical law, with `mean`, `variance`, `std`, `expect(f)` and `pairwise(kernel)`.
        memory: Each of the model's memories (..., N, k), as `s.memory.NAME`.
    """

    t: Tensor
    x: Tensor
    law: Law
    memory: Memories = NO_MEMORIES

    def lent(self, lender: Lender) -> State:
        """The same state, which gives out copies of its tensors."""
        memory = Memories(self.memory._names, lambda name: lender.lend(self.memory[name]))
        return State(lender.lend(self.t), lender.lend(self.x), cast(Law, Lent(self.law, lender)), memory)

    def last(self) -> State:
        """The state at the last index of the first leading axis, without that axis."""
        memory = Memories(self.memory._names, lambda name: self.memory[name][-1])
        return State(self.t[-1] if self.t.ndim else self.t, self.x[-1], self.law.last(), memory)

    def blank_before_last(self) -> State:
        """The same state, with NaN at every other index of the first leading axis."""
        x = _blanked(self.x)
        return State(
            self.t, x, self.law.of(x), Memories(self.memory._names, lambda name: _blanked(self.memory[name]))
        )


def _blanked(values: Tensor) -> Tensor:
    return torch.cat([torch.full_like(values[:-1], torch.nan), values[-1:]])


type Function = Callable[[State, Parameters], Any]


class _Casting(TorchFunctionMode):
    """Gives every floating-point argument of a torch function one dtype."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*map(self._cast, args), **{name: self._cast(v) for name, v in (kwargs or {}).items()})

    def _cast(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._cast, value))
        return value.to(self._dtype) if isinstance(value, Tensor) and value.is_floating_point() else value


class UserFunction:
    """A user's function of (s, p), whose result gets the state's dtype and device.

    Its first call is on copies, and so is every later one if it wrote to them. Copying always would slow
    the many functions that do not.
    """

    def __init__(self, role: str, function: Function) -> None:
        self._role, self._function, self._needs_copies = role, function, True

    def __call__(self, s: State, p: Parameters) -> Tensor:
        if self._needs_copies:
            lender = Lender()
            value = evaluate(self._role, lambda s, p: self._function(s.lent(lender), p), s, p)
            self._needs_copies = lender.written
            return value
        before = version(s.x)
        value = evaluate(self._role, self._function, s, p)
        if version(s.x) != before:
            raise InputError(
                f"The model's {self._role} writes to s.x in some calls but not in the first. Work on a "
                "copy, `x = s.x.clone()`, or write `x = x - 1` for `x -= 1`."
            )
        return value


def evaluate(role: str, function: Function, s: State, p: Parameters) -> Tensor:
    """Call a user's function, and give its result the state's dtype and device."""
    try:
        value = _called(function, s, p)
    except DeepkacError:
        raise
    except Exception as error:
        raise InputError(
            f"The model's {role} raised {type(error).__name__}: {error}\nIt is a function of (s, p), "
            "written in torch. s has the tensors t, x, law.mean, law.variance, law.std and memory.NAME, and "
            "the methods law.expect(f) and law.pairwise(kernel), for f(x) and kernel(x, y). p.NAME is a "
            "parameter."
        ) from error
    if value is None:
        raise InputError(f"The model's {role} returned None; it must return a tensor or a number.")
    return torch.as_tensor(value, dtype=s.x.dtype, device=s.x.device)


def _called(function: Function, s: State, p: Parameters) -> Any:
    try:
        return function(s, p)
    except RuntimeError as error:
        if not re.search("dtype|scalar type|type Double|type Float", str(error)):
            raise
    with _Casting(s.x.dtype):  # a fit is in float64, and torch will not multiply that by a float32 matrix
        return function(s, p)


def fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether `shape` broadcasts to `wanted` without enlarging it."""
    sizes = zip(reversed(shape), reversed(wanted), strict=False)
    return len(shape) <= len(wanted) and all(size in (1, target) for size, target in sizes)


def with_rank(value: Tensor, rank: int) -> Tensor:
    return value if value.ndim == rank else value[(None,) * (rank - value.ndim)]
