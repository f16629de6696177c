"""What every solver that minimises a loss shares: the optimizer's step, its schedule, and divergence."""

from dataclasses import asdict
from typing import Any

from torch import Tensor

from deepkac.core.ranks import average_gradients
from deepkac.pde.answer import Answer
from deepkac.pde.networks.settings import Network
from deepkac.pde.optim.schedule import Schedule
from deepkac.pde.optim.settings import Optimizer
from deepkac.pde.optim.spikes import SpikeGuard
from deepkac.pde.solvers.base import DeepSolver, Job


class DescentSolver(DeepSolver):
    """Trains the module `learner`, which `prepare` builds."""

    steps_per_batch = 20
    learner: Any
    network: Network  # `prepare` fills in what the user left open

    def __init__(self, optimizer: Optimizer, *, guarded: bool = False) -> None:
        """`guarded` is for losses that are differentiated through f, and so have heavy tails."""
        super().__init__()
        self.schedule = Schedule(optimizer)
        self.guard = SpikeGuard() if guarded else None

    def run(self, job: Job) -> Answer:
        answer = super().run(job)
        answer.made_with = {
            "solver": self.own_settings(),
            "network": asdict(self.network),
            "optimizer": asdict(self.schedule.settings),
        }
        return answer

    def own_settings(self) -> dict[str, Any]:
        """The solver's own options, as `prepare` settled them."""
        raise NotImplementedError

    def configure_optimizers(self) -> Any:
        self.descent = self.schedule.optimizer(self.learner.parameters())
        return self.descent

    def descend(
        self, loss: Tensor, done: int, total: int, watched: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Optimizer step number `done` of `total`. The schedule judges progress by `watched`, or the loss."""
        weights = self.descent.param_groups[0]["params"]
        self.descent.zero_grad()
        loss.backward(inputs=weights)
        average_gradients(weights)
        if self.guard is not None:
            self.guard(weights)
        self.schedule.step(self.descent, loss if watched is None else watched, done, total)
        return {"loss": loss.detach()}

    def is_finished(self) -> bool:
        self.schedule.review()
        return False
