"""Fisher scoring, with bounds and damping: first on the Euler likelihood, then on the corrected score."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from deepkac.core.errors import NumericalError
from deepkac.particles.inference.diagnosis import explain_failure, scale_entries
from deepkac.particles.inference.likelihood import Details, Likelihood, Totals
from deepkac.particles.inference.transition import Rule

MOST_STEPS = 300
_OPENING, _SAMPLE, _EULER, _CORRECTED, _DONE = range(5)
_PATIENCE = 15  # steps in a stage before a parameter that drifts along a flat ridge is held


def determined_basis(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """B with BᵀHB = I on the directions that the data determine, and which entries the others involve."""
    size = np.sqrt(information.diagonal())
    scale = np.divide(1, size, out=np.zeros_like(size), where=size > 0)
    eigenvalues, vectors = np.linalg.eigh(information * np.outer(scale, scale))
    kept = eigenvalues > 1e-11
    basis = scale[:, None] * vectors[:, kept] / np.sqrt(eigenvalues[kept])
    return basis, np.square(vectors[:, ~kept]).sum(1) > 1e-6


@dataclass
class Progress:
    """All that carries over from one step to the next."""

    values: np.ndarray
    probes: np.ndarray
    held: np.ndarray
    secant: np.ndarray  # what recent steps say that the slope lacks
    euler_values: np.ndarray
    last_values: np.ndarray  # where the latest sums were taken
    log_likelihood: float = -math.inf
    damping: float = 0.0
    stage: int = _OPENING
    stage_steps: int = 0
    steps: int = 0
    distance: float = math.inf  # of the last step, in squared standard errors

    def to_plain(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in dataclasses.asdict(self).items()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Progress:
        fields: dict[str, Any] = {k: np.array(v) if isinstance(v, list) else v for k, v in plain.items()}
        return cls(**fields)


class Scoring:
    """Solves the estimating equations of `rule`, one `advance` at a time."""

    def __init__(self, likelihood: Likelihood, rule: Rule, start: np.ndarray | None = None) -> None:
        self.likelihood, self.plain_rule = likelihood, rule
        self.low, self.high = likelihood.space.low[likelihood.free], likelihood.space.high[likelihood.free]
        self.scales = scale_entries(likelihood)
        start, size = likelihood.start if start is None else start, len(likelihood.start)
        self.first_probes = probes = self._probes(start, np.where(start == 0, 1.0, 0.0))
        self.progress = Progress(
            start, probes, np.zeros(size, dtype=bool), np.zeros((size, size)), start, start
        )
        self._sums: Totals | None = None
        self._last: Totals | None = None
        self._stiffened: Rule | None = None

    @property
    def finished(self) -> bool:
        return self.progress.stage == _DONE

    @property
    def rule(self) -> Rule:
        """The rule of the estimate. It is settled at the maximum of the Euler likelihood."""
        if self.plain_rule.late and self._stiffened is None:
            likelihood = self.likelihood
            p = likelihood.parameters(self.progress.euler_values)
            self._stiffened = likelihood.transition.stiffened(
                self.plain_rule, likelihood.sample, p, likelihood.count
            )
        return self._stiffened or self.plain_rule

    def restore(self, progress: Progress) -> None:
        self.progress, self._sums, self._stiffened = progress, None, None

    def finish(self) -> None:
        while not self.finished:
            self.advance()

    def advance(self) -> None:
        state = self.progress
        if state.steps == MOST_STEPS:
            self._fail(f"in {MOST_STEPS} steps")
        state.steps, state.stage_steps = state.steps + 1, state.stage_steps + 1
        sums = self._sums = self._sums or self._evaluate(state.values, state.probes)
        if sums is None:
            explain_failure(self.likelihood, state.values)
            self._fail("because the likelihood or its derivative is not finite")
        step, hemmed = self._step(sums, 0.0)
        state.distance = float(step @ sums.information @ step)
        if state.distance < self._tolerance() and not hemmed:
            state.last_values, state.values = state.values, self._moved(step)
            self._last = sums if sums.details else None
            self._next_stage(sums.log_likelihood + float(step @ sums.score) / 2)
        elif state.stage_steps > _PATIENCE and self._hold_flattest(sums):
            return
        elif not self._search(sums, step) or (state.stage < _EULER and state.stage_steps == 8):
            if state.stage < _EULER or state.distance < 1e-3:
                state.last_values = state.values
                self._next_stage(sums.log_likelihood)
            elif not self._hold_flattest(sums):
                self._fail("because no step improves the fit")

    def _tolerance(self) -> float:
        """The last step is taken untested, and the more increments there are, the surer it is."""
        count, stage = self.likelihood.count, self.progress.stage
        if stage < _EULER:
            return 0.02 * min(count, 5e5) if stage == _OPENING else 50.0
        slack = 1 if self._is_last_stage else 1e3
        return min(0.3, slack * 1e-14 * max(count, 1e3) ** 2)

    @property
    def _is_last_stage(self) -> bool:
        return self.progress.stage == (_CORRECTED if self.plain_rule.late else _EULER)

    def details(self) -> Details:
        """From the point where the last, negligible step began."""
        state = self.progress
        sums = self._last or self.likelihood.detailed_sums(state.last_values, state.probes, self.rule)
        assert sums.details is not None
        return sums.details

    def _evaluate(self, values: np.ndarray, probes: np.ndarray) -> Totals | None:
        stage = self.progress.stage
        rule = self.rule if self._is_last_stage else Rule()
        part = {_OPENING: "opening", _SAMPLE: "sample"}.get(stage, "all")
        with np.errstate(all="ignore"):
            if self._is_last_stage and self.likelihood.is_large:  # this may well be the last pass
                sums = self.likelihood.detailed_sums(values, probes, rule)
            else:
                sums = self.likelihood.sums(values, probes, rule, part=part)
            return sums if sums.finite else None

    def _search(self, sums: Totals, step: np.ndarray) -> bool:
        """Move to a better point, damping the step until there is one."""
        state = self.progress
        size = np.sqrt(sums.information.diagonal())
        errors = np.divide(1, size, out=np.ones_like(size), where=size > 0)
        for attempt in range(3 if state.stage == _OPENING else 20):
            if state.damping or attempt:
                step = self._step(sums, state.damping)[0]
            values = self._moved(step)
            probes = self._probes(values, errors)
            trial = self._evaluate(values, probes)
            if trial is not None and self._gain(sums, trial, values - state.values) > 0:
                self._learn(sums, trial, values - state.values)
                state.values, state.probes, self._sums = values, probes, trial
                state.damping = state.damping / 8 if state.damping > 1e-12 else 0.0
                if state.stage == _EULER:
                    state.log_likelihood = trial.log_likelihood
                return True
            if state.secant.any():
                state.secant = state.secant * (0.75 if attempt == 0 else 0.0)
                continue
            curvature = (step @ sums.information @ step) / max(np.square(step * size).sum(), 1e-300)
            state.damping = max(4 * state.damping, float(curvature))  # at least halves the failed step
        return False

    def _gain(self, before: Totals, after: Totals, move: np.ndarray) -> float:
        """The corrected score has no objective, but its integral along a short move stands in for one."""
        if self.progress.stage == _CORRECTED or self.progress.distance < 1e-3:
            return float(move @ (before.score + after.score)) / 2
        return after.log_likelihood - before.log_likelihood

    def _learn(self, before: Totals, after: Totals, move: np.ndarray) -> None:
        """Broyden's update: scoring alone is slow where the model fits badly or is far from linear."""
        state, direction = self.progress, after.information @ move
        length = move @ direction
        if state.stage >= _EULER and 1e-12 < length < 1 + 0.1 * self.likelihood.count:
            predicted, seen = (after.slope + state.secant) @ move, before.score - after.score
            # As Powell does, let the curvature along the move fall by a factor of five at most.
            trust = 0.8 * (move @ predicted) / max(move @ (predicted - seen), 0.8 * abs(move @ predicted))
            state.secant = state.secant + max(trust, 0) * np.outer(seen - predicted, direction) / length
        else:
            state.secant = np.zeros_like(state.secant)

    def _step(self, sums: Totals, damping: float) -> tuple[np.ndarray, bool]:
        """Newton's step within the bounds, and whether a limit other than a bound cut it short."""
        state = self.progress
        below, above = state.values - self.low, self.high - state.values
        least = np.where(self.scales, -math.inf, -np.minimum(0.9 * below, 4 * above))
        most = np.where(self.scales, math.inf, np.minimum(0.9 * above, 4 * below))
        for secant in (state.secant, 0.0):
            slope = sums.slope + secant + damping * np.diag(sums.information.diagonal())
            step, pinned = np.zeros_like(state.values), state.held.copy()
            while True:
                loose = np.flatnonzero(~pinned)
                step[loose] = 0.0
                basis = determined_basis(sums.information[np.ix_(loose, loose)])[0]
                reduced = basis.T @ slope[np.ix_(loose, loose)] @ basis
                pull = basis.T @ (sums.score - slope @ step)[loose]
                step[loose] = basis @ np.linalg.lstsq(reduced, pull)[0]
                excess = np.where(pinned, 0, np.maximum(step / least, step / most))
                if excess.max() <= 1:
                    break
                worst = excess.argmax()
                step[worst], pinned[worst] = np.clip(step[worst], least[worst], most[worst]), True
            if step @ sums.score > 0:
                break
        return step, bool(((step == 4 * below) | (step == -4 * above)).any())

    def _moved(self, step: np.ndarray) -> np.ndarray:
        values = self.progress.values
        ratio = np.divide(step, values, out=np.zeros_like(step), where=self.scales)
        # The root is exact for a scale alone; the exponential keeps pace with exponents that move far too.
        factor = np.where(np.abs(ratio) < 0.05, np.sqrt(np.abs(1 + 2 * ratio)), np.exp(ratio.clip(-20, 20)))
        return np.where(self.scales, values * factor, values + step)

    def _probes(self, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Steps for forward differences: small beside a value, visible beside its error, and inward."""
        room = np.minimum(values - self.low, self.high - values)
        typical = np.maximum(room, 1e-2 * np.abs(self.likelihood.start))  # stays above zero at a bound
        size = 1e-6 * np.maximum(np.abs(values), np.minimum(errors, typical))
        return np.where(self.high - values < 2 * size, -size, size)

    def _hold_flattest(self, sums: Totals) -> bool:
        """Stop moving a bounded parameter that the data leave free, if the fit is as good as any nearby."""
        state = self.progress
        errors = np.linalg.norm(determined_basis(sums.information)[0], axis=1)
        looseness = np.where(
            state.held, 0, errors / np.minimum(state.values - self.low, self.high - state.values)
        )
        if looseness.max() < 1 or state.distance > 10:
            return False
        state.held[looseness.argmax()] = True
        state.secant, state.damping, state.stage_steps = np.zeros_like(state.secant), 0.0, 0
        return True

    def _next_stage(self, log_likelihood: float) -> None:
        state = self.progress
        if state.stage == _EULER:
            state.log_likelihood, state.euler_values = log_likelihood, state.values
        skip = {_SAMPLE: not self.likelihood.is_large, _CORRECTED: not self.plain_rule.late}
        state.stage += 1 + skip.get(state.stage + 1, False)
        state.stage_steps, state.damping, self._sums = 0, 0.0, None
        state.secant = state.secant * (not self.likelihood.is_large)

    def _fail(self, why: str) -> NoReturn:
        where = ", ".join(
            f"{k} = {v:.6g}" for k, v in zip(self.likelihood.labels, self.progress.values, strict=True)
        )
        corrected = self.progress.stage == _CORRECTED
        raise NumericalError(
            f"The fit did not converge {why}; it stopped at {where}. Start from other parameter values, "
            "give bounds with dk.Positive or dk.Bounded, or fix a parameter that the data cannot determine."
            + (' The Euler likelihood does have a maximum: see estimator="euler".' if corrected else "")
        )
