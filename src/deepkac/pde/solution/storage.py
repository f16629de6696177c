"""The file of a saved solution: plain values and tensors, which torch reads without running any code."""

import io
import os
from dataclasses import asdict, astuple
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.core.estimate import Estimate
from deepkac.core.outside import name_of
from deepkac.core.precision import full_precision
from deepkac.core.storage import torch_files
from deepkac.core.storage.envelope import Format
from deepkac.core.storage.fingerprint import first_difference, part_name
from deepkac.pde.answer import Answer
from deepkac.pde.appraisal.accuracy import Accuracy
from deepkac.pde.appraisal.appraise import appraise
from deepkac.pde.appraisal.support import Support, Tube
from deepkac.pde.equation import Equation
from deepkac.pde.fingerprint import fits, region_of, values_at
from deepkac.pde.nesting import probing
from deepkac.pde.pilot.precision import equation_for
from deepkac.pde.pilot.preflight import check_functions
from deepkac.pde.pilot.survey import Traits
from deepkac.pde.problem import PDE
from deepkac.pde.solution.outside import given_again, outputs_at, outside_part


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """It has no accuracy or support, which follow from its network, and knows its region by a few starts."""
    steps, rough, _, _, steered = content["traits"]
    starts = [part[0] for part in content["footprint"][:2]]
    return content | {"traits": (steps, rough, steered, 0.0, False, False), "tubes": None, "starts": starts}


FORMAT = Format("deepkac solution", "Restore it from a copy, or solve again.", [_from_version_1])

_ANSWERS = {
    "StructuredFunction": "networks.function",
    "Exponential": "transforms.logarithm",
    "PlainFunction": "networks.plain",
    "DatedFunctions": "networks.plain",
    "SteeredPaths": "networks.controls",
    "SampledValue": "answer",
    "GivenFunction": "given",
    "SmoothGivenFunction": "given",
}
_PLAIN_FIELDS = ("raw_value", "seconds", "diagnostics", "recipe")
_RECORDS = {"value": Estimate, "driverless_value": Estimate, "traits": Traits}


def write(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    """Save the fields of a `Solution`."""
    content, answer = _packed(fields), fields["answer"]
    if (outside := outside_part(answer)) and outside.keyword == "solver":
        try:
            _unpacked(content, "It", answer.equation, {"solver": outside.part})
        except InputError as error:
            raise InputError(
                f"{name_of(outside.part)} keeps part of what it learned where a file cannot hold it. Keep it "
                "in tensors and numbers, or in modules that `prepare` builds."
            ) from error
    torch_files.save(path, FORMAT, content)


def read(
    path: str | os.PathLike[str], pde: PDE | None, device: str | torch.device | None, parts: dict[str, Any]
) -> dict[str, Any]:
    """The fields of a `Solution`, once the file is known to be whole and to belong to this equation."""
    content, source = _content(Path(path)), os.fspath(path)
    return _unpacked(content, source, _equation(content, source, pde, device), parts)


def to_bytes(fields: dict[str, Any]) -> bytes:
    """For another process, which gets bare tensors only while their sender lives."""
    torch.save(_packed(fields), buffer := io.BytesIO())
    return buffer.getvalue()


def from_bytes(data: bytes, device: torch.device, parts: dict[str, Any]) -> dict[str, Any]:
    content, source = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True), "This solution"
    return _unpacked(content, source, _equation(content, source, None, device), parts)


@full_precision()
@probing()
def _packed(fields: dict[str, Any]) -> dict[str, Any]:
    answer, accuracy, probes = fields["answer"], fields["accuracy"], fields["probes"]
    saved = {"kind": type(answer).__name__, "settings": answer.settings, "state": dict(answer.state_dict())}
    if outside := outside_part(answer):
        saved["settings"] = answer.settings | {outside.setting: None}
        saved["outside"] = outside.record() | {"outputs": outputs_at(answer, probes)}
    return {
        **{name: fields[name] for name in _PLAIN_FIELDS},
        **{name: astuple(fields[name]) for name in _RECORDS},
        "answer": saved,
        "accuracy": accuracy and asdict(accuracy),
        "tubes": [[part.clone() for part in tube] for tube in fields["support"].tubes],
        "probes": probes,
        "fingerprint": values_at(answer.equation, probes) | region_of(answer.equation),
    }


