"""What every solver is."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from deepkac.core.errors import InputError
from deepkac.core.estimate import Estimate
from deepkac.core.outside import is_plain, plain_keywords
from deepkac.core.training.stepped import Runtime, SteppedModule
from deepkac.pde.answer import Answer, SampledValue
from deepkac.pde.equation import Equation
from deepkac.pde.given import GivenFunction, check_function, examined
from deepkac.pde.solvers.job import Job


class Solver(nn.Module):
    """The base of a method for PDEs. A subclass writes `fit` and `u`.

    `solve` runs a copy, so one instance can serve many equations. It then corrects the value, gives it an
    interval and states the function's accuracy. A saved solution holds the solver's parameters and buffers,
    and the tensors and numbers among its attributes.

    Attributes:
        handles: The terms that the method can solve with: "terminal", "driver" and perhaps "region". A
            problem with any other is refused.
        job: The `Job`, from `prepare` on.
        equation: The job's `Equation`.
    """

    handles: ClassVar[Collection[str]] = ("terminal", "driver")
    adapts = False  # whether it takes a `cautious` job, and other forms of the equation
    trains_longer = False  # whether a `cautious` job also gets more steps
    _needed: ClassVar[dict[str, str]] = {"fit(job)": "fit", "u(t, x) -> (B,)": "u learned"}
    job: Job
    equation: Equation
    _maker: Callable[[], Self]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        solver = super().__new__(cls)
        vars(solver)["_maker"] = partial(cls, *arguments, **keywords)
        return solver

    def check(self, equation: Equation) -> None:
        """Raise an `InputError` if the method cannot work on this equation. By default it can."""

    def prepare(self, job: Job) -> None:
        """Build any modules. They are then moved to the equation's device and dtype.

        `load` calls this too, before it restores what was learned. Random draws follow from the job's seed.
        """

    def fit(self, job: Job) -> None:
        """Do the work. Random draws follow from the job's seed."""
        raise NotImplementedError

    def u(self, t: Tensor, x: Tensor) -> Tensor:
        """The approximation (B,) at t (B,) and x (B, d), written in torch."""
        raise NotImplementedError

    def learned(self) -> Answer | Estimate:
        """What the method knows so far: by default, `u`.

        A method that finds only u(0, x0) returns it as an `Estimate`, whose interval is taken on trust.
        """
        return GivenFunction(self.equation, u=Learned(self))

    def answer(self) -> Answer:
        """What has been learned so far of the user's own equation. Callbacks may ask during training."""
        if isinstance(found := self.learned(), Estimate):
            return SampledValue(self.equation, found)
        return self.job.restore(found) if self.job.restore else found

    def run(self, job: Job) -> Answer:
        """Prepare and fit. `solve` calls this, on a copy."""
        self._get_ready(job)
        self._work(job)
        self.job, answer = replace(job, runtime=Runtime()), self.answer().eval()
        if isinstance(answer, GivenFunction):
            check_function(self._name_of_u, answer, job.pilot)
            answer = examined(answer, job.pilot)
        answer.made_with = self._made_with()
        return answer

    def _get_ready(self, job: Job) -> None:
        self.job, self.equation = job, job.equation
        with job.equation.noise(job.seed, "weights").as_default():
            self.prepare(job)
        if self._writes("u"):
            self.to(job.equation.x0)

    def _work(self, job: Job) -> None:
        with job.equation.noise(job.seed, "fit").as_default():
            self.fit(job)

    def _made_with(self) -> dict[str, dict[str, Any]]:
        return {"solver": plain_keywords(self._maker)}

    def _writes(self, method: str) -> bool:
        owner = next(kind for kind in type(self).__mro__ if method in vars(kind))
        return "_needed" not in vars(owner)

    @property
    def _name_of_u(self) -> str:
        return f"{type(self).__name__}.u"


def require_usable(solver: Solver, equation: Equation) -> None:
    """Raise an InputError unless the solver is whole, and takes this equation."""
    name = type(solver).__name__
    if "_modules" not in vars(solver):
        raise InputError(f"{name}.__init__ must begin by calling super().__init__().")
    for wanted, methods in solver._needed.items():
        if not any(map(solver._writes, methods.split())):
            raise InputError(f"The solver {name} lacks the method {wanted}. Write it.")
    for term in equation.terms:
        if term not in solver.handles:
            raise InputError(
                f"The {name} solver does not handle `{term}`; it handles {', '.join(solver.handles)}. Leave "
                f"`{term}` out, or use the fixed_point solver."
            )
    solver.check(equation)


def own_attributes(module: nn.Module) -> dict[str, Any]:
    """Those that neither torch, Lightning nor `Solver` has set."""
    inherited = {"_maker", "job", "equation", *vars(SteppedModule())}
    return {name: value for name, value in vars(module).items() if name not in inherited}


class Learned(nn.Module):
    """A solver's `u` as a module, whose state also holds the tensors and numbers in its attributes."""

    def __init__(self, solver: Solver) -> None:
        super().__init__()
        self.solver = solver

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        return self.solver.u(t, x)

    def get_extra_state(self) -> dict[str, Any]:
        state = {
            name: value for name, value in own_attributes(self.solver).items() if is_plain(value, Tensor)
        }
        return tree_map_only(Tensor, lambda value: value.detach().clone(), state)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        vars(self.solver).update(
            tree_map_only(Tensor, lambda value: value.to(self.solver.equation.device), state)
        )
