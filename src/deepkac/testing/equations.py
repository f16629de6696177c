"""Small equations with known solutions, each of which catches another kind of mistake."""

import torch
from torch import Tensor

from deepkac.dynamics.processes import Diffusion
from deepkac.pde import catalogue
from deepkac.pde.reference import Benchmark, Reference


def _dense_noise() -> Benchmark:
    """σ is not symmetric and f tells z's components apart, so a transposed σ gives another solution."""
    sigma, wave = torch.tensor([[0.5, 0.4], [-0.1, 0.3]]), torch.tensor([1.0, -0.6])
    loading = (sigma.T @ wave).tolist()

    def u(t: Tensor, x: Tensor) -> Tensor:
        phase = x @ wave.to(x) + (0.5 - t) * (0.04 + 0.6 * loading[0])
        return (-(0.5 - t) * (sum(part**2 for part in loading) / 2 - 0.3)).exp() * (0.5 + phase).sin()

    return Benchmark(
        process=Diffusion(lambda t, x: torch.full_like(x, 0.1), lambda t, x: sigma.expand(len(x), 2, 2)),
        driver=lambda t, x, y, z: 0.3 * y + 0.6 * z[:, 0],
        terminal=lambda x: (0.5 + x @ wave.to(x)).sin(),
        x0=torch.zeros(2),
        horizon=0.5,
        reference=Reference(u=u),
    )


EQUATIONS = {
    "one geometric dimension": catalogue.barenblatt(dim=1, horizon=0.5, volatility=0.2, rate=0.4),
    "diagonal, quadratic, float64": catalogue.hjb(dim=3, horizon=0.1, x0=1.0, strength=2, dtype="float64"),
    "dense": _dense_noise(),
}
