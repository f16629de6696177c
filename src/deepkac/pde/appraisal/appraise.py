"""All that a solution finds out about its function once training is over."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from deepkac.core.estimate import Estimate
from deepkac.pde.answer import Answer
from deepkac.pde.appraisal.accuracy import accuracy_of
from deepkac.pde.appraisal.clouds import training_clouds
from deepkac.pde.appraisal.footprint import Footprint
from deepkac.pde.appraisal.nesting import inherited_error
from deepkac.pde.fingerprint import draw_probes
from deepkac.pde.pilot import Traits


def appraise(
    answer: Answer,
    value: Estimate,
    traits: Traits,
    effort: str,
    seed: int,
    found: Sequence[tuple[Tensor, Tensor]] = (),
) -> dict[str, Any]:
    """These fields of a `Solution`. `found` holds points t (B,), x (B, d) that a search singled out."""
    equation, clouds = answer.equation, training_clouds(answer, traits, seed)
    inherited = max(inherited_error(equation, cloud.t, cloud.x[:, :64]) for cloud in clouds)
    visited = [(cloud.t[:, None].expand(cloud.x.shape[:2]), cloud.x) for cloud in clouds[1:]]
    visited += [(t[None], x[None]) for t, x in found if len(t)]
    # Rare paths can hold an error that only the value's importance sampling sees.
    error_at_start = abs(value.mean - answer.raw_value()) - value.half_width
    return {
        "value": value.widened(inherited),
        "accuracy": accuracy_of(answer, traits, effort, seed, least_u_error=error_at_start / 2),
        "footprint": Footprint.of(equation, clouds),
        "probes": draw_probes(equation, traits.process_steps, answer.raw_value(), visited),
    }
