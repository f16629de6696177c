"""Known solutions, against which a result is scored. No solver sees them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, SupportsIndex, TypedDict

import torch
from torch import Tensor

from deepkac.core.chunks import rows_at_once
from deepkac.core.errors import InputError
from deepkac.core.estimate import Estimate
from deepkac.pde.problem import PDE

type Field = Callable[[Tensor, Tensor], Tensor]


class Reference:
    """What is known of a solution: the value u(0, x0), or the function u(t, x), or both.

    `value` is a number, an `Estimate`, or a function without arguments that computes one when first needed.
    `u` and `grad` take float64 batches t (B,) and x (B, d), and return (B,) and (B, d). Without `grad`, the
    gradient is taken from `u` by automatic differentiation. Without `value`, it is `u` at the benchmark's x0.
    """

    def __init__(
        self,
        *,
        value: float | Estimate | Callable[[], float | Estimate] | None = None,
        u: Field | None = None,
        grad: Field | None = None,
    ) -> None:
        if u is None and (value is None or grad is not None):
            raise InputError("A Reference needs value= or u=, and grad= only goes with u=.")
        self._value, self._u, self._grad = value, u, grad
        self._x0: Tensor | None = None

    def starting_at(self, x0: Tensor) -> Reference:
        reference = Reference(value=self._value, u=self._u, grad=self._grad)
        reference._x0 = x0
        return reference

    @property
    def is_function(self) -> bool:
        """Whether `u` and `grad` are known, and not only `value`."""
        return self._u is not None

    @cached_property
    def value(self) -> Estimate:
        """u(0, x0). Its standard error is zero unless it comes from sampling."""
        known = self._value() if callable(self._value) else self._value
        if known is None:
            if self._x0 is None:
                raise InputError("This Reference has no starting point. Give it to a Benchmark first.")
            known = self.u(torch.zeros(1), self._x0[None]).item()
        return known if isinstance(known, Estimate) else Estimate.around(float(known), 0.0)

    def u(self, t: Tensor, x: Tensor) -> Tensor:
        """(B,), in float64 on the CPU."""
        with torch.device("cpu"):  # whatever the program's default device is
            return torch.cat([_checked("u", self._known_u(t, x), t.shape) for t, x in _chunks(t, x)])

    def grad(self, t: Tensor, x: Tensor) -> Tensor:
        """∇u, (B, d), in float64 on the CPU."""
        gradient = self._grad or self._differentiate
        with torch.device("cpu"):
            return torch.cat([_checked("grad", gradient(t, x), x.shape) for t, x in _chunks(t, x)])

    def _known_u(self, t: Tensor, x: Tensor) -> Tensor:
        if self._u is None:
            raise InputError("Only u(0, x0) is known for this equation. Read reference.value.")
        return self._u(t, x)

    def _differentiate(self, t: Tensor, x: Tensor) -> Tensor:
        keep_graph = x.requires_grad
        with torch.enable_grad():
            x = x if keep_graph else x.detach().requires_grad_()
            u = self._known_u(t, x)
            if not (isinstance(u, Tensor) and u.requires_grad):
                raise InputError(
                    "The reference's u is not a torch function of x. Give its gradient as grad=."
                )
            return torch.autograd.grad(u.sum(), x, create_graph=keep_graph, materialize_grads=True)[0]


def _chunks(t: Tensor, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    t, x = (torch.as_tensor(part, dtype=torch.float64, device="cpu") for part in (t, x))
    if x.ndim != 2 or t.shape not in ((), x.shape[:1]):
        raise InputError(f"A reference takes t (B,) and x (B, d); got {tuple(t.shape)} and {tuple(x.shape)}.")
    rows = rows_at_once(16 * max(x.shape[1], 16))  # a quadrature multiplies a row by its nodes
    return zip(t.expand(len(x)).split(rows), x.split(rows), strict=True)


def _checked(name: str, result: Any, shape: torch.Size) -> Tensor:
    values = torch.as_tensor(result, dtype=torch.float64)
    if values.shape != shape:
        raise InputError(f"The reference's {name} returned shape {tuple(values.shape)}, not {tuple(shape)}.")
    return values


class Recipe(TypedDict):
    """A catalogue entry's name and all its arguments, as plain values."""

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class Benchmark(PDE):
    """A PDE with what is known of its solution.

    A copy made by `dataclasses.replace` has no recipe. It keeps the reference, so replace that too if the
    solution changes.
    """

    reference: Reference | None = None
    recipe: Recipe | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reference is None:
            return
        if not isinstance(self.reference, Reference):
            raise InputError(f"reference must be a deepkac.Reference; got {type(self.reference).__name__}.")
        object.__setattr__(self, "reference", self.reference.starting_at(self.x0))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if self.recipe is None:
            return super().__reduce_ex__(protocol)
        return resolve_name("deepkac.pde.catalogue:rebuild"), (self.recipe,)

    def with_recipe(self, recipe: Recipe) -> Benchmark:
        benchmark = replace(self)
        object.__setattr__(benchmark, "recipe", recipe)
        return benchmark
