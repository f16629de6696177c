"""The choice of an optimizer, and the schedule of its learning rate."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from deepkac.core.checks import positive_number, whole_number
from deepkac.core.errors import NumericalError, choose
from deepkac.core.ranks import mean_over_ranks
from deepkac.pde.soap import SoapOptimizer

_USUAL_SCHEDULES = {"adam": "halving", "soap": "decay"}
_WARM_UP_STEPS = 10
_LEAST_GAIN = 0.05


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

    def instead(self, choice: "Optimizer | str | None") -> "Optimizer":
        """A user's `choice`, with what it leaves open taken from this one, a solver's default."""
        chosen = choice if isinstance(choice, Optimizer) else Optimizer(name=choice)
        return replace(self, **{key: value for key, value in vars(chosen).items() if value is not None})

    def build(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        """Its rate is zero until a `Schedule` sets it."""
        if self.name == "soap":
            return SoapOptimizer(parameters, 0.0)
        return torch.optim.Adam(parameters, 0.0, fused=True)


class Schedule(nn.Module):
    """Takes an optimizer's steps at the scheduled rate, and watches the loss.

    Every batch is drawn afresh, so the loss before a step is a test loss.
    """

    total_loss: Tensor

    def __init__(self, settings: Optimizer) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("total_loss", torch.zeros(()))
        self.restart()

    def step(self, optimizer: torch.optim.Optimizer, loss: Tensor, done: int, total: int) -> None:
        """Step number `done` of `total`, after the backward pass."""
        factor = self.history["factor"]
        if self.settings.schedule == "decay":
            factor = min(1, (done + 1) / _WARM_UP_STEPS) * (1 - done / total) ** 1.5
        assert self.settings.learning_rate is not None
        optimizer.param_groups[0]["lr"] = self.settings.learning_rate * factor
        optimizer.step()
        self.total_loss += loss.detach()
        self.history["count"] += 1

    def review(self) -> None:
        """Raise if training has diverged, and halve the rate if that is due. It waits for the device."""
        mean = mean_over_ranks(self.total_loss) / max(self.history["count"], 1)
        if not mean.isfinite():
            raise NumericalError(
                "Training diverged: the loss is not finite. Lower the learning_rate, or try another network "
                "or solver. If f divides by y or z, or takes their root or log, clamp the argument."
            )
        if self.history["count"] >= self.settings.patience:
            if self.settings.schedule == "halving" and mean > (1 - _LEAST_GAIN) * self.history["previous"]:
                self.history["factor"] /= 2
            self.history.update(count=0, previous=float(mean))
            self.total_loss.zero_()

    def restart(self) -> None:
        """Begin a new minimisation at the full rate."""
        self.history = {"count": 0, "previous": float("inf"), "factor": 1.0}
        self.total_loss.zero_()

    def get_extra_state(self) -> Any:
        return dict(self.history)

    def set_extra_state(self, state: Any) -> None:
        self.history = dict(state)
