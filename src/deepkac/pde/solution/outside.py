"""A user's own code in a saved solution. The file names it, and `load` must be given it again."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from deepkac.core.errors import InputError
from deepkac.core.outside import name_of, plain_keywords
from deepkac.core.storage.fingerprint import Parts, point_by_point
from deepkac.core.training.stepped import Runtime
from deepkac.pde.answer import Answer, FunctionAnswer, PathAnswer
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.solvers.base import Learned, Solver
from deepkac.pde.solvers.job import Job


class Outside(NamedTuple):
    """The answer's `setting` that holds the code, and the `keyword` of `load` that takes the `part`."""

    setting: str
    keyword: str
    part: Any
    details: dict[str, Any]

    def record(self) -> dict[str, Any]:
        return {"setting": self.setting, "keyword": self.keyword, "name": name_of(self.part), **self.details}


def outside_part(answer: Answer) -> Outside | None:
    if factory := answer.settings.get("factory"):
        return Outside("factory", "network", factory, {})
    if isinstance(u := answer.settings.get("u"), Learned):
        maker, job = u.solver._maker, u.solver.job
        details = {"arguments": plain_keywords(maker), "effort": job.effort, "seed": job.seed}
        return Outside("u", "solver", maker, details)
    return None if u is None else Outside("u", "u", u, {})


def given_again(record: dict[str, Any], parts: dict[str, Any], equation: Equation, source: str) -> Any:
    """The answer's setting, ready for its saved state, from the `parts` that `load` was given."""
    keyword, solver = record["keyword"], parts.get("solver")
    part = parts.get(keyword)
    if keyword == "network":
        part = getattr(solver, "network", None) if part is None else part
        part = getattr(part, "factory", part)
    if part is None:
        raise InputError(
            f"{source} was made with your own {keyword}, {record['name']}, and a file holds no code. Give it "
            f"again: load(path, pde, {keyword}=…)."
        )
    if keyword != "solver":
        return copy.deepcopy(part).to(equation.x0) if isinstance(part, nn.Module) else part
    if not isinstance(part, Solver) and callable(part):
        part = part(**record["arguments"])
    if not isinstance(part, Solver):
        raise InputError(f"solver must be {record['name']}, as a class or an instance; got {part!r}.")
    solver, seed = copy.deepcopy(part), record["seed"]
    solver._get_ready(Job(equation, run_pilot(equation, seed), record["effort"], seed, Runtime()))
    return Learned(solver)


@torch.no_grad()
def outputs_at(answer: Answer, probes: list[Tensor]) -> Parts:
    """By which the same code is known again."""
    t, x = (part.to(answer.equation.x0) for part in probes[:2])
    if isinstance(answer, FunctionAnswer):
        values, slopes = answer.evaluate(t, x)
    else:
        assert isinstance(answer, PathAnswer)
        dw = x.new_zeros(len(answer.dates) - 1, len(x), answer.equation.noise_dim)
        values, slopes = (part[-1] for part in answer.along(x.expand(len(answer.dates), -1, -1), dw))
    return {"values": point_by_point(values), "slopes": point_by_point(slopes.norm(dim=-1))}
