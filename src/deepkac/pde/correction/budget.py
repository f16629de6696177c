"""Which samplers an error bar tries, and how many paths each gets."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from torch import Tensor

from deepkac.core.errors import NumericalError, choose
from deepkac.core.estimate import reconciled
from deepkac.pde.answer import FunctionAnswer, PathAnswer, SmoothAnswer, Transformed
from deepkac.pde.correction.bar import ErrorBar
from deepkac.pde.correction.driverless import Driverless
from deepkac.pde.correction.interval import Correction
from deepkac.pde.correction.samplers.base import Sampler
from deepkac.pde.correction.samplers.by_increments import ByIncrements
from deepkac.pde.correction.samplers.by_residuals import ByResiduals
from deepkac.pde.correction.samplers.cole_hopf import ByColeHopf, Flat
from deepkac.pde.effort import EFFORTS, ErrorBarBudget, batch_factor
from deepkac.pde.pilot.survey import Pilot, pilot_from

_MOST_FOR_A_TOLERANCE = 6  # times the effort's most; beyond that, a better network is cheaper than more paths
_WIDE = 3e-3  # a relative half-width at which the other sampler is worth a try
_STIFF = 16  # −T·∂f/∂y

type Summary = Callable[[Correction], ErrorBar]


def error_bar(
    answer: FunctionAnswer | PathAnswer,
    pilot: Pilot,
    t: float,
    x: Tensor,
    *,
    effort: str,
    seed: int,
    tolerance: float | None = None,
) -> ErrorBar:
    """u(t, x), corrected on fresh paths, with an interval. `pilot` is that of the equation as solved."""
    budget, factor = choose("effort", effort, EFFORTS), batch_factor(answer.equation)
    budget = budget._replace(points=int(budget.points * factor), most_points=int(budget.most_points * factor))

    def best(
        answer: FunctionAnswer | PathAnswer, pilot: Pilot, driverless: Driverless, summary: Summary
    ) -> ErrorBar:
        return _narrowest(_samplers(answer, pilot, t, x), driverless, budget, tolerance, seed, summary)

    if not isinstance(answer, Transformed):
        return best(answer, pilot, Driverless(answer.equation, pilot, t, x, seed), Correction.error_bar)
    plain = pilot_from(answer.equation, pilot.process_steps, t, x, seed)
    without_f, solved = Driverless(answer.equation, plain, t, x, seed), answer.solved
    bar = best(solved, pilot, Driverless(solved.equation, pilot, t, x, seed), _mapped_back(answer, without_f))
    if pilot.findings.stiffness < max(_STIFF, 2 * plain.findings.stiffness):
        return bar
    # The transform has made f stiff, as a source is beside a small u. Its linearisation then hides what
    # paths gain there, which the equation's own form shows.
    own = best(answer, plain, without_f, Correction.error_bar)
    return replace(
        min(bar, own, key=lambda each: each.value.half_width), value=reconciled([bar.value, own.value])
    )


def _narrowest(
    samplers: Iterator[Sampler],
    driverless: Driverless,
    budget: ErrorBarBudget,
    tolerance: float | None,
    seed: int,
    summary: Summary,
) -> ErrorBar:
    bars, refusal = dict[Correction, ErrorBar](), None
    for sampler in samplers:
        try:
            correction = Correction(sampler, driverless, budget.points, seed)
            bars[correction] = bar = summary(correction)
        except NumericalError as error:
            refusal = error
            continue
        if not _may_be_beaten(correction, bar):
            break
    if refusal and not bars:
        raise refusal
    best = min(bars, key=lambda correction: bars[correction].value.half_width)
    bars[best] = _narrowed(best, bars[best], budget, tolerance, summary)
    return replace(bars[best], value=reconciled([bar.value for bar in bars.values()]))


def _may_be_beaten(correction: Correction, bar: ErrorBar) -> bool:
    """Another sampler gains only where rare paths or a remainder that it lacks make the interval wide."""
    has_rare_paths = correction.weighting.proposal is not None or correction.tally.unmet > 0
    is_exact_elsewhere = correction.pilot.exact_curvature and bar.linearisation > bar.sampling
    is_wide = bar.value.half_width > _WIDE * abs(bar.value.mean)
    return is_wide and bool(
        has_rare_paths or is_exact_elsewhere or correction.sampler.is_linear or correction.pilot.irregular
    )


def _mapped_back(answer: Transformed, driverless: Driverless) -> Summary:
    def summary(correction: Correction) -> ErrorBar:
        bar = correction.error_bar()
        return replace(bar.mapped(*answer.mapped(bar.value)), driverless=driverless.estimate)

    return summary


def _samplers(answer: FunctionAnswer | PathAnswer, pilot: Pilot, t: float, x: Tensor) -> Iterator[Sampler]:
    if isinstance(answer, SmoothAnswer) and (answer.rough or not pilot.rough) and not pilot.abrupt:
        yield ByResiduals(answer, pilot, t, x)
    if pilot.exact_curvature:
        yield ByColeHopf(answer, pilot, t, x)
        yield ByColeHopf(Flat(answer.equation), pilot, t, x)
    yield ByIncrements(answer, pilot, t, x)


def _narrowed(
    correction: Correction,
    bar: ErrorBar,
    budget: ErrorBarBudget,
    tolerance: float | None,
    summary: Summary,
) -> ErrorBar:
    points = float(budget.points)
    if tolerance is None:
        excess = bar.sampling / (budget.aim * abs(bar.value.mean) or 1e-300)
        if points < budget.most_points and excess > 1 and bar.sampling > bar.linearisation / 4:
            correction.extend(int(min(points * min(excess, 10) ** 2, budget.most_points)))
            bar = summary(correction)
        return bar
    while bar.value.half_width > tolerance > bar.linearisation:
        excess = (bar.sampling + bar.time_step) / (tolerance - bar.linearisation)
        points *= 1.2 * min(max(1.0, excess), 1e3) ** 2
        if points > _MOST_FOR_A_TOLERANCE * budget.most_points:
            break
        correction.extend(int(points))
        bar = summary(correction)
    return bar
