"""The fixed-point solver of Chan-Wai-Nam, Mikael and Warin (2019), with its published labels and networks."""

from typing import Any

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.core.noise import Noise
from deepkac.pde.effort import batch_factor
from deepkac.pde.networks.plain import PlainFunction
from deepkac.pde.networks.settings import NetworkChoice
from deepkac.pde.optim.settings import Optimizer, OptimizerChoice
from deepkac.pde.solvers.fitting import LabelFitting
from deepkac.pde.solvers.job import Job
from deepkac.pde.solvers.labels import Labels
from deepkac.pde.solvers.limits import require_room
from deepkac.pde.solvers.options import checked_network, checked_options
from deepkac.pde.solvers.random_time_labels import GammaTime, operator_at_random_times

_ROUNDS = {"quick": 200, "default": 800, "thorough": 4000}
_FINAL_SAMPLES = {"quick": 2**16, "default": 2**18, "thorough": 2**21}


class RandomTimeFixedPoint(LabelFitting):
    """Each of `rounds` labels `points` points (on each rank) from `n_inner` antithetic pairs, and fits them.

    The random time follows a Gamma law with this `shape`, and `rate` per horizon. The raw value is one last
    application of the operator at (0, x0), with `final_samples` pairs. Sizes default by effort and device.
    """

    _usual_optimizer = Optimizer(name="soap", learning_rate=1e-2)

    def __init__(
        self,
        *,
        network: NetworkChoice = None,
        optimizer: OptimizerChoice = None,
        rounds: int | None = None,
        points: int | None = None,
        n_inner: int | None = None,
        final_samples: int | None = None,
        shape: float = 0.5,
        rate: float = 0.5,
    ) -> None:
        super().__init__(network=checked_network("fixed_point_random_time", network), optimizer=optimizer)
        sizes = {"rounds": rounds, "points": points, "n_inner": n_inner, "final_samples": final_samples}
        self.given = checked_options("fixed_point_random_time", **sizes, shape=shape, rate=rate)

    def prepare(self, job: Job) -> None:
        equation = job.equation
        _require_full_noise(job)
        self.steps, self.fits = self.given.get("rounds", _ROUNDS[job.effort]), 8
        self.points = self.given.get("points", int(512 * batch_factor(equation)))
        self.batch, self.n_inner = max(1, self.points // 2), self.given.get("n_inner", 16)
        self.final_samples = self.given.get("final_samples", _FINAL_SAMPLES[job.effort])
        self.law = GammaTime(self.given["shape"], self.given["rate"] / equation.horizon)
        self.process_steps = job.pilot.process_steps
        self.network = self.network.completed(equation.dim, depth=3, activation="silu")
        require_room(self.network, equation.dim, rows=self.points, lower="`points`")
        self.learner = PlainFunction(equation, **self.network.settings)
        self.learner.units.fit(job.pilot)

    def _settled(self) -> dict[str, Any]:
        counts = {"points": self.points, "n_inner": self.n_inner, "final_samples": self.final_samples}
        return self.given | {"rounds": self.steps, **counts}

    def labels(self, step: int, noise: Noise) -> Labels:
        t, x = self.job.points(self.points, noise)
        return Labels(t, x, *self._operator(t, x, self.n_inner, noise), torch.ones_like(t))

    def fit(self, job: Job) -> None:
        super().fit(job)
        x0, noise = job.equation.x0[None], job.equation.noise(job.seed, "final")
        self.learner.eval()
        self.learner.final_value.copy_(self._operator(x0.new_zeros(1), x0, self.final_samples, noise)[0][0])

    def _operator(self, t: Tensor, x: Tensor, n_inner: int, noise: Noise) -> tuple[Tensor, Tensor]:
        learner, steps = self.learner, self.process_steps
        return operator_at_random_times(
            learner, t, x, noise, law=self.law, n_inner=n_inner, steps=steps, centre=learner.units.centre
        )


def _require_full_noise(job: Job) -> None:
    """The Malliavin weight holds σ⁻ᵀ, so every direction must have noise, at x0 and along the paths."""
    equation, pilot = job.equation, job.pilot
    sigma = equation.process.dispersion(pilot.t[:, :4].flatten(), pilot.x[:, :4].flatten(0, 1))
    degenerate = bool((sigma.scale == 0).any())
    if sigma.matrix is not None:
        rows = torch.nn.functional.normalize(sigma.matrix, dim=-1, eps=torch.finfo(equation.dtype).tiny)
        degenerate |= bool((torch.linalg.matrix_rank(rows, rtol=1e-5) < equation.dim).any())
    if degenerate:
        raise InputError(
            "The fixed_point_random_time solver needs noise in every direction, as its weights invert σ, "
            "and this process's σ is degenerate. Use the fixed_point solver."
        )
