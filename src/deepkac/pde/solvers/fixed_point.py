"""The tuned solver: the fixed-point iteration with labels along paths."""

import torch

from deepkac.core.noise import Noise
from deepkac.pde.networks.function import StructuredFunction
from deepkac.pde.networks.settings import Network
from deepkac.pde.networks.structured import E
from deepkac.pde.optimizers import Optimizer
from deepkac.pde.residual import choose_probes
from deepkac.pde.solvers.base import Job
from deepkac.pde.solvers.fitting import LabelFitting
from deepkac.pde.solvers.labels import Labels, labels_along_paths


class FixedPoint(LabelFitting):
    def __init__(
        self, *, steps=None, paths=None, nodes=None, fits=None, batch=None, network=None, optimizer=None
    ) -> None:
        super().__init__(Optimizer(name="soap", learning_rate=E("LR", 1e-2)).instead(optimizer))
        self.network = Network.among(["structured"], network, "fixed_point")
        self.chosen = steps, paths, fits

    def prepare(self, job: Job) -> None:
        self.pilot = job.pilot
        torch.empty(30 << 20, dtype=torch.uint8)
        self.learner = StructuredFunction(
            job.equation,
            rough=job.pilot.terminal_smoothness > 0,
            faded=job.pilot.wild_start,
            width=E("WIDTH", 32),
            depth=E("DEPTH", 3),
        )
        self.learner.start_from(job.pilot)
        self.steps = self.chosen[0] or E("ROUNDS", 12 if job.effort == "quick" else 36)
        self.paths, self.nodes, self.batch, self.fits = (
            self.chosen[1] or E("PATHS", 512),
            E("NODES", 9),
            E("BATCH", 384),
            self.chosen[2] or E("FITS", 24),
        )
        self.gradient_weight = E("GW", 1.0)
        self.tl = self.tf = 0.0

    def labels(self, step: int, noise: Noise) -> Labels:
        import time

        t0 = time.process_time()
        strength = min(1.0, (step + 1) / (E("RAMP", 0.0) * self.steps + 1e-9)) ** 2
        labels = labels_along_paths(self.learner, self.pilot, self.paths, self.nodes, strength, noise)
        if step % 8 == 2:
            every = max(1, len(labels.t) // 128)
            choose_probes(self.learner, labels.t[::every], labels.x[::every], noise)
        self.tl += time.process_time() - t0
        if E("V", 0) and step % E("V", 0) == 0:
            print(step, self.learner.raw_value(), self.learner.aligned)
        return labels
