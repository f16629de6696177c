"""The file of a saved solution: plain values and tensors, which torch reads without running any code."""

import io
import os
from dataclasses import astuple
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from deepkac.core import envelope
from deepkac.core.errors import InputError
from deepkac.core.estimate import Estimate
from deepkac.core.fingerprint import Parts, first_difference
from deepkac.core.precision import full_precision
from deepkac.pde.equation import Equation
from deepkac.pde.fingerprint import draw_probes, fits, values_at
from deepkac.pde.footprint import Footprint
from deepkac.pde.pilot import Traits
from deepkac.pde.preflight import check_functions
from deepkac.pde.problem import PDE

FORMAT, VERSION = "deepkac solution", 1

_ANSWERS = {
    "StructuredFunction": "networks.function",
    "Exponential": "logarithm",
    "PlainFunction": "networks.plain",
    "DatedFunctions": "networks.plain",
    "SteeredPaths": "networks.controls",
    "SampledValue": "solvers.multilevel_picard",
}
_PLAIN_FIELDS = ("raw_value", "seconds", "diagnostics", "recipe")
_RECORDS = {"value": Estimate, "driverless_value": Estimate, "traits": Traits}


def write(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    """Save the fields of a `Solution`."""
    envelope.save(path, FORMAT, VERSION, _packed(fields))


def read(path: str | os.PathLike[str], pde: PDE | None, device: str | torch.device | None) -> dict[str, Any]:
    """The fields of a `Solution`, once the file is known to be whole and to belong to this equation."""
    return _unpacked(_content(Path(path)), os.fspath(path), pde, device)


def to_bytes(fields: dict[str, Any]) -> bytes:
    """For another process, which gets bare tensors only while their sender lives."""
    torch.save(_packed(fields), buffer := io.BytesIO())
    return buffer.getvalue()


def from_bytes(data: bytes, device: torch.device) -> dict[str, Any]:
    content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    return _unpacked(content, "This solution", None, device)


@full_precision()
def _packed(fields: dict[str, Any]) -> dict[str, Any]:
    answer, footprint = fields["answer"], fields["footprint"]
    probes = draw_probes(answer.equation, fields["traits"].process_steps, fields["raw_value"])
    return {
        **{name: fields[name] for name in _PLAIN_FIELDS},
        **{name: astuple(fields[name]) for name in _RECORDS},
        "answer": {
            "kind": type(answer).__name__,
            "settings": answer.settings,
            "state": dict(answer.state_dict()),
        },
        "footprint": [footprint.mean, footprint.variance, footprint.shell],
        "probes": probes,
        "fingerprint": values_at(answer.equation, probes),
    }


@full_precision()
def _unpacked(
    content: dict[str, Any], source: str, pde: PDE | None, device: str | torch.device | None
) -> dict[str, Any]:
    if pde is None:
        if content["recipe"] is None:
            raise InputError(f"{source} solves an equation of your own. Give it too: load(path, pde).")
        pde = resolve_name("deepkac.pde.catalogue:rebuild")(content["recipe"])
    equation, saved = Equation(pde, device), content["answer"]
    check_functions(equation)
    if difference := _difference(equation, content["probes"], content["fingerprint"]):
        raise InputError(
            f"{source} solves another equation: its {difference} differs. Give the equation that was solved, "
            "or solve this one."
        )
    with equation.noise(0).as_default():  # building a network must not use up the caller's random numbers
        answer = resolve_name(f"deepkac.pde.{_ANSWERS[saved['kind']]}:{saved['kind']}")(
            equation, **saved["settings"]
        )
    answer.load_state_dict(saved["state"])
    return {
        **{name: content[name] for name in _PLAIN_FIELDS},
        **{name: kind(*content[name]) for name, kind in _RECORDS.items()},
        "answer": answer.to(equation.device).eval(),
        "footprint": Footprint(equation, *content["footprint"]),
    }


def _content(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(
            f"There is no file {path}. Give the path of a saved solution, such as a run's solution.pt."
        )
    damaged = InputError(
        f"{path} is damaged, or is not a deepkac solution. Restore it from a copy, or solve again."
    )
    return envelope.opened(path, envelope.load(path, damaged), FORMAT, VERSION, damaged)


def _difference(equation: Equation, probes: list[Tensor], saved: Parts) -> str | None:
    return first_difference(saved, values_at(equation, probes)) if fits(equation, probes) else "dimension"
