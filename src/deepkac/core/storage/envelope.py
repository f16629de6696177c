"""What stored torch files share: a format, a version and a checksum around plain values and tensors."""

import hashlib
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from deepkac.core.errors import InputError
from deepkac.core.storage.files import atomic_path


def save(path: str | os.PathLike[str], kind: str, version: int, content: dict[str, Any]) -> None:
    stored = {"format": kind, "version": version, "checksum": checksum(content), "content": content}
    with atomic_path(path) as scratch, scratch.open("wb") as file:  # given a name, torch hides why it failed
        torch.save(stored, file)


def load(path: Path, damaged: InputError) -> dict[str, Any]:
    """The dict in a torch file, read without running any code."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise InputError(f"You may not read {path}. Change its permissions.") from error
    except Exception as error:
        raise damaged from error
    if not isinstance(stored, dict):
        raise damaged
    return stored


def opened(
    path: Path,
    stored: dict[str, Any],
    kind: str,
    version: int,
    damaged: InputError,
    oldest: int | None = None,
) -> Any:
    """The content of a loaded file, once it is known to be whole and of this kind.

    Its version is this one or, if the caller can migrate it, any from the `oldest` on.
    """
    found = stored.get("version")
    if stored.get("format") != kind or not isinstance(found, int):
        raise damaged
    if found > version:
        raise InputError(f"{path} has format version {found}, from a newer deepkac. Upgrade deepkac.")
    try:
        is_whole = found >= (oldest or version) and stored["checksum"] == checksum(stored["content"])
    except (KeyError, TypeError, RuntimeError) as error:
        raise damaged from error
    if not is_whole:
        raise damaged
    return stored["content"]


def checksum(value: Any) -> str:
    """torch.load does not notice a changed byte inside a tensor."""
    if isinstance(value, Tensor):
        data = value.detach().cpu().numpy().tobytes()
    elif isinstance(value, dict | list | tuple):
        data = "".join(map(checksum, value.items() if isinstance(value, dict) else value)).encode()
    else:
        data = repr(value).encode()
    return hashlib.sha256(data).hexdigest()
