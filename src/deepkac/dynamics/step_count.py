"""How many steps a process needs over the horizon, and why none will do if that is so."""

import torch
from torch import Tensor

from deepkac.core.contract import abridged
from deepkac.core.errors import InputError, NumericalError
from deepkac.core.noise import Noise
from deepkac.dynamics.forward import ForwardSDE
from deepkac.dynamics.grids import increments
from deepkac.dynamics.rollout import simulate
from deepkac.dynamics.step_check import check_step

_FEWEST, _MOST = 8, 2048
_CLOSE_PATHS = 0.15  # of a coordinate's spread
_CLOSE_LAWS = 0.02  # in the mean of a function that is bounded by one
_AFFORDABLE = 32  # beyond so many steps, a doubling must gain ever more
_UNSTABLE = 0.15  # laws that differ by more are never accepted


def steps_needed(sde: ForwardSDE, noise: Noise) -> int:
    """Double the steps until halving them changes the law little, or too little for what they cost.

    The bias that remains is multiplied by the network's own error, and the error bar measures it.
    """
    process = sde.process
    if process.exact and not process.has_own_step:
        return 1
    start = sde.starts(max(16, min(512, 20_000 // sde.dim)), noise)
    if process.exact:
        _check_exact(sde, start, noise)
        return 1
    steps = _FEWEST
    while True:
        times, fine, coarse = _coupled_paths(sde, start, steps, 2, noise)
        is_finite = bool(fine.isfinite().all() & coarse.isfinite().all())
        if is_finite and _agree(fine[::2], coarse):
            if process.has_own_step:
                check_step(sde, fine)
            return steps
        # Shorter steps cure an overshoot, but not a hole in the domain that most paths fall into.
        if steps == _MOST or (steps > _AFFORDABLE and _mostly_leave_domain(fine)):
            raise _failure(sde, times, fine)
        steps = min(_MOST, steps * (2 if is_finite or fine.isfinite().all() else 4))


def _mostly_leave_domain(paths: Tensor) -> bool:
    """Whether most paths end in NaN without having run away first."""
    sizes = paths.nan_to_num(0.0).abs().amax((0, 2))
    is_ordinary = sizes < 100 * paths[:2].abs().amax()
    return bool((paths[-1].isnan().any(-1) & is_ordinary).float().mean() > 0.5)


def _check_exact(sde: ForwardSDE, start: Tensor, noise: Noise) -> None:
    _, fine, whole = _coupled_paths(sde, start, 1, 64, noise)
    check_step(sde, fine)
    if _law_gap(fine[-1:], whole[-1:]) > _CLOSE_LAWS / 10:
        raise InputError(
            f"{type(sde.process).__name__} says that its step is exact, but one step over the horizon "
            "has another law than 64 short ones. Set exact = False."
        )


def _coupled_paths(
    sde: ForwardSDE, start: Tensor, steps: int, parts: int, noise: Noise
) -> tuple[Tensor, Tensor, Tensor]:
    """The times and states of paths whose `steps` are cut into `parts`, and the states if they are not."""
    times = torch.linspace(0, sde.horizon, parts * steps + 1).to(start)
    dw = increments(sde, times, len(start), noise)
    coarse = simulate(sde, start, times[::parts], dw.unflatten(0, (steps, parts)).sum(1))
    return times, simulate(sde, start, times, dw), coarse


def _agree(fine: Tensor, coarse: Tensor) -> bool:
    """Close paths prove close laws. A direct comparison misses a small bias, so it needs more steps."""
    steps = len(coarse) - 1
    fine, coarse = (states[:: steps // _FEWEST].double() for states in (fine, coarse))
    gaps, states = (fine - coarse).square().mean((0, 1)).sqrt(), fine.flatten(0, 1)
    are_close = gaps <= _CLOSE_PATHS * states.std(0) + _rounding(states)
    if (are_close & gaps.isfinite()).all():
        return True
    tolerance = min(_CLOSE_LAWS * steps / _AFFORDABLE, _UNSTABLE)
    return steps >= _AFFORDABLE and _law_gap(fine[1:], coarse[1:]) <= tolerance


def _law_gap(fine: Tensor, coarse: Tensor) -> float:
    """The most, beyond noise, by which a coordinate's place or width differs on paths (dates, B, d).

    The test functions are bounded, so that neither a heavy tail nor a rare stray path decides.
    """
    states = fine.flatten(0, 1)
    centre = states.median(0).values
    width = (states - centre).abs().mean(0) + 100 * _rounding(states) + torch.finfo(fine.dtype).tiny
    first, second = (((paths - centre) / (2 * width)).tanh() for paths in (fine, coarse))
    gaps = torch.stack([first - second, first.square() - second.square()])
    beyond_noise = gaps.mean(2).square() - 4 * gaps.var(2) / gaps.shape[2]
    return 2 * float(beyond_noise.mean(1).amax().clamp(min=0).sqrt())


def _rounding(states: Tensor) -> Tensor:
    return 1e-6 * (states - states[0]).abs().median(0).values + 1e-12 * states[0].abs()


def _failure(sde: ForwardSDE, times: Tensor, paths: Tensor) -> NumericalError:
    """The cause, from the last states of the path that goes wrong first."""
    is_finite = paths.isfinite().all(-1)
    lives = is_finite.cumprod(0).sum(0)
    worst = paths[-1].abs().amax(-1).argmax() if is_finite.all() else lives.argmin()
    last = int(lives[worst]) - 1
    path, t = paths[: last + 1, worst].double(), float(times[last])
    moves = path[-4:, path[-1].abs().argmax()].diff()
    has_run_away = path[-1].abs().max() > 1e6 * (path[: last // 2 + 1].abs().amax(-1).median() + 1e-30)
    has_run_away |= path[-1].abs().max() > torch.finfo(paths.dtype).max ** 0.5
    if (moves[1:] * moves[:-1] < 0).any() if has_run_away else is_finite.all():
        return NumericalError(
            f"The process is too stiff: its steps overshoot even when there are {len(times) - 1} of them. "
            "Replace a coordinate that reverts so fast by its equilibrium, or shorten the horizon."
        )
    if has_run_away:
        return NumericalError(
            f"The process explodes: a path grows beyond all numbers at about t = {t:.3g}. Check the sign of "
            "its drift, or shorten the horizon."
        )
    at = times[last : last + 1], paths[last, worst][None]
    part = "diffusion" if sde.process.mu(*at).isfinite().all() else "drift"
    return NumericalError(
        f"The process leaves the finite numbers: its {part} is not finite at t = {t:.3g}, "
        f"x = {abridged(path[-1])}. Steps can land just outside a domain, so clamp the argument of any root "
        "or log, as in x.clamp(min=0).sqrt(), or use CIR or Heston."
    )
