"""The fixed-point iteration: label points with the Feynman-Kac operator, fit a network to them, repeat."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.core.ranks import mean_over_ranks
from deepkac.pde.answer import Answer
from deepkac.pde.networks.settings import NetworkChoice
from deepkac.pde.optim.settings import OptimizerChoice
from deepkac.pde.solvers.deep import DeepSolver
from deepkac.pde.solvers.labels import Labels


class LabelFitting(DeepSolver):
    """A step is one round: fresh `labels`, then `fits` steps of the optimizer on batches of `batch` of them.

    The `learner` is a function with `examples(t, x, u, gradient)`, which puts labels into its own units, and
    `misfits(*example)`, which gives the squared errors in u and in the gradient.
    """

    handles = ("terminal", "driver", "region")
    steps_per_batch = 1
    gradient_weight = 1.0
    learner: Any
    fits: int
    batch: int
    sizes: Tensor

    def __init__(self, *, network: NetworkChoice, optimizer: OptimizerChoice) -> None:
        super().__init__(network=network, optimizer=optimizer)
        self.register_buffer("sizes", torch.ones(2))

    def labels(self, step: int, noise: Noise) -> Labels:
        raise NotImplementedError

    def learned(self) -> Answer:
        return self.learner

    def advance(self, step: int, noise: Noise) -> dict[str, Tensor]:
        with torch.no_grad():
            labels = self.labels(step, noise)
            order = noise.uniform(len(labels.t)).argsort()
            batches = [self._examples(labels, rows) for rows in order.split(self.batch)]
        seen: dict[int, Tensor] = {}
        for fit in range(self.fits):
            done = step * self.fits + fit
            loss = partial(self._misfit, batches[fit % len(batches)], done, seen)
            self.descend(loss, done, self.steps * self.fits, watched=False)
            self.schedule.watch(seen[done].sum())
        mean = mean_over_ranks(torch.stack(list(seen.values())).mean(0))
        self.sizes.copy_((self.sizes * mean).sqrt())
        return {"loss": mean.sum(), "loss_u": mean[0], "loss_gradient": mean[1]}

    def _misfit(self, batch: list[Tensor], done: int, seen: dict[int, Tensor]) -> Tensor:
        """The loss of one fit. Its two errors, as they were before the step, are added to `seen`."""
        weight, *example = batch
        losses = (torch.stack(self.learner.misfits(*example)) * weight).sum(1)
        errors = seen.setdefault(done, losses.detach().float() + 1e-14)
        if done == 0:
            self.sizes.copy_(errors)
        # Each error is divided by its size in earlier rounds, so that neither drowns the other. A batch's
        # own size would play down rare large labels, which biases the fit; it only caps the wildest.
        sizes = torch.maximum(self.sizes, errors / 30)
        # An error in u alone, which no gradient shows, must not be outweighed by a gradient that fits.
        return losses @ torch.stack([1 / sizes[0], self.gradient_weight / sizes.sum()]).to(losses.dtype)

    def _examples(self, labels: Labels, rows: Tensor) -> list[Tensor]:
        *point, weight = (column.index_select(0, rows) for column in vars(labels).values())
        example = self.learner.examples(*point)
        return [weight.to(example[0].dtype).view(len(rows), -1).T / len(rows), *example]
