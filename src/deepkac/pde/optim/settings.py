"""The choice of an optimizer, as a user makes it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from deepkac.core.checks import positive_number, require_factory, whole_number
from deepkac.core.errors import InputError, choose

_USUAL_SCHEDULES = {"adam": "halving", "soap": "decay"}


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """A choice of optimizer: a built-in one by its name, or your own. None leaves it to the solver.

    Attributes:
        name: "adam" or "soap".
        learning_rate: That of a built-in optimizer.
        schedule: "halving" halves the rate whenever the mean loss over `patience` steps gains less than 5% on
            the `patience` before. "decay" lowers it to zero at the last step, and "constant" leaves it. A
            function is called with the optimizer, and returns a torch scheduler that is stepped with it. By
            default Adam halves, SOAP decays, and your own optimizer keeps its rate.
        patience: The steps between two decisions to halve.
        factory: Called with the parameters, it returns a `torch.optim.Optimizer`. Solvers also take a bare
            factory as their `optimizer`.
    """

    name: str | None = None
    learning_rate: float | None = None
    schedule: str | Callable[[Any], Any] | None = None
    patience: int = 1000
    factory: Callable[[list[Any]], Any] | None = None

    def __post_init__(self) -> None:
        if self.factory is not None:
            require_factory("optimizer", self.factory, "factory(parameters) -> torch.optim.Optimizer")
            if self.name is not None or self.learning_rate is not None:
                raise InputError("A factory sets its own rate. Leave out `name` and `learning_rate`.")
        if self.name is not None or self.factory is not None:
            usual = "constant" if self.name is None else choose("optimizer", self.name, _USUAL_SCHEDULES)
            object.__setattr__(self, "schedule", self.schedule or usual)
        if isinstance(self.schedule, str):
            choose("schedule", self.schedule, dict.fromkeys(("halving", "decay", "constant")))
        elif self.schedule is not None:
            require_factory("schedule", self.schedule, "factory(optimizer) -> LRScheduler")
        object.__setattr__(self, "patience", whole_number("patience", self.patience))
        if self.learning_rate is not None:
            object.__setattr__(self, "learning_rate", positive_number("learning_rate", self.learning_rate))

    @classmethod
    def of(cls, choice: OptimizerChoice) -> Optimizer:
        """From whatever a solver takes as its `optimizer`."""
        if isinstance(choice, Optimizer):
            return choice
        return cls(name=choice) if isinstance(choice, str | None) else cls(factory=choice)

    def instead(self, choice: OptimizerChoice) -> Optimizer:
        """A user's `choice`, with what it leaves open taken from this one, a solver's default."""
        if (chosen := Optimizer.of(choice)).factory is not None:
            return chosen
        return replace(self, **{key: value for key, value in vars(chosen).items() if value is not None})


type OptimizerChoice = Optimizer | str | Callable[[list[Any]], Any] | None
