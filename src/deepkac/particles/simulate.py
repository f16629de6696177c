"""The interacting particle system, stepped by Euler-Maruyama or tamed Euler."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from deepkac.core.checks import positive_number, require_instance, whole_number
from deepkac.core.devices import usable_device
from deepkac.core.errors import InputError, choose
from deepkac.core.precision import full_precision
from deepkac.data.paths import Paths
from deepkac.particles.model.sde import MeanFieldSDE
from deepkac.particles.model.state import Function, UserFunction
from deepkac.particles.options import check_choices
from deepkac.particles.stepping.refinement import trusted_paths
from deepkac.particles.stepping.run import SimulationPlan

MOST_STEPS = 10**8  # which take hours


@torch.inference_mode(False)
@torch.no_grad()
@full_precision()
def simulate(
    model: MeanFieldSDE,
    *,
    particles: int,
    steps: int,
    horizon: float,
    seed: int = 0,
    replicates: int | None = None,
    scheme: str = "euler",
    refine: bool = True,
    keep: int | str = "all",
    record: Mapping[str, Function] | None = None,
    noise: Any = None,
    dtype: torch.dtype | None = None,
    device: str | torch.device | None = None,
) -> Paths:
    """Simulate particles that interact through their empirical law.

    Steps that are too long for the model are divided, and `paths.scheme.step` is the length used. With
    `noise` they cannot be, and are refused.

    Args:
        model: The model, with its `initial` law.
        particles: N.
        steps: The number of equal steps.
        horizon: The last time. The first is 0.
        seed: It decides every random draw.
        replicates: Runs that many independent systems as one batch.
        scheme: "euler", or "tamed" for a drift that grows faster than linearly.
        refine: False takes the steps as they are, to study the scheme.
        keep: "all", "last" for the two ends, or k for every k-th step.
        record: Named functions of (s, p), such as the law's mean, to store at every step.
        noise: Standard normals (steps, [replicates,] N, m) to use instead of the seed's.
        dtype: By default float32, unless `initial` or `noise` is float64, or float32 would lose the steps.
        device: By default the CPU.
    """
    require_instance("model", model, MeanFieldSDE)
    steps = whole_number("steps", steps, most=MOST_STEPS)
    batch = () if replicates is None else (whole_number("replicates", replicates),)
    check_choices(scheme=scheme)
    if not isinstance(refine, bool):
        raise InputError(f"refine must be true or false; got {refine!r}.")
    noise = None if noise is None else torch.as_tensor(noise)
    chosen = dtype or _dtype(model.initial, noise)
    plan = SimulationPlan(
        model=model,
        shape=(*batch, whole_number("particles", particles)),
        steps=steps,
        horizon=positive_number("horizon", horizon),
        seed=seed,
        scheme=scheme,
        stride=_stride(keep, steps),
        record={name: UserFunction(f"record {name!r}", of) for name, of in (record or {}).items()},
        noise=noise,
        device=usable_device(device),
        kept_dtype=chosen,
        dtype=chosen,
    )
    return trusted_paths(plan, refine=refine, widen=dtype is None)


def _stride(keep: int | str, steps: int) -> int:
    if isinstance(keep, str):
        return choose("keep", keep, {"all": 1, "last": steps})
    if steps % whole_number("keep", keep):
        raise InputError(f"keep={keep} must divide steps={steps}, so that the last time is kept.")
    return int(keep)


def _dtype(initial: Any, noise: Tensor | None) -> torch.dtype:
    sources = (initial, noise)
    double = any(str(getattr(source, "dtype", "")).endswith("float64") for source in sources)
    return torch.float64 if double else torch.float32
