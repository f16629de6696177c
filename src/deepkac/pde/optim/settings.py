"""The choice of an optimizer, as a user makes it."""

from dataclasses import dataclass, replace

from deepkac.core.checks import positive_number, whole_number
from deepkac.core.errors import choose

_USUAL_SCHEDULES = {"adam": "halving", "soap": "decay"}


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """`name` is "adam" or "soap". Without it, or without a `learning_rate`, the solver's own is used.

    `schedule` is "halving" (halve the rate whenever the mean loss over `patience` steps gains less than 5% on
    the `patience` before), "decay" (down to zero at the last step) or "constant". Asking for Adam by name
    means halving, and for SOAP decay, unless a schedule is given.
    """

    name: str | None = None
    learning_rate: float | None = None
    schedule: str | None = None
    patience: int = 1000

    def __post_init__(self) -> None:
        if self.name is not None:
            usual = choose("optimizer", self.name, _USUAL_SCHEDULES)
            object.__setattr__(self, "schedule", self.schedule or usual)
        if self.schedule is not None:
            choose("schedule", self.schedule, dict.fromkeys(("halving", "decay", "constant")))
        object.__setattr__(self, "patience", whole_number("patience", self.patience))
        if self.learning_rate is not None:
            object.__setattr__(self, "learning_rate", positive_number("learning_rate", self.learning_rate))

    def instead(self, choice: Optimizer | str | None) -> Optimizer:
        """A user's `choice`, with what it leaves open taken from this one, a solver's default."""
        chosen = choice if isinstance(choice, Optimizer) else Optimizer(name=choice)
        return replace(self, **{key: value for key, value in vars(chosen).items() if value is not None})
