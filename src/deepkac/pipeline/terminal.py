"""How the command line speaks: messages, errors, commands to type and tables."""

import shlex
import shutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from omegaconf.errors import OmegaConfBaseException

from deepkac.core.errors import DeepkacError

FORESEEN = (DeepkacError, OmegaConfBaseException)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def exiting_on_errors() -> Iterator[None]:
    """End the program with the message of a foreseen error, before Hydra adds a traceback to it."""
    try:
        yield
    except FORESEEN as error:
        say(f"Error: {error}")
        sys.exit(1)


def explain(error: BaseException) -> str:
    """The message of an error that was foreseen, and the traceback of any other."""
    if isinstance(error, FORESEEN):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()


def command(*words: str | Path) -> str:
    """A command of this program, begun the way that the user began theirs."""
    module = getattr(sys.modules["__main__"].__spec__, "name", "").removesuffix(".__main__")
    if module in ("src.train", "deepkac"):
        program = [sys.orig_argv[0], "-m", module]
    else:
        program = ["deepkac"] if shutil.which("deepkac") else [sys.executable, "-m", "deepkac"]
    return shlex.join([*program, *(shown(word) if isinstance(word, Path) else word for word in words)])


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def aligned(rows: list[tuple[str, ...]]) -> str:
    """Rows of text as a table for the terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
