"""An optimizer's steps, at a scheduled learning rate."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from deepkac.core.errors import NumericalError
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
        self.settings = settings
        self.register_buffer("total_loss", torch.zeros(()))
        self.restart()

    def optimizer(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        """Its rate is zero until `step` sets it."""
        if self.settings.name == "soap":
            return SoapOptimizer(parameters, 0.0)
        return torch.optim.Adam(parameters, 0.0, fused=True)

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
