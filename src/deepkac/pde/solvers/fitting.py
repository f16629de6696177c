"""The fixed-point iteration: label points with the Feynman-Kac operator, fit a network to them, repeat."""

from typing import Any

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.pde.solvers.descent import DescentSolver
from deepkac.pde.solvers.labels import Labels


class LabelFitting(DescentSolver):
    """A step is one round: fresh `labels`, then `fits` steps of the optimizer on batches of `batch` of them.

    The `learner` is a function with `examples(t, x, u, gradient)`, which puts labels into its own units, and
    `misfits(*example)`, which gives the squared errors in u and in the gradient.
    """

    steps_per_batch = 1
    gradient_weight = 1.0
    fits: int
    batch: int

    def labels(self, step: int, noise: Noise) -> Labels:
        raise NotImplementedError

    def answer(self) -> Any:
        return self.learner

    def advance(self, step: int, noise: Noise) -> dict[str, Tensor]:
        with torch.no_grad():
            labels = self.labels(step, noise)
            order = noise.uniform(len(labels.t)).argsort()
            batches = [self._examples(labels, rows) for rows in order.split(self.batch)]
        sizes = None
        for fit in range(self.fits):
            weight, *example = batches[fit % len(batches)]
            losses = torch.stack(self.learner.misfits(*example)) @ weight
            # Each error is divided by its own recent size, so that neither drowns the other.
            seen = losses.detach() + 1e-14
            sizes = seen if sizes is None else torch.lerp(sizes, seen, 0.3)
            # An error in u alone, which no gradient shows, must not be outweighed by a gradient that fits.
            shares = torch.stack([1 / sizes[0], self.gradient_weight / sizes.sum()])
            self.descend(
                losses @ shares,
                step * self.fits + fit,
                self.steps * self.fits,
                seen.sum(),
            )
        assert sizes is not None
        return {"loss": sizes.sum(), "loss_u": sizes[0], "loss_gradient": sizes[1]}

    def _examples(self, labels: Labels, rows: Tensor) -> list[Tensor]:
        *point, weight = (column.index_select(0, rows) for column in vars(labels).values())
        example = self.learner.examples(*point)
        return [weight.to(example[0].dtype) / len(rows), *example]
