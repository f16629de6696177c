"""All that a solver is told."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from deepkac.core.noise import Noise
from deepkac.core.training.stepped import Runtime
from deepkac.dynamics.grids import even_times, substeps_for
from deepkac.dynamics.rollout import paths_on, sample_at
from deepkac.pde.answer import Answer
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import Pilot


@dataclass(frozen=True)
class Job:
    """All that a solver is told. It holds neither the equation's name nor a reference solution.

    Attributes:
        equation: What to solve.
        pilot: A first look at it: paths `x` (N + 1, B, d) at times `t` (N + 1, B), with `g` (N + 1, B) at
            their points, and `u_scale`, which is roughly how much u varies over them.
        effort: "quick", "default" or "thorough".
        seed: The seed of the solve.
        runtime: The device, and who watches.
    """

    equation: Equation
    pilot: Pilot
    effort: str
    seed: int
    runtime: Runtime
    cautious: bool = False  # the first attempt failed
    restore: Callable[[Answer], Answer] | None = None  # if the equation is another form of the user's

    def points(self, count: int, noise: Noise) -> tuple[Tensor, Tensor]:
        """Times t (B,), uniform before T, and x (B, d) there, each on a path of its own. B is `count`."""
        t = noise.uniform(count) * (0.9999 * self.equation.horizon)
        return t, sample_at(self.equation, t, self.pilot.process_steps, noise)

    def paths(self, count: int, steps: int, noise: Noise) -> tuple[Tensor, Tensor, Tensor]:
        """Even times t (N + 1,), states x (N + 1, B, d) and Brownian increments dw (N, B, m).

        B is `count` and N is `steps`. A process that needs shorter steps takes them in between.
        """
        equation, t = self.equation, even_times(self.equation, 0.0, steps)
        substeps = substeps_for(steps, self.pilot.process_steps)
        return t, *paths_on(equation, equation.starts(count, noise), t, substeps, noise)
