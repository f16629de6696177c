"""The PDE's residual with as little noise as is wanted, from several probes of the Hessian at each point."""

import math

import torch
from torch import Tensor

from deepkac.core.calculus import dot, unit
from deepkac.core.noise import Noise
from deepkac.pde.answer import SmoothAnswer
from deepkac.pde.correction.residual import probe_time

PROBE_SHARE = 3e-5
_TRIAL_PROBES = 8


def twin_residuals(answer: SmoothAnswer, t: Tensor, x: Tensor, signs: Tensor, probes: int) -> Tensor:
    """R (2, B), twice and independently, from `signs` (2, B, m).

    Each of the `probes` covers its own share of the noise's coordinates, so that with one for each the trace
    is exact. An `aligned` answer gets one more probe, along z, and the others are turned away from z.
    """
    equation, process = answer.equation, answer.equation.process
    y, gradient, time_derivative = answer.derivatives(t, x)
    sigma = process.dispersion(t, x)
    z = sigma.transposed_times(gradient)
    first_order = time_derivative + dot(process.mu(t, x), gradient) + equation.f(t, x, y, z)
    lengths = torch.linspace(0.7, 1.3, len(t)).to(t)  # so that rounding x + push cannot be biased
    reach = (probe_time(answer, PROBE_SHARE) * lengths).sqrt()

    def curvature(probe: Tensor) -> Tensor:
        push = sigma.times(probe)
        moved = answer.evaluate(t, process.confine(torch.addcmul(x, push, reach[:, None])))[1]
        return dot(push, moved - gradient) / reach

    coordinates = torch.arange(equation.noise_dim, device=equation.device)
    if _is_exact(answer, probes):
        trace = sum(curvature(signs[0] * (coordinates == index)) for index in range(equation.noise_dim))
        return (first_order + trace / 2).repeat(2, 1)
    direction = unit(z) * answer.aligned
    known, twins = first_order + (curvature(direction) / 2 if answer.aligned else 0), []
    for own_signs in signs:
        shares = (own_signs * (coordinates % probes == index) for index in range(probes))
        across = (torch.addcmul(v, direction, dot(direction, v)[:, None], value=-1) for v in shares)
        twins.append(known + sum(map(curvature, across)) / 2)
    return torch.stack(twins)


def evaluations_a_point(answer: SmoothAnswer, probes: int) -> int:
    return 1 + (answer.equation.noise_dim if _is_exact(answer, probes) else 2 * probes + 1)


def probes_needed(answer: SmoothAnswer, t: Tensor, x: Tensor, most: int, noise: Noise) -> int:
    """Enough that their noise, once summed along a path, is about the size of the residual itself."""
    dim = answer.equation.noise_dim
    if _is_exact(answer, _TRIAL_PROBES // 2):
        return dim
    trial = min(_TRIAL_PROBES, (dim - 1) // 2)
    signs = noise.normal(2, len(t), dim).sign_()
    first, second = twin_residuals(answer, t, x, signs, trial).double().nan_to_num(0.0, 0.0, 0.0)
    variance = float((first - second).square().mean()) / 2
    signal = max(float((first * second).mean()), variance / len(t) ** 0.5)
    return max(1, min(most, math.ceil(trial * variance / (signal or 1.0))))


def _is_exact(answer: SmoothAnswer, probes: int) -> bool:
    return answer.equation.noise_dim <= 2 * probes + 1
