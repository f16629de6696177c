"""Deep BSDE (Han, Jentzen and E, 2018), with the networks that Chan-Wai-Nam, Mikael and Warin compare."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.dynamics.dispersion import Dispersion
from deepkac.dynamics.grids import substeps_for
from deepkac.dynamics.processes import Process
from deepkac.dynamics.rollout import paths_on
from deepkac.pde.effort import batch_factor
from deepkac.pde.equation import Equation
from deepkac.pde.networks.controls import SteeredPaths
from deepkac.pde.networks.settings import DESIGNS, Network
from deepkac.pde.optim.settings import Optimizer
from deepkac.pde.solvers.base import Job
from deepkac.pde.solvers.descent import DescentSolver
from deepkac.pde.solvers.limits import refuse_region, require_room, require_weights
from deepkac.pde.solvers.options import checked_network, checked_options

_STEPS = {"quick": 600, "default": 3000, "thorough": 15_000}
_DATES = {"quick": 20, "default": 30, "thorough": 60}
_OPTIMIZER = Optimizer(name="adam", schedule="decay")


class DeepBSDE(DescentSolver):
    """Minimises E(Y_T − g(X_T))² over Y₀ and a network for Z, where Y steps by −f·h + Z·ΔW.

    `steps` and `dates` default by effort; `batch` is the paths in a step on each rank. Y₀ starts at E g(X_T),
    or uniformly in the range `initial_value`. `original` is the authors' parameterisation: Euler paths, the
    equation's own units, and layers of d + 10. Otherwise the pilot sets the units, and layers are 2d wide,
    from 32 to 256.
    """

    def __init__(
        self,
        *,
        network: Network | str | None = None,
        optimizer: Optimizer | str | None = None,
        steps: int | None = None,
        batch: int | None = None,
        dates: int | None = None,
        initial_value: Sequence[float] | None = None,
        original: bool = False,
    ) -> None:
        super().__init__(_OPTIMIZER.instead(optimizer), guarded=not original)
        self.network = checked_network("deep_bsde", network)
        self.given = checked_options(
            "deep_bsde", steps=steps, batch=batch, dates=dates, initial_value=initial_value, original=original
        )
        self.original = original

    def check(self, equation: Equation) -> None:
        refuse_region(equation, "deep_bsde")

    def prepare(self, job: Job) -> None:
        equation, design = job.equation, DESIGNS[str(self.network.name)]
        # A network that sees only one date of each path needs more paths.
        more_steps, more_paths = (3, 2) if design.family == "per_step" else (1, 1)
        self.steps = self.given.get("steps", more_steps * _STEPS[job.effort])
        self.batch = self.given.get("batch", more_paths * int(128 * batch_factor(equation)))
        self.dates = dates = self.given.get("dates", _DATES[job.effort])
        self.substeps = 1 if self.original else substeps_for(dates, job.pilot.process_steps)
        width = equation.dim + 10 if self.original else None
        shape = self.network.completed(equation.dim, depth=2, activation=design.activation, width=width)
        self.network = Network(**shape)
        require_room(
            dates * self.substeps * self.batch * max(equation.dim, shape["width"]), "`batch` or `dates`"
        )
        require_weights(shape, equation.dim, dates if design.family == "per_step" else 1)
        # A network for each date sees little data. Without normalisation, the usual rate lets noise swamp Z.
        is_noisy = design.family == "per_step" and not (design.normalised or self.original)
        rate = self.schedule.settings.learning_rate or (min(3e-3, 0.2 / shape["width"]) if is_noisy else 1e-2)
        self.schedule.settings = replace(self.schedule.settings, learning_rate=rate)
        self.learner = SteeredPaths(equation, dates=dates, scaled=not self.original, **shape)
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

    def own_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("steps", "batch", "dates", "original")}

    def advance(self, step: int, noise: Noise) -> dict[str, Tensor]:
        equation, learner = self.sampled, self.learner
        with torch.no_grad():
            x, dw = paths_on(
                equation, equation.x0.expand(self.batch, -1), learner.dates, self.substeps, noise
            )
            target = equation.g(x[-1])
        misses = (learner.final_y(x, dw) - target) / learner.units.spread
        return self.descend(misses.square().mean(), step, self.steps)

    def answer(self) -> SteeredPaths:
        return self.learner


class _Euler(Process):
    """A process's coefficients without its own, better, step."""

    def __init__(self, process: Process) -> None:
        self.process = process

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        return self.process.mu(t, x)

    def sigma(self, t: Tensor, x: Tensor) -> Dispersion:
        return self.process.dispersion(t, x)
