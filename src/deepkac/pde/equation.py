"""A problem as solvers see it: checked, on its device, and with no name or reference."""

from deepkac.core.checks import require_instance
from deepkac.core.devices import Device, usable_device
from deepkac.dynamics.forward import ForwardSDE
from deepkac.pde.problem import PDE
from deepkac.pde.terms import Driver, Terminal


class Equation(ForwardSDE):
    """A PDE as a solver sees it, as `job.equation`.

    Attributes:
        g: The terminal function: `g(x)` is (B,).
        f: The driver, always in terms of z: `f(t, x, y, z)` is (B,).
        process: The `Process`, with its coefficients on the device.
        x0: The starting point (d,). All work is in its `dtype` and on its `device`.
        horizon: T.
        dim: d, the number of coordinates.
        noise_dim: m, the number of Brownian motions.
        terms: The names of the terms that the problem has.
    """

    def __init__(self, pde: PDE, device: Device | None = "cpu", *, in_float64: bool = False) -> None:
        require_instance("pde", pde, PDE)
        x0 = (pde.unrounded_x0 if in_float64 else pde.x0).to(usable_device(device, pde.x0.device))
        super().__init__(pde.process, x0, pde.horizon, pde.region)
        self.terms, self.given_dtype = pde.terms, pde.x0.dtype
        self.g = Terminal(pde.terminal)
        takes_gradient = pde.gradient_driver is not None
        self.f = Driver(
            pde.gradient_driver if takes_gradient else pde.driver, self, takes_gradient=takes_gradient
        )
