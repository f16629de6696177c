"""All that a solution finds out about its function once training is over."""

from typing import Any

from deepkac.core.estimate import Estimate
from deepkac.pde.answer import Answer
from deepkac.pde.appraisal.accuracy import accuracy_of
from deepkac.pde.appraisal.clouds import Cloud, training_clouds
from deepkac.pde.appraisal.support import Support
from deepkac.pde.fingerprint import draw_probes
from deepkac.pde.nesting import inherited_error
from deepkac.pde.pilot.survey import Pilot, Traits


def appraise(answer: Answer, value: Estimate, traits: Traits, effort: str, seed: int) -> dict[str, Any]:
    """These fields of a `Solution`. A whole `Pilot` also brings the far places that its search found."""
    equation = answer.equation
    clouds = training_clouds(answer, traits, seed)
    if isinstance(traits, Pilot) and traits.findings.goal:  # its paths are led there, as training's are
        clouds.append(Cloud.around(equation, traits.t[:, 0], traits.x))
    inherited = max(inherited_error(equation, cloud.t, cloud.x[:, :64]) for cloud in clouds)
    visited = [(cloud.t[:, None].expand(cloud.x.shape[:2]), cloud.x) for cloud in clouds[1:]]
    visited += [traits.findings.places] if isinstance(traits, Pilot) else []
    # Rare paths can hold an error that only the value's importance sampling sees.
    error_at_start = abs(value.mean - answer.raw_value()) - 2 * value.stderr
    return {
        "value": value.widened(inherited),
        "accuracy": accuracy_of(answer, traits, effort, seed, least_u_error=error_at_start / 2),
        "support": Support.of(equation, clouds),
        "probes": draw_probes(equation, traits.process_steps, answer.raw_value(), visited),
    }
