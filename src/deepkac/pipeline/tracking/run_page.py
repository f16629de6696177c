"""What MLflow shows of a run besides its curves: the name, the parameters and the description."""

import re
import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

from omegaconf import OmegaConf

from deepkac.pipeline.config import flattened, plain
from deepkac.pipeline.folder import FAILED, FINISHED, KILLED, Plan, RunFolder
from deepkac.pipeline.passwords import without_passwords
from deepkac.pipeline.terminal import command
from deepkac.pipeline.tracking import views

WIDTH = 72  # characters. MLflow never wraps code, and a longer line pushes the run's status out of sight
_LONGEST_TEXT = 4000  # a tag holds 8,000 characters
_STATES = {KILLED: "[stopped] ", FAILED: "[failed] "}  # MLflow has one icon for both, and none in a legend
_NOT_PARAMETERS = ("tracking", "progress", "choices", "hydra")


def name(folder: RunFolder) -> str:
    record, dim = folder.record, OmegaConf.select(folder.cfg, "pde.dim")
    size = "" if dim is None or "pde.dim=" in record.name else f" pde.dim={dim}"
    return without_passwords(f"{_STATES.get(record.status, '')}{record.name}{size}")[:250]


def parameters(folder: RunFolder) -> dict[str, str]:
    """Dotted keys, as they are typed. A group appears as its choice (solver=fixed_point), not its class.

    A parameter cannot be changed, so one that the solver may yet settle waits for the end.
    """
    cfg = plain(folder.cfg)
    values, choices = dict(flattened(cfg)) | folder.used, cfg.get("choices", {})
    for group, choice in choices.items():
        values.pop(f"{group}._target_", None)
        is_left_open = choice == "default" and f"{group}.name" in values
        values[group] = values[f"{group}.name"] if is_left_open else choice
    if folder.record.status not in (FINISHED, FAILED):
        values.pop("optimizer.learning_rate", None)  # a second attempt halves even one that is given
    return _as_parameters(values)


def sweep_parameters(plan: Plan, jobs: list[RunFolder]) -> dict[str, str]:
    """What was typed and what was swept, over whatever these jobs have in common."""
    first, *others = [parameters(job) for job in jobs] or [{}]
    shared = {key: value for key, value in first.items() if all(job.get(key) == value for job in others)}
    typed = dict(word.split("=", 1) for word in plan.words if re.match(r"\+*\w[\w./@]*=", word))
    swept = {key: ",".join(values) for key, values in plan.swept.items()}
    return shared | _as_parameters({key.lstrip("+"): value for key, value in (typed | swept).items()})


def description(folder: RunFolder, experiment_id: str) -> str:
    """Markdown, in which all of the user's text is code."""
    record = folder.record
    text = without_passwords(record.error[-_LONGEST_TEXT:] if record.error else record.summary)
    lines = [
        part
        for line in text.splitlines()
        for part in textwrap.wrap(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False) or [""]
    ]
    parts = [_code(lines)]
    if record.status == KILLED or (record.status == FAILED and folder.plan()):
        resume = _code(_folded(command("resume", folder.path)))  # a relative path, since a project may move
        parts = ["To continue, in the project's folder:", resume, "So far:", *parts]
    return "\n\n".join([*parts, f"[All runs]({views.page(experiment_id, 'runs')})"])


def key(name: str) -> str:
    """With only the characters that MLflow accepts in the name of a parameter or metric."""
    return re.sub(r"[^\w./ -]", "_", name)[:250]


def _code(lines: list[str]) -> str:
    text = "\n".join(f"    {line}" for line in lines)
    if len(text) <= 1.5 * _LONGEST_TEXT:
        return text
    return text[: int(1.5 * _LONGEST_TEXT)].rpartition("\n")[0] + "\n\nThe rest is in the run's folder."


def _folded(line: str) -> list[str]:
    """A command on short lines, which a shell joins again. A long word is quoted piece by piece."""
    lines = [""]
    for word in shlex.split(line):
        for piece in map(shlex.quote, re.findall(r"[^/']{1,40}/?|.", word, re.DOTALL)):
            if len(lines[-1] + piece) > WIDTH - 2:
                lines[-1:] = [f"{lines[-1]}\\", ""]
            lines[-1] += piece
        lines[-1] += " "
    return [*lines[:-1], lines[-1].rstrip()]


def _as_parameters(values: Mapping[str, Any]) -> dict[str, str]:
    return {
        key(name): without_passwords(str(value))[:6000]
        for name, value in values.items()
        if value is not None and re.split("[./]", name)[0] not in _NOT_PARAMETERS
    }
