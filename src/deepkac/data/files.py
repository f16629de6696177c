"""A file's bytes, unpacked if it is compressed, within limits of size."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from deepkac.core.errors import InputError, choose

MOST_BYTES = 8 * 2**30
MOST_RATIO = 100  # of the unpacked size to the file's, once it is past FREE_BYTES
FREE_BYTES = 2**28
CHUNK = 2**22
_STREAMS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x04\x22\x4d\x18": lambda file: pa.CompressedInputStream(file, "lz4"),
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
}
DAMAGE = (
    EOFError,
    OSError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
    tarfile.TarError,
)


@contextmanager
def unpacked(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    """The content, whatever the file's name says of its compression. An npz file stays an archive."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path.absolute()}: {error.strerror}. Check the path.") from error
    with file:
        refuse_large(path, path.stat().st_size)
        try:
            content = _unpack(path, file, member)
        except DAMAGE as error:
            raise InputError(
                f"{path} is compressed, but is cut short or damaged ({error}). Copy or download it again."
            ) from error
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise InputError(f"{path} cannot be unpacked ({error}). Unpack it first.") from error
        content.seek(0)
        yield content


def signature(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(512)
    file.seek(0)
    return start


def refuse_large(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds more than the limit of {MOST_BYTES / 2**30:g} GiB. Save a part of the data."
        )
    if size > max(FREE_BYTES, MOST_RATIO * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to more than {FREE_BYTES // 2**20} MiB and {MOST_RATIO} times its size, which "
            "is the limit. If that is as it should be, unpack it first, or save it without compression."
        )


def arrow_copy(chunks: Iterable[bytes]) -> pa.BufferReader:
    """Arrow's threads outlive a failed read, and abort Python's exit if they then hold a Python object."""
    sink = pa.BufferOutputStream()
    for chunk in chunks:
        sink.write(chunk)
    return pa.BufferReader(sink.getvalue())


def _unpack(path: Path, file: IO[bytes], member: str | None) -> IO[bytes]:
    start = signature(file)
    if opener := next((opener for magic, opener in _STREAMS.items() if start.startswith(magic)), None):
        file = _drained(path, opener(file))
        start = signature(file)
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(file) as archive:
            if "[Content_Types].xml" in archive.namelist():
                raise InputError(f"{path} is a workbook, which is not read. Save the sheet as CSV.")
            if all(name.endswith(".npy") for name in archive.namelist()):
                refuse_large(path, sum(info.file_size for info in archive.infolist()))
                return file
            info = _member(path, {i.filename: i for i in archive.infolist() if not i.is_dir()}, member)
            refuse_large(path, info.file_size)
            return _drained(path, archive.open(info))
    if start[257:263] in (b"ustar\0", b"ustar "):
        with tarfile.open(fileobj=file) as tar:
            entry = _member(path, {entry.name: entry for entry in tar if entry.isfile()}, member)
            return _drained(path, tar.extractfile(entry))
    if member is not None:
        raise InputError(f"`member` is for zip and tar archives, and {path} is neither. Leave it out.")
    return file


def _member[Entry](path: Path, entries: dict[str, Entry], member: str | None) -> Entry:
    """The archive's only file, apart from hidden ones such as those that macOS adds."""
    files = {name: entry for name, entry in entries.items() if not PurePosixPath(name).name.startswith(".")}
    if member is not None:
        return choose("member", member, files)
    if len(files) != 1:
        raise InputError(f"{path} holds {len(files)} files. Pass member= as one of: {list(files)[:20]}.")
    return next(iter(files.values()))


def _drained(path: Path, stream: Any) -> IO[bytes]:
    content = io.BytesIO()
    with stream:
        while chunk := stream.read(CHUNK):
            refuse_large(path, content.tell() + len(chunk))
            content.write(chunk)
    return content
