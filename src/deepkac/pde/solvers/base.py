"""What every solver is."""

from dataclasses import dataclass

from torch import Tensor

from deepkac.core.storage.fingerprint import Fingerprint, Parts, described
from deepkac.core.training.stepped import Runtime, SteppedModule, train
from deepkac.pde.answer import Answer
from deepkac.pde.equation import Equation
from deepkac.pde.fingerprint import draw_probes, fits, region_of, values_at
from deepkac.pde.pilot.survey import Pilot


@dataclass(frozen=True)
class Job:
    """All that a solver is told."""

    equation: Equation
    pilot: Pilot
    effort: str
    seed: int
    runtime: Runtime
    cautious: bool = False  # the first attempt failed


class Solver:
    """A method and its settings. `solve` runs a copy, so one instance can serve many equations."""

    adapts = False  # whether it takes a `cautious` job, and a `LogEquation`
    trains_longer = False  # whether a `cautious` job also gets more steps

    def check(self, equation: Equation) -> None:
        """Raise an InputError if the method cannot work on this equation."""

    def run(self, job: Job) -> Answer:
        raise NotImplementedError


class DeepSolver(Solver, SteppedModule):
    """A solver that trains a network."""

    def prepare(self, job: Job) -> None:
        """Build the network and set `steps`. Draws without a generator follow from the job's seed."""
        raise NotImplementedError

    def answer(self) -> Answer:
        """What has been learned so far. Callbacks may ask for it during training."""
        raise NotImplementedError

    def run(self, job: Job) -> Answer:
        self.seed, self.noise_dtype = job.seed, job.equation.dtype
        self._job, self._asked_for = job, self._settings()
        with job.equation.noise(job.seed, "weights").as_default():
            self.prepare(job)
        train(self, job.runtime)
        return self.answer()

    def fingerprint(self, probes: list[Tensor]) -> Fingerprint:
        """The equation, and what the user asked for. What follows from those is left to `start`."""
        job, equation = self._job, self._job.equation
        if not probes or not fits(equation, probes):
            probes = draw_probes(equation, job.pilot.process_steps, float(job.pilot.g[-1].mean()))
        parts: Parts = {
            "dimension": f"{equation.dim}, {equation.noise_dim}",
            "precision": str(equation.dtype),
            **values_at(equation, probes),
            **region_of(equation),
            "solver": type(self).__name__,
            "seed": str(job.seed),
            "effort": job.effort,
        }
        return Fingerprint(parts | self._asked_for, probes)

    def _settings(self) -> Parts:
        """What the constructor stored, in the solver and its submodules."""
        inherited = vars(SteppedModule())
        parts: Parts = {}
        for path, module in self.named_modules(prefix="setting"):
            own = {name: value for name, value in vars(module).items() if name not in inherited}
            parts |= described(path, own)
        return parts | {"choice of settings": " ".join(sorted(parts))}
