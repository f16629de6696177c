"""Atomic writes, and one message for a write that the file system refuses."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deepkac.core.errors import DeepkacError, InputError, WriteError

_REMEDIES = {
    errno.ENOSPC: "the disk is full. Free some space, or write to another disk",
    errno.EDQUOT: "the disk quota is used up. Free some space, or write to another disk",
    errno.EFBIG: "the file is larger than allowed. Raise the limit (ulimit -f), or write to another disk",
    errno.EROFS: "the file system is read-only. Choose another folder",
    errno.EIO: "the disk reports an error. Check it, or write to another disk",
    errno.ENAMETOOLONG: "the name is too long. Choose a shorter one",
    errno.ENOENT: "its folder is gone, or cannot be made. Choose another folder",
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM),
        "the folder or file is read-only for you. Change its permissions, or choose another folder",
    ),
    **dict.fromkeys(
        (errno.ENOTDIR, errno.EEXIST),
        "a file stands where a folder is needed. Move that file, or choose another folder",
    ),
}
_TRIAL_BYTES = 2**16


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Raise a `WriteError` about `path`, a file or a folder, if the file system refuses the block."""
    try:
        yield
    except DeepkacError:
        raise
    except Exception as error:
        number = _refusal_in(error)
        if number is None and isinstance(error, RuntimeError | OSError):  # C++ writers lose the cause
            number = _refusal_at(Path(path))
        if number is None:
            raise
        refusal = WriteError(f"Cannot write {os.fspath(path)}: {_REMEDIES[number]}.")
        refusal.errno = number
        raise refusal from error


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same ending, which replaces `path` only if the block succeeds.

    The new file is on the disk before it takes the name, so a power cut leaves one version or the other.
    """
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file.")
    scratch = target.with_name(f".{uuid.uuid4().hex}.{target.name}")  # torch.save needs an extension
    try:
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            _flush(scratch, os.O_RDWR)
            scratch.replace(target)
    finally:
        with suppress(OSError):
            scratch.unlink()
    with suppress(OSError):  # Windows and some network file systems cannot flush a folder
        _flush(target.parent, os.O_RDONLY)


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _refusal_in(error: BaseException | None) -> int | None:
    """The system's error number, which a library may have wrapped in an error of its own."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in _REMEDIES:
            return error.errno
        error = error.__cause__ or (None if isinstance(error, OSError) else error.__context__)
    return None


def _refusal_at(path: Path) -> int | None:
    """What the system says to a small trial write beside `path`."""
    folder = next(place for place in (path, *path.absolute().parents) if place.is_dir())
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        return error.errno if error.errno in _REMEDIES else None
    return None
