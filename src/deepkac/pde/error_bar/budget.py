"""How many paths an error bar gets: its effort's, and more for a tolerance."""

from torch import Tensor

from deepkac.core.errors import choose
from deepkac.pde.answer import FunctionAnswer, PathAnswer
from deepkac.pde.effort import EFFORTS, batch_factor
from deepkac.pde.error_bar.interval import ErrorBar, Survey
from deepkac.pde.error_bar.log_survey import LogSurvey
from deepkac.pde.logarithm import Exponential
from deepkac.pde.pilot import Traits

_MOST_FOR_A_TOLERANCE = 6  # times the effort's most; beyond that, a better network is cheaper than more paths


def error_bar(
    answer: FunctionAnswer | PathAnswer,
    traits: Traits,
    t: float,
    x: Tensor,
    *,
    effort: str,
    seed: int,
    tolerance: float | None = None,
) -> ErrorBar:
    """u(t, x), corrected on fresh paths, with an interval."""
    budget, factor = choose("effort", effort, EFFORTS), batch_factor(answer.equation)
    points, most = budget.points * factor, budget.most_points * factor
    start = traits, t, x, int(points), seed
    survey = LogSurvey(answer, *start) if isinstance(answer, Exponential) else Survey(answer, *start)
    bar = survey.error_bar()
    if tolerance is None:
        if points < most and (excess := bar.sampling / (budget.aim * abs(bar.value.mean) or 1e-300)) > 1:
            survey.extend(int(min(points * min(excess, 10) ** 2, most)))
            bar = survey.error_bar()
        return bar
    while bar.value.half_width > tolerance > bar.linearisation:
        excess = (bar.sampling + bar.time_step) / (tolerance - bar.linearisation)
        points *= 1.2 * min(max(1.0, excess), 1e3) ** 2
        if points > _MOST_FOR_A_TOLERANCE * most:
            break
        survey.extend(int(points))
        bar = survey.error_bar()
    return bar
