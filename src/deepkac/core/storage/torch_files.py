"""Plain values and tensors in a torch file, under a checksum. Reading one runs no code."""

import hashlib
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.core.storage.envelope import Format
from deepkac.core.storage.files import atomic_path


def save(path: str | os.PathLike[str], kind: Format, content: dict[str, Any]) -> None:
    stored = {"format": kind.name, "version": kind.version, "checksum": checksum(content), "content": content}
    with atomic_path(path) as scratch, scratch.open("wb") as file:  # given a name, torch hides why it failed
        torch.save(stored, file)


def load(path: Path, kind: Format) -> dict[str, Any]:
    """The content, once it is known to be whole and of this kind, as today's version has it."""
    return opened(path, kind, read(path, kind))


def read(path: Path, kind: Format) -> dict[str, Any]:
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise InputError(f"You may not read {path}. Change its permissions.") from error
    except Exception as error:
        raise kind.damaged(path) from error
    if not isinstance(stored, dict):
        raise kind.damaged(path)
    return stored


def opened(path: Path, kind: Format, stored: dict[str, Any]) -> dict[str, Any]:
    if stored.get("format") != kind.name:
        raise kind.damaged(path)
    version = kind.require_known(path, stored.get("version"))
    try:
        is_whole = stored["checksum"] == checksum(stored["content"])
    except (KeyError, TypeError, RuntimeError) as error:
        raise kind.damaged(path) from error
    if not is_whole:
        raise kind.damaged(path)
    return kind.upgraded(path, version, stored["content"])


def checksum(value: Any) -> str:
    """torch.load does not notice a changed byte inside a tensor."""
    if isinstance(value, Tensor):
        data = value.detach().cpu().numpy().tobytes()
    elif isinstance(value, dict | list | tuple):
        data = "".join(map(checksum, value.items() if isinstance(value, dict) else value)).encode()
    else:
        data = repr(value).encode()
    return hashlib.sha256(data).hexdigest()
