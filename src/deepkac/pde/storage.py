"""The file of a saved solution: plain values and tensors, which torch reads without running any code."""

import hashlib
import os
from dataclasses import astuple
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.core.estimate import Estimate
from deepkac.core.files import atomic_path
from deepkac.pde.equation import Equation
from deepkac.pde.footprint import Footprint
from deepkac.pde.paths import advance
from deepkac.pde.pilot import Traits, check_functions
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
    answer, footprint = fields["answer"], fields["footprint"]
    probes = _probes(answer.equation, fields["traits"].process_steps, fields["raw_value"])
    content = {
        **{name: fields[name] for name in _PLAIN_FIELDS},
        **{name: astuple(fields[name]) for name in _RECORDS},
        "answer": {
            "kind": type(answer).__name__,
            "settings": answer.settings,
            "state": dict(answer.state_dict()),
        },
        "footprint": [footprint.mean, footprint.variance, footprint.shell],
        "probes": probes,
        "fingerprint": _fingerprint(answer.equation, probes),
    }
    with atomic_path(path) as scratch:
        torch.save(
            {"format": FORMAT, "version": VERSION, "checksum": _checksum(content), "content": content},
            scratch,
        )


def read(path: str | os.PathLike[str], pde: PDE | None, device: str | torch.device | None) -> dict[str, Any]:
    """The fields of a `Solution`, once the file is known to be whole and to belong to this equation."""
    content = _content(Path(path))
    if pde is None:
        if content["recipe"] is None:
            raise InputError(f"{path} solves an equation of your own. Give it too: load(path, pde).")
        pde = resolve_name("deepkac.pde.catalogue:rebuild")(content["recipe"])
    equation, saved = Equation(pde, device), content["answer"]
    check_functions(equation)
    if difference := _difference(equation, content["probes"], content["fingerprint"]):
        raise InputError(
            f"{path} solves another equation: its {difference} differs. Give the equation that was solved, "
            "or solve this one."
        )
    with equation.noise(0).as_global():  # building a network must not use up the caller's random numbers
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
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise damaged from error
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise damaged
    if stored.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {stored.get('version')}, from a newer deepkac. Upgrade deepkac."
        )
    if stored.get("checksum") != _checksum(stored.get("content")):
        raise damaged
    return stored["content"]


def _checksum(value: Any) -> str:
    """torch.load does not notice a changed byte inside a tensor."""
    if isinstance(value, Tensor):
        data = value.detach().cpu().numpy().tobytes()
    elif isinstance(value, dict | list | tuple):
        data = "".join(map(_checksum, value.items() if isinstance(value, dict) else value)).encode()
    else:
        data = repr(value).encode()
    return hashlib.sha256(data).hexdigest()


def _probes(equation: Equation, process_steps: int, value: float) -> list[Tensor]:
    """Points (t, x, y, z) at which two equations are compared."""
    noise, count = equation.noise(0, "fingerprint"), max(16, min(256, 4096 // equation.dim))
    t = equation.horizon * noise.uniform(count).sqrt()
    x = advance(equation, equation.starts(count, noise), 0 * t, t, process_steps, noise)
    size = float(equation.g(x).std()) or abs(value) or 1.0
    y = value + size * noise.normal(count)
    return [
        t,
        x,
        y,
        noise.normal(count, equation.noise_dim) * size / (equation.horizon * equation.noise_dim) ** 0.5,
    ]


def _fingerprint(equation: Equation, probes: list[Tensor]) -> dict[str, Tensor]:
    t, x, y, z = (part.to(equation.x0) for part in probes)
    process = equation.process
    parts = {
        "drift": process.mu(t, x),
        "diffusion": process.sigma(t, x).times(z),
        "terminal function": equation.g(x),
    }
    parts |= {"driver": equation.f(t, x, y, z), "x0": equation.x0, "horizon": x.new_tensor(equation.horizon)}
    parts["kind of process"] = x.new_tensor(process.multiplicative)
    return {name: part.detach().cpu().clone() for name, part in parts.items()}


def _difference(equation: Equation, probes: list[Tensor], saved: dict[str, Tensor]) -> str | None:
    if (probes[1].shape[1], probes[3].shape[1]) != (equation.dim, equation.noise_dim):
        return "dimension"
    for name, new in _fingerprint(equation, probes).items():
        old = saved[name].double().nan_to_num(0.0, 0.0, 0.0)
        if new.shape != old.shape or (new.nan_to_num(0.0, 0.0, 0.0) - old).norm() > 2e-5 * old.norm():
            return name
    return None