@full_precision()
@probing()
def _equation(
    content: dict[str, Any], source: str, pde: PDE | None, device: str | torch.device | None
) -> Equation:
    if pde is None:
        if content["recipe"] is None:
            raise InputError(f"{source} solves an equation of your own. Give it too: load(path, pde).")
        pde = resolve_name("deepkac.pde.catalogue:rebuild")(content["recipe"])
    equation = equation_for(pde, device)
    check_functions(equation)
    if difference := _difference(equation, content):
        raise InputError(
            f"{source} solves another equation: its {part_name(difference)} differs. Give the equation that "
            "was solved, or solve this one."
        )
    return equation


def _answer(content: dict[str, Any], source: str, equation: Equation, parts: dict[str, Any]) -> Answer:
    saved = content["answer"]
    settings, outside = saved["settings"], saved.get("outside")
    if outside:
        settings = settings | {outside["setting"]: given_again(outside, parts, equation, source)}
    with equation.noise(0).as_default():  # building a network must not use up the caller's random numbers
        answer = resolve_name(f"deepkac.pde.{_ANSWERS[saved['kind']]}:{saved['kind']}")(equation, **settings)
    answer.to(equation.device).eval()
    if not outside:
        answer.load_state_dict(saved["state"])
        return answer
    mismatch = InputError(
        f"The {outside['keyword']} that was given is not the one that made {source}. Give {outside['name']}, "
        "with the settings and any network that it had."
    )
    try:
        answer.load_state_dict(saved["state"])
        outputs = outputs_at(answer, content["probes"])
    except Exception as error:
        raise mismatch from error
    if first_difference(outside["outputs"], outputs):
        raise mismatch
    return answer


@full_precision()
@probing()
def _unpacked(
    content: dict[str, Any], source: str, equation: Equation, parts: dict[str, Any]
) -> dict[str, Any]:
    answer = _answer(content, source, equation, parts)
    fields = {
        **{name: content[name] for name in _PLAIN_FIELDS},
        **{name: kind(*content[name]) for name, kind in _RECORDS.items()},
        "answer": answer,
    }
    if content["tubes"] is None:
        return fields | appraise(answer, fields["value"], fields["traits"], "quick", 0)
    return fields | {
        "accuracy": content["accuracy"] and Accuracy(**content["accuracy"]),
        "support": Support(equation, [Tube(*parts) for parts in content["tubes"]]),
        "probes": content["probes"],
    }


def _content(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(
            f"There is no file {path}. Give the path of a saved solution, such as a run's solution.pt."
        )
    return torch_files.load(path, FORMAT)


def _difference(equation: Equation, content: dict[str, Any]) -> str | None:
    if not fits(equation, content["probes"]):
        return "dimension"
    parts = values_at(equation, content["probes"]) | region_of(equation)
    if difference := first_difference(content["fingerprint"], parts):
        return difference
    return "region" if "starts" in content and not _starts_alike(equation, *content["starts"]) else None


def _starts_alike(equation: Equation, mean: Tensor, variance: Tensor) -> bool:
    count = max(64, min(1024, 60_000 // equation.dim))
    mean, variance = mean.to(equation.x0), variance.to(equation.x0)
    starts = equation.process.chart(equation.starts(count, equation.noise(0, "check")))
    old, new = torch.stack([variance.sqrt(), mean]), torch.stack(torch.std_mean(starts, dim=0))
    gaps = (new - old).abs() / (torch.maximum(old[0], new[0]) + 1e-4 * mean.abs() + 1e-30)
    return bool(gaps.amax() < 10 / count**0.5 and gaps.mean() < 5 / count**0.5)
