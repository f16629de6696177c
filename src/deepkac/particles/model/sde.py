"""The definition of a path-dependent McKean-Vlasov equation."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from deepkac.core.errors import InputError, choose
from deepkac.core.noise import Noise
from deepkac.particles.model.memory import Memory, require_memory
from deepkac.particles.model.parameters import Parameters, ParameterSpace
from deepkac.particles.model.state import Function, State, UserFunction, fits, with_rank


@dataclass(frozen=True, kw_only=True, eq=False)
class MeanFieldSDE:
    """dX = drift(s, p) dt + diffusion(s, p) dW, where `s` holds the time, state, law and memories.

    `s.x` is (..., N, d). `drift` broadcasts to that shape, and so does `diffusion` for diagonal noise;
    for `noise="dense"` it broadcasts to (..., N, d, m). `p` holds the `parameters`, whose values are used
    by `simulate` and are where `fit` starts. `initial` is a point (d,), one point a particle (N, d), or a
    torch distribution. `domain(x)` is true where the equation is defined, and simulated paths stay there.

        model = MeanFieldSDE(
            drift=lambda s, p: p.theta * s.x + p.beta * s.law.mean,
            diffusion=lambda s, p: p.sigma,
            parameters={"theta": -0.5, "beta": 1.0, "sigma": Positive(1.0)},
            initial=torch.ones(1),
        )
    """

    drift: Function
    diffusion: Function
    noise: str = "diagonal"
    memory: Mapping[str, Memory] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    initial: Any = None
    domain: Callable[[Tensor], Tensor] | None = None
    coordinates: Sequence[str] | None = None
    name: str = "model"

    def __post_init__(self) -> None:
        choose("noise", self.noise, dict.fromkeys(["diagonal", "dense"]))
        for role in ("drift", "diffusion"):
            if not callable(getattr(self, role)):
                raise InputError(f"{role} must be a function of (s, p), such as `lambda s, p: 1.0`.")
        for name, memory in self.memory.items():
            require_memory(name, memory)
        _ = self.space, self.dim

    @cached_property
    def space(self) -> ParameterSpace:
        return ParameterSpace(self.parameters)

    @cached_property
    def _functions(self) -> dict[str, UserFunction]:
        return {role: UserFunction(role, getattr(self, role)) for role in ("drift", "diffusion")}

    @property
    def values(self) -> dict[str, float]:
        """The value of every parameter, with an array's entries under labels such as `A[0,1]`."""
        return dict(zip(self.space.labels, self.space.values.tolist(), strict=True))

    @property
    def dim(self) -> int | None:
        if self.initial is None:
            return None
        if isinstance(self.initial, Distribution):
            return (self.initial.batch_shape + self.initial.event_shape).numel()
        return self._initial_points().shape[-1]

    @property
    def dense(self) -> bool:
        return self.noise == "dense"

    def with_parameters(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> MeanFieldSDE:
        """The same equation with other parameter values."""
        return dataclasses.replace(self, parameters=self.space.with_values({**(values or {}), **more}))

    def start(self, shape: tuple[int, ...], noise: Noise) -> Tensor:
        """Independent copies (*shape, d) of the initial law."""
        if self.initial is None:
            raise InputError("To simulate a model, give it `initial=`: a point or a torch distribution.")
        if isinstance(self.initial, Distribution):
            with noise.as_default():
                points = self.initial.sample(shape).reshape(*shape, -1)
        else:
            points = self._initial_points()
            if points.shape == shape[-1:] and len(points) > 3:
                raise InputError(
                    f"`initial` has {len(points):,} numbers, as many as there are particles. Give "
                    "initial[:, None] for one start a particle, or initial[None] for one point."
                )
            if not fits(points.shape[:-1], shape):
                raise InputError(
                    f"`initial` has shape {tuple(points.shape)}; it must be one point (d,), or one for "
                    f"each of the {shape[-1]:,} particles (N, d)."
                )
        return points.to(noise.device, noise.dtype, copy=True).expand(*shape, -1).contiguous()

    def drift_at(self, s: State, p: Parameters) -> Tensor:
        return _shaped("drift", self._functions["drift"](s, p), s.x.shape)

    def diffusion_at(self, s: State, p: Parameters) -> Tensor:
        value = self._functions["diffusion"](s, p)
        if not self.dense:
            return _shaped("diffusion", value, s.x.shape)
        if value.ndim < 2 or value.shape[-2] != s.x.shape[-1] or not fits(value.shape[:-1], s.x.shape):
            raise InputError(
                f'With noise="dense" the diffusion must be (d, m) or (..., N, d, m), here '
                f"{(*s.x.shape, 'm')}; got {tuple(value.shape)}."
            )
        return value

    def check_leading_axes(self, s: State, p: Parameters) -> None:
        """A function that mixes times or replicates, as s.x.mean(0) does, would be wrong in silence.

        With NaN at all but the last of them, mixing shows whatever the parameters and the data are.
        """
        functions = {"drift": self.drift_at, "diffusion": self.diffusion_at}
        functions |= {f"memory {name!r}": memory._one_step for name, memory in self.memory.items()}
        last, blanked = s.last(), s.blank_before_last()
        for role, function in functions.items():
            alone, rank = function(last, p), s.x.ndim + (self.dense and role == "diffusion")
            try:
                among = with_rank(function(blanked, p), rank)[-1]
            except InputError:  # it refuses NaN
                among = with_rank(function(s, p), rank)[-1]
            rounding = (1e-3 * alone.nan_to_num(0).abs().max()).maximum(
                8 * torch.finfo(s.x.dtype).eps * s.x.abs().max()
            )
            if (among - alone).nan_to_num(0).abs().max() > rounding or (among.isnan() > alone.isnan()).any():
                raise InputError(
                    f"The model's {role} depends on the leading axes of s.x, which hold times or replicates. "
                    "Count axes from the end, as in s.x[..., :1], and take means over particles with s.law."
                )

    def inside(self, x: Tensor) -> Tensor:
        """Whether each point is in the domain, (..., N)."""
        return self.verdicts(x).all(-1)

    def verdicts(self, x: Tensor) -> Tensor:
        """The domain's conditions on each point, (..., N, k)."""
        assert self.domain is not None
        verdicts = self.domain(x.clone())
        if getattr(verdicts, "dtype", None) != torch.bool or verdicts.shape[: x.ndim - 1] != x.shape[:-1]:
            raise InputError(
                "`domain(x)` must give booleans for each point of x (..., N, d), as `lambda x: x > 0` does."
            )
        return verdicts if verdicts.ndim == x.ndim else verdicts[..., None]

    def _initial_points(self) -> Tensor:
        try:
            points = torch.atleast_1d(torch.as_tensor(self.initial, dtype=torch.float64))
        except TypeError, ValueError, RuntimeError:
            points = torch.empty(0)
        if not points.numel() or not points.isfinite().all():
            raise InputError(f"`initial` must be finite numbers or a distribution; got {self.initial!r}.")
        return points


def _shaped(role: str, value: Tensor, wanted: tuple[int, ...]) -> Tensor:
    # A result that lost the last axis could line up with the wrong axes by chance, so it is refused.
    if not fits(value.shape, wanted) or (1 < value.ndim < len(wanted) and value.shape[:-1].numel() > 1):
        hint = ' For a matrix, pass noise="dense".' if role == "diffusion" else ""
        raise InputError(
            f"The {role} must broadcast to the state's shape (..., N, d) = {tuple(wanted)}; got "
            f"{tuple(value.shape)}. Keep the last axis, as in x[..., :1] or sum(-1, keepdim=True).{hint}"
        )
    return value
