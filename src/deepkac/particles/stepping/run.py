"""One run of a simulation from start to end, with the evidence on whether it can be trusted."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.core.noise import Noise
from deepkac.data.paths import Paths, Scheme
from deepkac.dynamics.rollout import rollout
from deepkac.particles.model.sde import MeanFieldSDE
from deepkac.particles.model.state import UserFunction, with_rank
from deepkac.particles.stepping.bias_gauge import BiasGauge
from deepkac.particles.stepping.boundary import Boundary
from deepkac.particles.stepping.euler import Euler
from deepkac.particles.stepping.failures import Failure, FailureCheck
from deepkac.particles.stepping.halving import Snapshots
from deepkac.particles.stepping.normals import SLAB, drawn, halved
from deepkac.particles.stepping.storage import allocate, check_size
from deepkac.particles.stepping.threads import is_light, spare_threads

_WORKING_COPIES = 6  # of the state, in a step of a simple model
_FEW_STEPS = 4  # with fewer, the gauge also needs the coefficients at the last time


@dataclass(frozen=True, kw_only=True)
class SimulationPlan:
    """What was asked for, and then how it is done: each step is halved `halvings` times."""

    model: MeanFieldSDE
    shape: tuple[int, ...]
    steps: int
    horizon: float
    seed: int
    scheme: str
    stride: int
    record: Mapping[str, UserFunction]
    noise: Tensor | None
    device: torch.device
    kept_dtype: torch.dtype
    dtype: torch.dtype
    halvings: int = 0
    confined: bool = False

    @property
    def substeps(self) -> int:
        return 2**self.halvings


@dataclass(frozen=True)
class Run:
    """`gauged` and `is_rounded` are from `BiasGauge`; `waiting` is the share of steps spent at a boundary."""

    paths: Paths
    snapshots: Snapshots
    gauged: float
    waiting: float
    is_rounded: bool

    @property
    def bias(self) -> float:
        """The relative bias that the step may have. Waiting 0.5% of the time counts as 10%."""
        return max(self.gauged, 20 * self.waiting)


class _GuardedStep(NamedTuple):
    """Euler's step on standard normals, which the gauge sees and a boundary keeps in the domain."""

    system: Euler
    gauge: BiasGauge
    boundary: Boundary | None

    def step(self, t: Tensor, x: Tensor, h: float, z: Tensor) -> Tensor:
        system, gauge, boundary = self
        drift, diffusion = system.coefficients()
        drift = drift if boundary is None else boundary.limited(x, drift, h)
        gauge.add(x, drift, diffusion)
        moved = system.proposal(drift, diffusion, z.to(x))
        system.move_to(moved if boundary is None else boundary.confine(x, moved))
        return system.s.x


def run(plan: SimulationPlan) -> Run | Failure:
    model, substeps, total = plan.model, plan.substeps, plan.steps * plan.substeps
    system, kept, records = _begin(plan)
    start = system.s.x
    boundary = Boundary(model, start) if plan.confined else None
    failures, gauge, snapshots = (
        FailureCheck(model, system.h, boundary),
        BiasGauge(system, total),
        Snapshots(start, plan.steps),
    )
    is_long = (
        plan.noise is None and start.device.type == "cpu" and total >= 8 and total * start.numel() > 2 * SLAB
    )
    noises = system.coefficients()[1].shape[-1] if model.dense else start.shape[-1]
    with spare_threads(is_long and is_light(system.coefficients, start.numel())) as threads:
        normals = _normals(plan, (plan.steps, *plan.shape, noises), threads)
        states = rollout(
            _GuardedStep(system, gauge, boundary), start, ((system.s.t, system.h, z) for z in normals)
        )
        for count, x in islice(enumerate(states), 1, None):
            if failure := failures.add(system.s, last=count == total):
                return failure
            step, within = divmod(count, substeps)
            if not within:
                snapshots.add(step, x)
                if step % plan.stride == 0:
                    kept[step // plan.stride] = x
                for name, values in records.items():
                    values[step] = plan.record[name](system.s, system.p)
        if total < _FEW_STEPS:
            gauge.add(system.s.x, *system.coefficients())
        bias, is_rounded = gauge.finish()
    if len(plan.shape) > 1:
        model.check_leading_axes(system.s, system.p)
    paths = Paths(
        times=torch.linspace(0, plan.horizon, len(kept), dtype=torch.float64),
        values=kept,
        coordinates=model.coordinates,
        scheme=Scheme(plan.scheme, system.h),
        records=records,
    )
    waiting = 0.0 if boundary is None else boundary.waiting_share
    return Run(paths, snapshots, bias, waiting, is_rounded)


def _begin(plan: SimulationPlan) -> tuple[Euler, Tensor, dict[str, Tensor]]:
    """The system at time 0, and room for its paths and records with their first entries."""
    model, total, times = plan.model, plan.steps * plan.substeps, plan.steps // plan.stride + 1
    numbers, kept_size = torch.Size(plan.shape).numel() * (model.dim or 1), plan.kept_dtype.itemsize
    sizes = {
        "particles": _WORKING_COPIES * numbers * plan.dtype.itemsize,
        "paths": times * (numbers * kept_size + 8),
    }
    check_size(sizes)
    x = model.start(plan.shape, Noise(plan.seed, "initial", device=plan.device, dtype=plan.dtype))
    if model.domain is not None and not model.inside(x).all():
        raise InputError("`initial` gives points outside the model's domain. Start inside it.")
    system = Euler(model, x, total, plan.horizon, tamed=plan.scheme == "tamed")
    s, p = system.s, system.p
    first = {name: with_rank(function(s, p), x.ndim) for name, function in plan.record.items()}
    sizes["records"] = (plan.steps + 1) * sum(value.numel() for value in first.values()) * kept_size
    sizes["memories"] = sum(
        copies * memory.observe(s, p).nbytes
        for memory in model.memory.values()
        if (copies := memory.copies(system.h, total))
    )
    check_size(sizes)

    def starting_with(value: Tensor, length: int) -> Tensor:
        values = allocate((length, *value.shape), plan.kept_dtype, x.device)
        values[0] = value
        return values

    records = {name: starting_with(value, plan.steps + 1) for name, value in first.items()}
    return system, starting_with(x, times), records


def _normals(plan: SimulationPlan, shape: tuple[int, ...], threads: int) -> Iterator[Tensor]:
    if plan.noise is None:
        normals = drawn(shape, Noise(plan.seed, "steps", device=plan.device), threads)
    elif plan.noise.shape == shape:
        normals = (z.to(plan.device, plan.dtype, copy=True) for z in plan.noise)
    else:
        raise InputError(
            f"`noise` must be standard normals of shape (steps, [replicates,] particles, m) = {shape}; "
            f"got {tuple(plan.noise.shape)}."
        )
    for level in range(plan.halvings):
        bridge = Noise(plan.seed, "bridge", level, device=plan.device)
        normals = halved(normals, (shape[0] * 2**level, *shape[1:]), bridge)
    return normals
