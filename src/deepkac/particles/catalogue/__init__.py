"""Ready-made models. Each keyword is a parameter's value or a setting; all can be simulated and fitted.

Their functions are named at the top level, so that models and their fits can be pickled.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributions import LogNormal, Normal

from deepkac.core.checks import positive_number, whole_number
from deepkac.particles.model.memories import Delay, ExponentialMemory, RunningIntegral
from deepkac.particles.model.parameters import Parameters, Positive
from deepkac.particles.model.sde import MeanFieldSDE
from deepkac.particles.model.state import State


def _sigma(s: State, p: Parameters) -> Tensor:
    return p.sigma


def _linear_drift(s: State, p: Parameters) -> Tensor:
    return p.theta * s.x + p.beta * s.law.mean


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    return base.log2().mul_(exponent).exp2_()  # three times as fast as torch.pow on a CPU


def _normal(mean: float, spread: float, dim: int = 1) -> Normal:
    return Normal(torch.full((whole_number("dim", dim),), float(mean)), positive_number("spread", spread))


def linear(
    *, theta: float = -0.5, beta: float = 1.0, sigma: float = 1.0, x0: float = 1.0, dim: int = 1
) -> MeanFieldSDE:
    """dX = (θX + β·EX) dt + σ dW, the example of Liu and Qiao."""
    return MeanFieldSDE(
        name="linear",
        drift=_linear_drift,
        diffusion=_sigma,
        parameters={"theta": theta, "beta": beta, "sigma": Positive(sigma)},
        initial=[[x0] * whole_number("dim", dim)],
    )


def _path_ou_drift(s: State, p: Parameters) -> Tensor:
    return -p.k * (s.t * s.x - s.memory.past_mean)


def _mean(s: State, p: Parameters) -> Tensor:
    return s.law.mean


def path_ou(*, k: float = 2.0, sigma: float = 1.0, mean: float = 0.0, spread: float = 1.0) -> MeanFieldSDE:
    """dX = -k ∫₀ᵗ (X_t - E X_s) ds dt + σ dW, with X₀ ~ N(mean, spread²)."""
    return MeanFieldSDE(
        name="path_ou",
        drift=_path_ou_drift,
        diffusion=_sigma,
        memory={"past_mean": RunningIntegral(of=_mean)},
        parameters={"k": k, "sigma": Positive(sigma)},
        initial=_normal(mean, spread),
    )


def _drift_with_past(s: State, p: Parameters) -> Tensor:
    return _linear_drift(s, p) + p.kappa * s.memory.past


def _linear_with(
    name: str, past: ExponentialMemory | Delay, base: MeanFieldSDE, **more: object
) -> MeanFieldSDE:
    return MeanFieldSDE(
        name=name,
        drift=_drift_with_past,
        diffusion=_sigma,
        memory={"past": past},
        parameters={**base.parameters, **more},
        initial=base.initial,
    )


def memory(*, kappa: float = -0.8, rate: float = 2.0, **as_in_linear: Any) -> MeanFieldSDE:
    """`linear` with κM added to the drift, where M_t = ∫₀ᵗ r·exp(-r(t - s))·X_s ds and r is `rate`."""
    trend = ExponentialMemory(rate="rate")
    return _linear_with("memory", trend, linear(**as_in_linear), kappa=kappa, rate=Positive(rate))


def delay(*, kappa: float = -0.8, lag: float = 0.5, **as_in_linear: Any) -> MeanFieldSDE:
    """`linear` with κX(t - lag) added to the drift, where X = x0 before time 0."""
    return _linear_with("delay", Delay(lag=lag), linear(**as_in_linear), kappa=kappa)


def _kuramoto_drift(s: State, p: Parameters) -> Tensor:
    sin, cos = s.x.sin(), s.x.cos()  # the kernel separates, so a step costs O(N)
    return cos * (p.coupling * s.law.expect(sin)) - sin * (p.coupling * s.law.expect(cos))


def kuramoto(*, coupling: float = 1.0, sigma: float = 0.7, spread: float = 1.5) -> MeanFieldSDE:
    """dX = -K·mean_j sin(X - X_j) dt + σ dW, with K the `coupling` and X₀ ~ N(0, spread²).

    Order appears above K = σ². The phases are unwrapped: they are real numbers, not angles modulo 2π.
    """
    return MeanFieldSDE(
        name="kuramoto",
        drift=_kuramoto_drift,
        diffusion=_sigma,
        parameters={"coupling": coupling, "sigma": Positive(sigma)},
        initial=_normal(0.0, spread),
    )


def _double_well_drift(s: State, p: Parameters) -> Tensor:
    return -p.a * (s.x**3 - s.x) - p.b * (s.x - s.law.mean)


def double_well(
    *, a: float = 1.0, b: float = 0.5, sigma: float = 0.7, mean: float = 0.25, spread: float = 0.5
) -> MeanFieldSDE:
    """dX = (-a(X³ - X) - b(X - EX)) dt + σ dW, with X₀ ~ N(mean, spread²)."""
    return MeanFieldSDE(
        name="double_well",
        drift=_double_well_drift,
        diffusion=_sigma,
        parameters={"a": a, "b": b, "sigma": Positive(sigma)},
        initial=_normal(mean, spread),
    )


def _flocking_drift(dim: int, s: State, p: Parameters) -> Tensor:
    def alignment(own: Tensor, other: Tensor) -> Tensor:
        dx, dv = (other - own).chunk(2, dim=-1)
        return dv * _power(1 + dx.square().sum(-1, keepdim=True), -p.gamma)

    return torch.cat([s.x[..., dim:], p.coupling * s.law.pairwise(alignment)], dim=-1)


def _velocity_noise(dim: int, s: State, p: Parameters) -> Tensor:
    return p.sigma * (torch.arange(2 * dim, device=s.x.device) >= dim)


def cucker_smale(
    *, coupling: float = 1.0, gamma: float = 0.5, sigma: float = 0.5, spread: float = 1.0, dim: int = 1
) -> MeanFieldSDE:
    """dx = v dt, dv = -K·mean_j (v - v_j) / (1 + |x - x_j|²)^γ dt + σ dW, with K the `coupling`.

    The state is the `dim` positions and then the `dim` velocities, all starting from N(0, spread²).
    """
    dim = whole_number("dim", dim)
    return MeanFieldSDE(
        name="cucker_smale",
        drift=partial(_flocking_drift, dim),
        diffusion=partial(_velocity_noise, dim),
        parameters={"coupling": coupling, "gamma": gamma, "sigma": Positive(sigma)},
        initial=_normal(0.0, spread, 2 * dim),
        coordinates=[f"{letter}{i if dim > 1 else ''}" for letter in "xv" for i in range(dim)],
    )


def _ckls_drift(state: State, p: Parameters) -> Tensor:
    return p.a + p.b * state.x


def _ckls_diffusion(state: State, p: Parameters) -> Tensor:
    return p.s * _power(state.x, p.gamma)


def _is_positive(x: Tensor) -> Tensor:
    return x > 0


def ckls(
    *,
    a: float = 1.0,
    b: float = -0.5,
    s: float = 0.3,
    gamma: float = 0.75,
    x0: float = 2.0,
    spread: float = 0.5,
) -> MeanFieldSDE:
    """dX = (a + bX) dt + s·X^γ dW for X > 0, with log X₀ ~ N(log x0, spread²). Units do not interact."""
    return MeanFieldSDE(
        name="ckls",
        drift=_ckls_drift,
        diffusion=_ckls_diffusion,
        parameters={"a": a, "b": b, "s": Positive(s), "gamma": gamma},
        initial=LogNormal(math.log(positive_number("x0", x0)), positive_number("spread", spread)),
        domain=_is_positive,
    )


MODELS: dict[str, Callable[..., MeanFieldSDE]] = {
    make.__name__: make
    for make in (linear, path_ou, memory, delay, kuramoto, double_well, cucker_smale, ckls)
}
