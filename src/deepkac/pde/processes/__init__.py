"""The forward processes dX = μ(t, X) dt + σ(t, X) dW."""

from deepkac.pde.processes.base import Process
from deepkac.pde.processes.brownian import Brownian, BrownianMotion, GeometricBrownian
from deepkac.pde.processes.cir import CIR
from deepkac.pde.processes.diffusion import Diffusion
from deepkac.pde.processes.heston import Heston

__all__ = ["CIR", "Brownian", "BrownianMotion", "Diffusion", "GeometricBrownian", "Heston", "Process"]
