"""An optimizer's steps, at a scheduled learning rate."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from deepkac.core.contract import explained
from deepkac.core.errors import InputError, NumericalError
from deepkac.core.outside import name_of, plain_keywords
from deepkac.core.ranks import mean_over_ranks
from deepkac.pde.optim.settings import Optimizer
from deepkac.pde.optim.soap import SoapOptimizer

_WARM_UP_STEPS = 10
_LEAST_GAIN = 0.05


class Schedule(nn.Module):
    """Takes an optimizer's steps at the scheduled rate, and watches the loss.

    Every batch is drawn afresh, so the loss before a step is a test loss.
    """

    total_loss: Tensor

    def __init__(self, settings: Optimizer) -> None:
        super().__init__()
        self.settings, self.rate = settings, settings.learning_rate  # a solver may set a rate that is open
        self.register_buffer("total_loss", torch.zeros(()))
        self.restart()

    def configure(self, weights: list[Tensor]) -> dict[str, Any]:
        """Build the optimizer and any scheduler, and return them as Lightning takes them."""
        name, factory, schedule = self.settings.name, self.settings.factory, self.settings.schedule
        if factory is not None:
            self.optimizer = _built("optimizer", factory, weights, torch.optim.Optimizer)
        elif name == "soap":
            self.optimizer = SoapOptimizer(weights, self.rate or 0.0)
        else:
            self.optimizer = torch.optim.Adam(weights, self.rate or 0.0, fused=True)
        self.rates = [group.get("lr") for group in self.optimizer.param_groups]
        self.scheduler = (
            _built("schedule", schedule, self.optimizer, LRScheduler) if callable(schedule) else None
        )
        closure = signature(self.optimizer.step).parameters.get("closure")
        self.needs_closure = closure is not None and closure.default is Parameter.empty  # as L-BFGS does
        return {"optimizer": self.optimizer} | ({"lr_scheduler": self.scheduler} if self.scheduler else {})

    def step(self, evaluate: Callable[[], Tensor], done: int, total: int) -> Tensor:
        """Step number `done` of `total`. `evaluate` sets the gradients and gives the loss, as this does."""
        if self.settings.schedule in ("halving", "decay"):
            factor = self.history["factor"]
            if self.settings.schedule == "decay":
                factor = min(1, (done + 1) / _WARM_UP_STEPS) * (1 - done / total) ** 1.5
            for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
                group["lr"] = rate * factor
        if self.needs_closure:
            loss = self.optimizer.step(lambda: mean_over_ranks(evaluate()))
        else:
            loss = evaluate()
            self.optimizer.step()
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(float(mean_over_ranks(loss)))
        elif self.scheduler is not None:
            try:
                self.scheduler.step()
            except ValueError as error:
                raise InputError(
                    f"The schedule {name_of(self.scheduler)} ran out, and the optimizer takes {total:,} "
                    f"steps here. Lengthen it.\nIt raised: {error}"
                ) from error
        return loss

    def watch(self, loss: Tensor) -> None:
        self.total_loss += loss
        self.history["count"] += 1

    def described(self) -> dict[str, Any]:
        """The settings that were used, as plain values."""
        settings = self.settings
        return {
            "name": settings.name or type(self.optimizer).__name__,
            "learning_rate": self.rates[0],
            "schedule": name_of(settings.schedule) if callable(settings.schedule) else settings.schedule,
            "patience": settings.patience,
        } | plain_keywords(settings.factory)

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


def _built(role: str, factory: Callable[[Any], Any], argument: Any, kind: type) -> Any:
    wanted = f"It is called with the {'parameters' if role == 'optimizer' else 'optimizer'} alone"
    wanted += f", and must return a torch {kind.__name__}."
    try:
        made = factory(argument)
    except Exception as error:
        raise explained(f"The {role} {name_of(factory)}", f"cannot be built. {wanted}", error) from error
    if not isinstance(made, kind):
        raise InputError(f"The {role} {name_of(factory)} returned a {type(made).__name__}. {wanted}")
    return made
