"""The forward processes dX = μ(t, X) dt + σ(t, X) dW."""

from deepkac.dynamics.processes.base import Process
from deepkac.dynamics.processes.brownian import Brownian, BrownianMotion, GeometricBrownian
from deepkac.dynamics.processes.cir import CIR
from deepkac.dynamics.processes.diffusion import Diffusion
from deepkac.dynamics.processes.heston import Heston

__all__ = ["CIR", "Brownian", "BrownianMotion", "Diffusion", "GeometricBrownian", "Heston", "Process"]
