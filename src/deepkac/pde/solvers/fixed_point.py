"""The tuned solver: the fixed-point iteration with labels along paths."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from deepkac.core.checks import whole_number
from deepkac.core.errors import InputError
from deepkac.core.noise import Noise
from deepkac.pde.effort import batch_factor
from deepkac.pde.networks.function import StructuredFunction
from deepkac.pde.networks.settings import Network
from deepkac.pde.networks.structured import E
from deepkac.pde.optimizers import Optimizer
from deepkac.pde.residual import choose_probes
from deepkac.pde.smoothness import Smoothness
from deepkac.pde.solvers.base import Job
from deepkac.pde.solvers.fitting import LabelFitting
from deepkac.pde.solvers.labels import Labels, labels_along_paths

_BUDGETS = {  # rounds, points a round, points a batch, width
    "quick": (16, 3072, 256, 32),
    "default": (180, 4608, 384, 32),
    "thorough": (1200, 9216, 768, 48),
}


class FixedPoint(LabelFitting):
    """Newton's method on u = 𝒯u, the Feynman-Kac operator, with one network for u.

    Each of `steps` rounds draws `paths` paths on every rank, labels `nodes` points of each, and takes `fits`
    optimizer steps on batches of `batch` points. What is left as None follows from the effort and the pilot.
    """

    can_be_cautious = True
    mean_weights: Tensor

    def __init__(
        self,
        *,
        steps: int | None = None,
        paths: int | None = None,
        nodes: int | None = None,
        fits: int | None = None,
        batch: int | None = None,
        network: Network | str | None = None,
        optimizer: Optimizer | str | None = None,
    ) -> None:
        super().__init__(Optimizer(name="soap", learning_rate=E("LR", 1e-2)).instead(optimizer))
        self.network = Network.among(["structured"], network, "fixed_point")
        if self.network.activation not in (None, "silu"):
            raise InputError(
                "The structured network is differentiated twice, so its activation must be silu."
            )
        given = {"steps": steps, "paths": paths, "nodes": nodes, "fits": fits, "batch": batch}
        self.given = {
            name: whole_number(name, count, least=3 if name == "nodes" else 1, most=10**7)
            for name, count in given.items()
            if count is not None
        }

    def prepare(self, job: Job) -> None:
        equation, self.pilot, given = job.equation, job.pilot, self.given
        rounds, points, batch, width = _BUDGETS[job.effort]
        rounds, points, batch = E("ROUNDS", rounds), E("POINTS", points), E("BATCH", batch)
        difficulty = job.pilot.difficulty
        hardness = max(1.0, difficulty.nonlinearity) * (10 if job.cautious else 1)
        nodes = min(24, round(E("NODES", 8) + E("NH", 2.0) * math.log(hardness) + difficulty.stiffness / 2))

        # A strong f is switched on gradually, because Newton's method needs a good start.
        self.first_strength, ramp_share = 1 / hardness**1.5, min(0.4, 0.15 * math.log(hardness))
        self.steps = given.get("steps", max(rounds, round(150 * ramp_share)))
        self.ramp_steps = ramp_share * self.steps
        self.nodes, self.batch = (
            given.get("nodes", nodes),
            given.get("batch", round(batch * batch_factor(equation) ** 0.5)),
        )
        self.paths = given.get("paths", math.ceil(points * batch_factor(equation) / self.nodes))
        self.fits = given.get("fits", math.ceil(E("EP", 1.0) * self.paths * self.nodes / self.batch))
        self.gradient_weight = E("GW", 1.0 if job.pilot.labels_by_ratio else 6.0)
        if job.cautious:
            settings = self.schedule.settings
            self.schedule.settings = replace(settings, learning_rate=(settings.learning_rate or 0) / 2)

        self.learner = StructuredFunction(
            equation,
            rough=job.pilot.terminal_smoothness != Smoothness.SMOOTH,
            faded=job.pilot.wild_start,
            width=self.network.width or E("WIDTH", width),
            depth=self.network.depth or E("DEPTH", 3),
        )
        self.learner.start_from(job.pilot)
        self.register_buffer("mean_weights", parameters_to_vector(self.learner.parameters()).detach())

    def advance(self, step: int, noise: Noise) -> dict[str, Tensor]:
        """A round. The last ones are averaged, because each still follows the noise of its own paths."""
        losses = super().advance(step, noise)
        weights, averaged = list(self.learner.parameters()), step + 1 - int((1 - E("AVG", 0.25)) * self.steps)
        if averaged > 0:
            with torch.no_grad():
                self.mean_weights.lerp_(parameters_to_vector(weights), 1 / averaged)
                if step == self.steps - 1:
                    for weight, mean in zip(
                        weights, self.mean_weights.split([w.numel() for w in weights]), strict=True
                    ):
                        weight.copy_(mean.view_as(weight))
        return losses

    def labels(self, step: int, noise: Noise) -> Labels:
        strength = self.first_strength ** (1 - step / self.ramp_steps) if step < self.ramp_steps else 1.0
        labels = labels_along_paths(self.learner, self.pilot, self.paths, self.nodes, strength, noise)
        if step % 16 == 3:
            every = max(1, len(labels.t) // 256)
            choose_probes(self.learner, labels.t[::every], labels.x[::every], noise)
        return labels
