"""Deep backward dynamic programming, DBDP (Huré, Pham and Warin, 2020)."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from deepkac.core.calculus import dot
from deepkac.core.chunks import paths_at_once
from deepkac.core.noise import Noise
from deepkac.core.ranks import rank
from deepkac.dynamics.grids import increments, subdivided, substeps_for
from deepkac.dynamics.rollout import advance, simulate
from deepkac.pde.effort import batch_factor
from deepkac.pde.networks.plain import DatedFunctions
from deepkac.pde.networks.settings import NetworkChoice
from deepkac.pde.optim.settings import Optimizer, OptimizerChoice
from deepkac.pde.optim.spikes import SpikeGuard
from deepkac.pde.solvers.deep import DeepSolver
from deepkac.pde.solvers.job import Job
from deepkac.pde.solvers.limits import require_room
from deepkac.pde.solvers.options import checked_network, checked_options

_STEPS_PER_DATE = {"quick": 160, "default": 500, "thorough": 1500}
_DATES = {"quick": 20, "default": 30, "thorough": 60}
_COLD_START = 6  # the date next to T has no network to start from, and takes this many dates' steps


class Backward(DeepSolver):
    """From T back to 0, minimises E(uₖ₊₁(Xₖ₊₁) − (uₖ − f·h + zₖ·ΔW))² on each date, from the last's weights.

    With the network "shared" or "separate", z is an output (DBDP1); with "autodiff" it is a derivative
    (DBDP2). `batch` is the points in a step on each rank, each with an antithetic pair of increments.
    `steps_per_date` and `dates` default by effort.
    """

    _usual_optimizer = Optimizer(name="adam", learning_rate=1e-2, schedule="decay")

    def __init__(
        self,
        *,
        network: NetworkChoice = None,
        optimizer: OptimizerChoice = None,
        steps_per_date: int | None = None,
        batch: int | None = None,
        dates: int | None = None,
    ) -> None:
        super().__init__(network=checked_network("backward", network), optimizer=optimizer)
        self.guard = SpikeGuard()
        self.given = checked_options("backward", steps_per_date=steps_per_date, batch=batch, dates=dates)

    def prepare(self, job: Job) -> None:
        equation, dates = job.equation, self.given.get("dates", _DATES[job.effort])
        self.steps_per_date = self.given.get("steps_per_date", _STEPS_PER_DATE[job.effort])
        self.steps = (dates + _COLD_START - 1) * self.steps_per_date
        self.batch = self.given.get("batch", int(256 * batch_factor(equation)))
        self.substeps = substeps_for(dates, job.pilot.process_steps)
        self.network = self.network.completed(equation.dim, depth=2, activation="silu")
        rows = 2 * self.substeps * self.batch
        require_room(self.network, equation.dim, rows=rows, lower="`batch`", copies=dates)
        self.functions = DatedFunctions(equation, dates=dates, **self.network.settings)
        self.functions.units.fit(job.pilot)
        self.learner = copy.deepcopy(self.functions.networks[-1])
        self.pool_date: int | None = None

    def _settled(self) -> dict[str, Any]:
        return {
            "steps_per_date": self.steps_per_date,
            "batch": self.batch,
            "dates": len(self.functions.networks),
        }

    def advance(self, step: int, noise: Noise) -> dict[str, Tensor]:
        functions, equation = self.functions, self.functions.equation
        date, done, total = self._place(step)
        if done == 0:
            self.schedule.restart()
        with torch.no_grad():
            x, pair = self._points(date, noise), functions.dates[date : date + 2]
            times = subdivided(pair, self.substeps)
            dw = increments(equation, times, self.batch, noise)
            arrivals = simulate(equation, x.repeat(2, 1), times, torch.cat([dw, -dw], 1))[-1]
            up, down = functions.value_at(date + 1, arrivals).chunk(2)
        t, h = pair[0].expand(self.batch), equation.horizon / len(functions.networks)

        def loss() -> Tensor:
            y, gradient = self.learner.evaluate(functions.units, t, x)
            z = equation.z(t, x, gradient)
            # The mean square of a pair of residuals is that of their mean plus that of half their difference.
            gaps = torch.stack(
                [(up + down) / 2 - y + h * equation.f(t, x, y, z), (up - down) / 2 - dot(z, dw.sum(0))]
            )
            return (gaps / functions.units.spread).square().sum() / self.batch

        diagnostics = {"loss": self.descend(loss, done, total)}
        if done == total - 1:
            functions.networks[date].load_state_dict(self.learner.state_dict())
        return diagnostics

    def learned(self) -> DatedFunctions:
        return self.functions

    def _trained(self) -> Iterator[Tensor]:
        return self.learner.parameters()

    def _place(self, step: int) -> tuple[int, int, int]:
        """The date that a step works on, the steps done there, and all that it gets."""
        last, (turn, done) = len(self.functions.networks) - 1, divmod(step, self.steps_per_date)
        if turn < _COLD_START:
            return last, step, _COLD_START * self.steps_per_date
        return last - 1 - (turn - _COLD_START), done, self.steps_per_date

    def _points(self, date: int, noise: Noise) -> Tensor:
        """A batch of X at the date, from a pool, so that a step does not walk all the way from 0."""
        equation = self.functions.equation
        if self.pool_date != date:
            count = max(self.batch, min(self.batch * self.steps_per_date, paths_at_once(4 * equation.dim)))
            t = self.functions.dates[date].expand(count)
            steps = 1 if equation.process.exact else max(1, date * self.substeps)
            source = equation.noise(self.seed, "pool", rank(), date)
            self.pool = advance(equation, equation.x0.expand(count, -1), 0 * t, t, steps, source)
            self.pool_date = date
        return self.pool[(noise.uniform(self.batch) * len(self.pool)).long() % len(self.pool)]
