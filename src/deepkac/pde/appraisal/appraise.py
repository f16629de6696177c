"""All that a solution finds out about its function once training is over."""

from collections.abc import Sequence
from typing import Any

from deepkac.pde.answer import Answer
from deepkac.pde.appraisal.accuracy import accuracy_of
from deepkac.pde.appraisal.clouds import Cloud, training_clouds
from deepkac.pde.appraisal.footprint import Footprint
from deepkac.pde.appraisal.nesting import require_inner_footprints
from deepkac.pde.fingerprint import draw_probes
from deepkac.pde.pilot import Traits


def appraise(
    answer: Answer, traits: Traits, effort: str, seed: int, also_trained: Sequence[Cloud] = ()
) -> dict[str, Any]:
    """These fields of a `Solution`. `also_trained` holds any paths of training but the plain and steered."""
    equation = answer.equation
    clouds = [*training_clouds(answer, traits, seed), *also_trained]
    for cloud in clouds:
        require_inner_footprints(equation, cloud.t[::4], cloud.x[::4, :256])
    visited = [(cloud.t[:, None].expand(cloud.x.shape[:2]), cloud.x) for cloud in clouds[1:]]
    return {
        "accuracy": accuracy_of(answer, traits, effort, seed),
        "footprint": Footprint.of(equation, clouds),
        "probes": draw_probes(equation, traits.process_steps, answer.raw_value(), visited),
    }
