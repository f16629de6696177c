"""The tuned solver: the fixed-point iteration with labels along paths."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from deepkac.core.noise import Noise
from deepkac.pde.correction.residual import choose_probes
from deepkac.pde.effort import batch_factor
from deepkac.pde.equation import Equation
from deepkac.pde.networks.function import StructuredFunction
from deepkac.pde.networks.settings import NetworkChoice
from deepkac.pde.optim.settings import Optimizer, OptimizerChoice
from deepkac.pde.solvers.fitting import LabelFitting
from deepkac.pde.solvers.job import Job
from deepkac.pde.solvers.labels import Labels, labels_along_paths
from deepkac.pde.solvers.options import checked_network, checked_options


class _Budget(NamedTuple):
    rounds: int
    points: int  # labelled in a round
    batch: int
    width: int
    learning_rate: float


_BUDGETS = {
    "quick": _Budget(16, 3072, 256, 32, 1e-2),
    "default": _Budget(100, 4608, 256, 32, 6e-3),
    "thorough": _Budget(500, 9216, 512, 48, 3e-3),
}
_AVERAGED_SHARE = 0.25


class FixedPoint(LabelFitting):
    """Newton's method on u = 𝒯u, the Feynman-Kac operator, with one network for u.

    Each of `steps` rounds draws `paths` paths on every rank, labels `nodes` points of each, and takes `fits`
    optimizer steps on batches of `batch` points. What is left as None follows from the effort and the pilot.
    """

    adapts = True
    _usual_optimizer = Optimizer(name="soap")
    mean_weights: Tensor

    def __init__(
        self,
        *,
        steps: int | None = None,
        paths: int | None = None,
        nodes: int | None = None,
        fits: int | None = None,
        batch: int | None = None,
        network: NetworkChoice = None,
        optimizer: OptimizerChoice = None,
    ) -> None:
        super().__init__(network=checked_network("fixed_point", network), optimizer=optimizer)
        self.given = checked_options(
            "fixed_point", steps=steps, paths=paths, nodes=nodes, fits=fits, batch=batch
        )

    @property
    def trains_longer(self) -> bool:  # type: ignore[override]
        return "steps" not in self.given

    def prepare(self, job: Job) -> None:
        self.pilot, budget = job.pilot, _BUDGETS[job.effort]
        self._plan(job, budget)
        # Pathwise labels for the gradient are far less noisy than those for u; likelihood ratios are not.
        self.gradient_weight = 1.0 if job.pilot.labels_by_ratio else 10.0
        self.schedule.rate = (self.schedule.rate or budget.learning_rate) / (1 + job.cautious)
        self.network = self.network.completed(
            job.equation.dim, width=budget.width, depth=3, activation="silu"
        )
        shape = {
            key: value for key, value in self.network.settings.items() if key not in ("name", "activation")
        }
        self.learner = StructuredFunction(
            job.equation,
            rough=job.pilot.rough or job.pilot.abrupt,
            faded=job.pilot.wild_start,
            events=_events(job.equation),
            **shape,
        )
        self.learner.start_from(job.pilot)
        self.register_buffer("mean_weights", parameters_to_vector(self.learner.parameters()).detach())

    def _settled(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("steps", "paths", "nodes", "fits", "batch")}

    def labels(self, step: int, noise: Noise) -> Labels:
        strength = self.first_strength ** (1 - step / self.ramp_steps) if step < self.ramp_steps else 1.0
        labels = labels_along_paths(self.learner, self.pilot, self.paths, self.nodes, strength, noise)
        if step % 16 == 3:
            every = max(1, len(labels.t) // 256)
            choose_probes(self.learner, labels.t[::every], labels.x[::every], noise)
        return labels

    def advance(self, step: int, noise: Noise) -> dict[str, Tensor]:
        """A round. The last ones are averaged, because each still follows the noise of its own paths."""
        losses = super().advance(step, noise)
        weights = list(self.learner.parameters())
        with torch.no_grad():
            if (averaged := step + 1 - int((1 - _AVERAGED_SHARE) * self.steps)) > 0:
                self.mean_weights.lerp_(parameters_to_vector(weights), 1 / averaged)
            if step == self.steps - 1:
                means = self.mean_weights.split([weight.numel() for weight in weights])
                for weight, mean in zip(weights, means, strict=True):
                    weight.copy_(mean.view_as(weight))
        return losses

    def _plan(self, job: Job, budget: _Budget) -> None:
        """A strong f gets more rounds and nodes, and is switched on gradually: Newton needs a good start."""
        given, difficulty, factor = self.given, job.pilot.difficulty, batch_factor(job.equation)
        hardness = math.log(min(max(1.0, difficulty.nonlinearity), 1e3) * (10 if job.cautious else 1))
        self.first_strength, ramp_share = math.exp(-1.5 * hardness), min(0.4, 0.15 * hardness)
        rounds = max(budget.rounds * min(2.0, 1 + 0.75 * hardness), 150 * ramp_share)
        self.steps = given.get("steps", round(rounds))
        self.ramp_steps = min(ramp_share * self.steps, 15 * hardness)
        self.nodes = given.get("nodes", min(24, round(8 + 2 * hardness + difficulty.stiffness / 2)))
        self.paths = given.get("paths", math.ceil(budget.points * factor / self.nodes))
        self.batch = given.get("batch", round(budget.batch * factor**0.5))
        self.fits = given.get("fits", max(1, round(self.paths * self.nodes / self.batch)))


def _events(equation: Equation) -> list[list[float]] | None:
    """The progress of brief events against the share of time that remains, for the network's clock."""
    breaks, progress = equation.timeline.breaks, equation.timeline.progress
    if progress is None:
        return None
    remaining = ((equation.horizon - breaks) / equation.horizon).flip(0).tolist()
    return [[0.0, *remaining, 1.0], [-1.0, *(1 - 2 * progress).flip(0).tolist(), 1.0]]
