"""The interacting particle system, stepped by Euler-Maruyama or tamed Euler."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepkac.core.checks import positive_number, require_instance, whole_number
from deepkac.core.devices import usable_device
from deepkac.core.errors import InputError, choose, written_above
from deepkac.core.noise import Noise
from deepkac.core.precision import full_precision
from deepkac.particles.interpolation import Interpolator
from deepkac.particles.law import Law
from deepkac.particles.memory import Follower
from deepkac.particles.model import MeanFieldSDE
from deepkac.particles.options import check_choices
from deepkac.particles.parameters import Parameters
from deepkac.particles.paths import Paths, Scheme
from deepkac.particles.state import Function, Memories, State, evaluate, with_rank
from deepkac.particles.threads import is_light, spare_threads
from deepkac.particles.watch import Watch

MOST_BYTES = 16 * 2**30
_SLAB = 2**21  # normals drawn at a time


def tame(drift: Tensor, h: Tensor | float, dim: int) -> Tensor:
    """b / (1 + h|b|), which moves a particle by less than 1 in a step however large b is."""
    drift = torch.atleast_1d(drift)
    norm = drift.abs() * math.sqrt(dim) if drift.shape[-1] == 1 else drift.norm(dim=-1, keepdim=True)
    return drift / (1 + h * norm)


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
    keep: int | str = "all",
    record: Mapping[str, Function] | None = None,
    noise: Any = None,
    dtype: torch.dtype | None = None,
    device: str | torch.device | None = None,
) -> Paths:
    """Simulate `particles` that interact through their empirical law, on equal steps from 0 to `horizon`.

    `replicates` runs that many independent systems as one batch. `scheme` is "euler" or "tamed".
    `keep` is "all", "last" (the two ends), or k for every k-th step. `record` names functions of (s, p),
    such as the law's mean, to store at every step. `noise` replaces the seed's standard normals, as
    (steps, [replicates,] particles, m). `dtype` is float32 unless `initial` or `noise` is float64.
    """
    require_instance("model", model, MeanFieldSDE)
    steps, horizon = whole_number("steps", steps), positive_number("horizon", horizon)
    batch = () if replicates is None else (whole_number("replicates", replicates),)
    shape, h = (*batch, whole_number("particles", particles)), horizon / steps
    check_choices(scheme=scheme)
    device = usable_device(device)
    tamed, stride = scheme == "tamed", _stride(keep, steps)
    noise = None if noise is None else torch.as_tensor(noise)
    dtype = dtype or _dtype(model.initial, noise)
    kept = _storage((steps // stride + 1, *shape, model.dim or 1), dtype, device)
    x = model.start(shape, Noise(seed, "initial", device=device, dtype=dtype))
    p = Parameters(model.space, model.space.values, dtype, x.device)
    times = torch.linspace(0, horizon, steps + 1, dtype=torch.float64)
    clock, watch = times.to(x), Watch(model, h, tamed)
    followers: dict[str, Follower] = {}
    records: dict[str, list[Tensor]] = {name: [] for name in record or {}}
    law = partial(Law, interpolator=Interpolator())
    s = _remembering(model, State(clock[0], x, law(x)), followers, h, p)
    sources = model.diffusion_at(s, p).shape[-1] if model.dense else x.shape[-1]
    is_long = noise is None and x.device.type == "cpu" and steps >= 8 and steps * x.numel() > 2 * _SLAB

    def look(step: int, s: State) -> None:
        watch.add(s, last=step == steps)
        if step % stride == 0:
            kept[step // stride] = s.x
        for name, function in (record or {}).items():
            records[name].append(with_rank(evaluate(f"record {name!r}", function, s, p), s.x.ndim))

    look(0, s)
    with spare_threads(
        is_long and is_light(lambda: (model.drift_at(s, p), model.diffusion_at(s, p)), x.numel())
    ) as threads:
        normals = _normals(noise, (steps, *shape, sources), Noise(seed, "steps", device=device), threads)
        for step, z in enumerate(normals, 1):
            x = _step(model, s, p, h, tamed, z.to(x))
            s = _remembering(model, State(clock[step], x, law(x)), followers, h, p)
            look(step, s)
    if batch:
        model.check_leading_axes(s, p)

    return Paths(
        times=times[::stride],
        values=kept,
        coordinates=model.coordinates,
        scheme=Scheme(scheme, h),
        records={name: torch.stack(values) for name, values in records.items()},
    )


def _step(model: MeanFieldSDE, s: State, p: Parameters, h: float, tamed: bool, z: Tensor) -> Tensor:
    """The next state, which overwrites the normals `z` because fresh memory is slower."""
    drift, diffusion = model.drift_at(s, p), model.diffusion_at(s, p)
    if model.dense:
        shock = z @ diffusion.T if diffusion.ndim == 2 else (diffusion * z[..., None, :]).sum(-1)
        x = s.x.add(shock, alpha=h**0.5)
    else:
        x = torch.addcmul(s.x, diffusion, z, value=h**0.5, out=z)
    return x.add_(tame(drift, h, x.shape[-1]) if tamed else drift, alpha=h)


def _remembering(
    model: MeanFieldSDE, s: State, followers: dict[str, Follower], h: float, p: Parameters
) -> State:
    """The state at the next time with its memories, each of whose followers moves on by a step."""
    values: dict[str, Tensor] = {}
    s.memory = Memories(values, values.__getitem__)
    for name, memory in model.memory.items():
        observed = memory.observe(s, p)
        if name in followers:
            values[name] = followers[name].send(observed)
        else:
            followers[name] = memory.follow(observed, h, p)
            values[name] = next(followers[name])
    return s


def _normals(given: Tensor | None, shape: tuple[int, ...], noise: Noise, threads: int) -> Iterator[Tensor]:
    """One step's standard normals at a time."""
    if given is None:
        per_slab = max(1, _SLAB // math.prod(shape[1:]))
        slabs = [(min(per_slab, shape[0] - first), *shape[1:]) for first in range(0, shape[0], per_slab)]
        finish = noise.begin_normal(slabs[0], threads)
        for slab in slabs[1:]:
            begun = noise.begin_normal(slab, threads)
            yield from finish()
            finish = begun
        yield from finish()
    elif given.shape == shape:
        yield from (z.clone() for z in given)
    else:
        raise InputError(
            f"`noise` must be standard normals of shape (steps, [replicates,] particles, m) = {shape}; "
            f"got {tuple(given.shape)}."
        )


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


def _storage(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size > MOST_BYTES:
        limit = MOST_BYTES / 2**30
        raise InputError(
            f"Paths of shape {shape} would take {written_above(size / 2**30, limit)} GiB, and the limit is "
            f'{limit:g} GiB. Pass keep="last" or keep=k for every k-th step, or use fewer particles.'
        )
    if device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(size, np.uint8)).view(dtype).view(shape)  # in huge pages: fewer faults
