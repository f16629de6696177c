"""Estimating a model's parameters from observed paths."""

import dataclasses
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepkac.core.checks import require_instance
from deepkac.core.devices import usable_device
from deepkac.core.errors import InputError, NumericalError
from deepkac.core.precision import full_precision
from deepkac.data.paths import Paths
from deepkac.particles.inference.diagnosis import variance_floor
from deepkac.particles.inference.estimator import Estimator
from deepkac.particles.inference.history import began_earlier
from deepkac.particles.inference.jumps import refuse_jumps
from deepkac.particles.inference.panel import Panel, count_by_time
from deepkac.particles.inference.restarts import better_start, scanned_start, stuck_entries
from deepkac.particles.inference.result import Fit
from deepkac.particles.inference.scoring import Scoring
from deepkac.particles.inference.uncertainty import summarised
from deepkac.particles.model.parameters import Parameters
from deepkac.particles.model.sde import MeanFieldSDE
from deepkac.particles.options import check_choices
lazy from deepkac.core.training.stepped import Runtime, train
lazy from deepkac.particles.inference.training import LikelihoodEstimator

_OLDER = "The first increments disagree with the rest, so the process is taken to have begun before the data."


@torch.inference_mode(False)
@torch.no_grad()
@full_precision()
def fit(
    model: MeanFieldSDE,
    paths: Paths,
    *,
    fixed: Iterable[str] | Mapping[str, Any] = (),
    estimator: str | Estimator = "corrected",
    errors: str = "time",
    history: str = "auto",
    device: str | torch.device | None = None,
    runtime: Runtime | None = None,
) -> Fit:
    """Estimate a model's parameters from observed paths, starting from the model's own values.

    Args:
        model: The model.
        paths: The data, from `read_paths` or `simulate`.
        fixed: The parameters not to estimate: names, or names with values.
        estimator: An `Estimator`, or a name. "corrected" solves the Euler likelihood's score without its
            first-order bias in the step. "euler" keeps that bias. "single_path" is Euler on one unit, with
            the law of all.
        errors: "time" allows for noise that is common to all units, and "independent" does not.
        history: What memories know of the time before a unit's first observation. With "auto" the process
            began at time 0, unless the first increments disagree. With "entry" each unit began when first
            seen. With "unknown" neither holds. Increments that depend on an unknown past are skipped.
        device: By default the runtime's, and then that of the paths.
        runtime: With one, Lightning runs the steps, and each rank sums a share of the data.

    Raises:
        InputError: The model or the data cannot be used as given.
        NumericalError: The search did not converge.
    """
    require_instance("model", model, MeanFieldSDE)
    if not isinstance(paths, Paths):
        raise InputError(
            f"fit takes Paths; got {type(paths).__name__}. Make them from a file, a DataFrame or an array "
            "with dk.read_paths(data, time=... or dt=...)."
        )
    device = usable_device(device, None if runtime is None else runtime.device, paths.values.device)
    runtime = None if runtime is None else dataclasses.replace(runtime, device=device)
    now = time.perf_counter if runtime is None else runtime.clock.now
    began = now()
    model, free, estimator = check_options(
        model, fixed=fixed, estimator=estimator, errors=errors, history=history
    )
    panel = Panel(model, paths, device)
    candidates = estimator._candidates(panel)
    p = Parameters(model.space, model.space.values, torch.float64, panel.x.device)
    model.check_leading_axes(panel.state((max(len(panel.x) - 3, 0), len(panel.x) - 1), p), p)
    usable = _both(candidates, panel.known_past(p, history))
    skipped = {"an end is missing": panel.interrupted() if estimator.name != "single_path" else 0}

    def estimate(usable: Tensor) -> Fit:
        lost = 0 if usable is candidates else int(candidates.count_nonzero() - usable.count_nonzero())
        counts = skipped | {"a memory needs a past that was not observed (see `history`)": lost}
        return fit_increments(panel, free, usable, counts, estimator, errors, runtime)

    result, notes = estimate(usable), []
    p = result.scoring.likelihood.parameters(result.scoring.progress.values)
    if model.memory and history == "auto" and paths.scheme is None:
        later = _both(candidates, panel.known_past(p, "unknown"))
        if result.increments / 4 < count_by_time(later).sum() < result.increments and began_earlier(result):
            history, usable, result = "unknown", later, estimate(later)
            notes.append(_OLDER)
            p = result.scoring.likelihood.parameters(result.scoring.progress.values)
    # How long a memory lasts may be a parameter, so the increments to skip may change with its estimate.
    revised = _both(candidates, panel.known_past(p, history))
    has_changed = bool(model.memory) and not result.unidentified and not torch.equal(revised, usable)
    if has_changed and count_by_time(revised).sum() > result.increments / 4:
        result = estimate(revised)
    return dataclasses.replace(result, notes=[*result.notes, *notes], seconds=now() - began)


