"""A process given by the user's own drift and diffusion."""

from collections.abc import Callable

from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.pde.contract import call_checked
from deepkac.pde.loading import Loading
from deepkac.pde.processes.base import Process


class Diffusion(Process):
    """dX = drift(t, X) dt + diffusion(t, X) dW, by Euler's step.

    `drift` returns (B, d). `diffusion` returns (B, d) for diagonal noise, or (B, d, m) for dense noise.
    """

    def __init__(
        self, drift: Callable[[Tensor, Tensor], Tensor], diffusion: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        if not (callable(drift) and callable(diffusion)):
            raise InputError(
                "Diffusion takes two functions of (t, x). For constant coefficients use Brownian."
            )
        self.drift, self.diffusion = drift, diffusion

    def _fit_to(self, x0: Tensor) -> None:
        # A batch size unlike d exposes a t that was broadcast along the wrong axis.
        batch = 5 if len(x0) == 3 else 3
        self.check(x0.new_zeros(batch), x0.repeat(batch, 1))

    def check(self, t: Tensor, x: Tensor) -> None:
        arguments = {"t": t, "x": x}
        state: dict[str, int | None] = {"B": len(x), "d": x.shape[1]}
        call_checked("drift", self.drift, arguments, state)
        self.noise_dim = call_checked(
            "diffusion", self.diffusion, arguments, state, state | {"m": None}
        ).shape[-1]

    def mu(self, t: Tensor, x: Tensor) -> Tensor:
        return self.drift(t, x).to(x.dtype)

    def sigma(self, t: Tensor, x: Tensor) -> Loading:
        value = self.diffusion(t, x).to(x.dtype)
        if value.ndim == 2:
            return Loading(value)
        # An expanded constant is one matrix product rather than B of them.
        return Loading(x.new_ones(x.shape[-1]), value[0] if value.stride(0) == 0 else value)
