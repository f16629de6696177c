"""What every solver is."""

from dataclasses import dataclass

from deepkac.core.training import Runtime, SteppedModule, train
from deepkac.pde.answer import Answer
from deepkac.pde.equation import Equation
from deepkac.pde.pilot import Pilot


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

    def check(self, equation: Equation) -> None:
        """Raise an InputError if the method cannot work on this equation."""

    def run(self, job: Job) -> Answer:
        raise NotImplementedError


class DeepSolver(Solver, SteppedModule):
    """A solver that trains a network."""

    def prepare(self, job: Job) -> None:
        """Build the network and set `steps`. Global randomness is seeded here."""
        raise NotImplementedError

    def answer(self) -> Answer:
        """What has been learned so far. Callbacks may ask for it during training."""
        raise NotImplementedError

    def run(self, job: Job) -> Answer:
        self.seed, self.noise_dtype = job.seed, job.equation.dtype
        with job.equation.noise(job.seed, "weights").as_global():
            self.prepare(job)
        train(self, job.runtime)
        return self.answer()