def check_options(
    model: MeanFieldSDE,
    *,
    estimator: str | Estimator,
    fixed: Iterable[str] | Mapping[str, Any] = (),
    **choices: str,
) -> tuple[MeanFieldSDE, np.ndarray, Estimator]:
    """The model with its fixed values, which of its entries are free, and the estimator."""
    check_choices(**choices)
    model = model.with_parameters(fixed) if isinstance(fixed, Mapping) else model
    free = ~model.space.select([fixed] if isinstance(fixed, str) else fixed)
    if not free.any():
        raise InputError("There is nothing to estimate: declare `parameters`, and leave at least one free.")
    if isinstance(estimator, type):
        raise InputError(f"estimator is a class. Call it to make one: {estimator.__name__}().")
    estimator = estimator if isinstance(estimator, Estimator) else Estimator(estimator)
    estimator.check()
    return model, free, estimator


def fit_increments(
    panel: Panel,
    free: np.ndarray,
    usable: Tensor,
    skipped: Mapping[str, int],
    estimator: Estimator,
    errors: str,
    runtime: Runtime | None = None,
) -> Fit:
    skipped = {why: count for why, count in skipped.items() if count}
    count, needed = int(count_by_time(usable).sum()), int(free.sum()) + 2
    if count < needed:
        reasons = "".join(f" {number:,} were skipped because {why}." for why, number in skipped.items())
        raise InputError(
            f"There are only {count} usable increments, and {needed - 2} free parameters need at least "
            f"{needed}.{reasons} An increment needs a unit at two consecutive times of the data. Bring more "
            "data, put all units on the same times, or fix parameters."
        )
    likelihood = estimator._likelihood(panel, free, usable, shared=runtime is not None)
    rule, transition = estimator._rule(panel.paths), likelihood.transition
    may_floor = estimator._is_corrected and (rule.late > 0 or panel.model.domain is not None)

    def solve(start: np.ndarray) -> tuple[Scoring, Fit | NumericalError]:
        scoring = Scoring(likelihood, rule if transition.floor is None else rule.with_late_end(), start)
        try:
            if runtime is None:  # Lightning takes longer to import than most fits take to run
                scoring.finish()
            else:
                train(LikelihoodEstimator(scoring), runtime)
                scoring.finish()  # an estimate that a callback cut short would have a false interval
        except NumericalError as error:
            return scoring, error
        return scoring, summarised(scoring, estimator, errors, skipped)

    def sets_floor(values: np.ndarray) -> bool:
        if not (may_floor and transition.floor is None):
            return False
        transition.floor = variance_floor(likelihood, values)
        return transition.floor is not None

    sets_floor(likelihood.start)
    scoring, result = solve(likelihood.start)
    if sets_floor(scoring.progress.values):
        scoring, result = solve(likelihood.start)
    suspects = stuck_entries(result) if isinstance(result, Fit) else ~scoring.scales
    if suspects.any() and (start := better_start(scoring, suspects)) is not None:
        scoring, result = solve(start)
    if isinstance(result, Fit) and (start := scanned_start(result)) is not None:
        other, rival = solve(start)
        if isinstance(rival, Fit) and rival.log_likelihood > result.log_likelihood:
            scoring, result = other, rival
    unseen = result.sandwich.unidentified if isinstance(result, Fit) else ~scoring.scales
    refuse_jumps(likelihood, scoring.progress.values, scoring.progress.probes, unseen)
    if not isinstance(result, Fit):
        raise result
    likelihood.shared = False  # a result may be used by one rank alone
    return result


def _both(candidates: Tensor, known: Tensor) -> Tensor:
    return candidates if known.all() else candidates & known
