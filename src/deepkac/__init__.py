"""Deep solvers for semilinear PDEs, and McKean-Vlasov simulation and estimation, with error bars.

The names are imported on first use: torch and Lightning take seconds to load, and the command line's help
and config errors should not wait for them.
"""

lazy from . import testing as testing
lazy from .core.errors import DeepkacError as DeepkacError
lazy from .core.errors import InputError as InputError
lazy from .core.errors import NumericalError as NumericalError
lazy from .core.errors import WriteError as WriteError
lazy from .core.estimate import Estimate as Estimate
lazy from .core.noise import Noise as Noise
lazy from .core.training.checkpoints import Checkpoints as Checkpoints
lazy from .core.training.stepped import Runtime as Runtime
lazy from .data.paths import Paths as Paths
lazy from .data.read import read_paths as read_paths
lazy from .dynamics.forward import Box as Box
lazy from .dynamics.processes import CIR as CIR
lazy from .dynamics.processes import Brownian as Brownian
lazy from .dynamics.processes import Diffusion as Diffusion
lazy from .dynamics.processes import GeometricBrownian as GeometricBrownian
lazy from .dynamics.processes import Heston as Heston
lazy from .dynamics.processes import Process as Process
lazy from .particles.compare import Comparison as Comparison
lazy from .particles.compare import compare as compare
lazy from .particles.fit import fit as fit
lazy from .particles.inference.density import Increments as Increments
lazy from .particles.inference.estimator import Estimator as Estimator
lazy from .particles.inference.result import Fit as Fit
lazy from .particles.model.memories import Delay as Delay
lazy from .particles.model.memories import ExponentialMemory as ExponentialMemory
lazy from .particles.model.memories import RunningIntegral as RunningIntegral
lazy from .particles.model.memories import RunningMax as RunningMax
lazy from .particles.model.memories import RunningMean as RunningMean
lazy from .particles.model.memories import RunningMin as RunningMin
lazy from .particles.model.memories import StoppedPath as StoppedPath
lazy from .particles.model.memory import Memory as Memory
lazy from .particles.model.parameters import Bounded as Bounded
lazy from .particles.model.parameters import Positive as Positive
lazy from .particles.model.sde import MeanFieldSDE as MeanFieldSDE
lazy from .particles.simulate import simulate as simulate
lazy from .pde.appraisal.accuracy import Accuracy as Accuracy
lazy from .pde.assess import assess as assess
lazy from .pde.equation import Equation as Equation
lazy from .pde.nesting import ExtrapolationError as ExtrapolationError
lazy from .pde.networks.settings import Network as Network
lazy from .pde.optim.settings import Optimizer as Optimizer
lazy from .pde.problem import PDE as PDE
lazy from .pde.reference import Benchmark as Benchmark
lazy from .pde.reference import Reference as Reference
lazy from .pde.solution.result import Solution as Solution
lazy from .pde.solution.result import ToleranceError as ToleranceError
lazy from .pde.solution.result import load as load
lazy from .pde.solve import solve as solve
lazy from .pde.solvers.backward import Backward as Backward
lazy from .pde.solvers.base import Solver as Solver
lazy from .pde.solvers.deep import DeepSolver as DeepSolver
lazy from .pde.solvers.deep_bsde import DeepBSDE as DeepBSDE
lazy from .pde.solvers.fixed_point import FixedPoint as FixedPoint
lazy from .pde.solvers.job import Job as Job
lazy from .pde.solvers.multilevel_picard import MultilevelPicard as MultilevelPicard
lazy from .pde.solvers.random_time import RandomTimeFixedPoint as RandomTimeFixedPoint

__all__ = [name for name in dir() if not name.startswith("_")]
