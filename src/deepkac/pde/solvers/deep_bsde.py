"""Deep BSDE (Han, Jentzen and E, 2018), with the networks that Chan-Wai-Nam, Mikael and Warin compare."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.dynamics.dispersion import Dispersion
from deepkac.dynamics.grids import substeps_for
from deepkac.dynamics.processes import Process
from deepkac.dynamics.rollout import paths_on
from deepkac.pde.effort import batch_factor
from deepkac.pde.networks.controls import SteeredPaths
from deepkac.pde.networks.settings import DESIGNS, NetworkChoice
from deepkac.pde.optim.settings import Optimizer, OptimizerChoice
from deepkac.pde.optim.spikes import SpikeGuard
from deepkac.pde.solvers.deep import DeepSolver
from deepkac.pde.solvers.job import Job
from deepkac.pde.solvers.limits import require_room
from deepkac.pde.solvers.options import checked_network, checked_options

_STEPS = {"quick": 600, "default": 3000, "thorough": 15_000}
_DATES = {"quick": 20, "default": 30, "thorough": 60}


class DeepBSDE(DeepSolver):
    """Minimises E(Y_T − g(X_T))² over Y₀ and a network for Z, where Y steps by −f·h + Z·ΔW.

    `steps` and `dates` default by effort; `batch` is the paths in a step on each rank. Y₀ starts at E g(X_T),
    or uniformly in the range `initial_value`. `original` is the authors' parameterisation: Euler paths, the
    equation's own units, and layers of d + 10. Otherwise the pilot sets the units, and layers are 2d wide,
    from 32 to 256.
    """

    _usual_optimizer = Optimizer(name="adam", schedule="decay")

    def __init__(
        self,
        *,
        network: NetworkChoice = None,
        optimizer: OptimizerChoice = None,
        steps: int | None = None,
        batch: int | None = None,
        dates: int | None = None,
        initial_value: Sequence[float] | None = None,
        original: bool = False,
    ) -> None:
        super().__init__(network=checked_network("deep_bsde", network), optimizer=optimizer)
        self.guard = None if original else SpikeGuard()
        self.given = checked_options(
            "deep_bsde", steps=steps, batch=batch, dates=dates, initial_value=initial_value, original=original
        )
        self.original = original

    def prepare(self, job: Job) -> None:
        equation, design = job.equation, DESIGNS[str(self.network.name)]
        # A network that sees only one date of each path needs more paths.
        more_steps, more_paths = (3, 2) if design.family == "per_step" else (1, 1)
        self.steps = self.given.get("steps", more_steps * _STEPS[job.effort])
        self.batch = self.given.get("batch", more_paths * int(128 * batch_factor(equation)))
        self.dates = dates = self.given.get("dates", _DATES[job.effort])
        self.substeps = 1 if self.original else substeps_for(dates, job.pilot.process_steps)
        width = equation.dim + 10 if self.original else None
        self.network = self.network.completed(
            equation.dim, depth=2, activation=design.activation, width=width
        )
        rows, copies = dates * self.substeps * self.batch, dates if design.family == "per_step" else 1
        require_room(self.network, equation.dim, rows=rows, lower="`batch` or `dates`", copies=copies)
        # A network for each date sees little data. Without normalisation, the usual rate lets noise swamp Z.
        is_noisy = design.family == "per_step" and not (design.normalised or self.original)
        usual_rate = min(3e-3, 0.2 / (self.network.width or 1)) if is_noisy else 1e-2
        self.schedule.rate = self.schedule.rate or usual_rate
        self.learner = SteeredPaths(equation, dates=dates, scaled=not self.original, **self.network.settings)
        self.sampled = copy.copy(equation)
        if self.original:
            self.sampled.process = _Euler(equation.process)
        else:
            self.learner.units.fit(job.pilot)
        start = job.pilot.g[-1].mean()
        if "initial_value" in self.given:
            low, high = torch.tensor(self.given["initial_value"])
            start = torch.lerp(low, high, torch.rand(())).to(start)
        self.learner.start_at(start)

    def _settled(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("steps", "batch", "dates", "original")}

    def advance(self, step: int, noise: Noise) -> dict[str, Tensor]:
        equation, learner = self.sampled, self.learner
        with torch.no_grad():
            x, dw = paths_on(
                equation, equation.x0.expand(self.batch, -1), learner.dates, self.substeps, noise
            )
            target = equation.g(x[-1])

        def loss() -> Tensor:
            return ((learner.final_y(x, dw) - target) / learner.units.spread).square().mean()

        return {"loss": self.descend(loss, step, self.steps)}

    def learned(self) -> SteeredPaths:
        return self.learner


class _Euler(Process):
    """A process's coefficients without its own, better, step."""

    def __init__(self, process: Process) -> None:
        self.process = process

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        return self.process.mu(t, x)

    def sigma(self, t: Tensor, x: Tensor) -> Dispersion:
        return self.process.dispersion(t, x)
