"""How the command line speaks: messages, errors, commands to type and tables."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import traceback

lazy from hydra.errors import HydraException
lazy from omegaconf.errors import OmegaConfBaseException

from deepkac.core.errors import DeepkacError
from deepkac.pipeline.passwords import without_passwords


def foreseen() -> tuple[type[Exception], ...]:
    """The errors whose message says it all. A function, so that `--help` need not import Hydra."""
    return DeepkacError, HydraException, OmegaConfBaseException


def say(message: str) -> None:
    print(without_passwords(message), file=sys.stderr, flush=True)


@contextmanager
def exiting_on_errors() -> Iterator[None]:
    """End the program with the message of a foreseen error, and no traceback."""
    try:
        yield
    except foreseen() as error:
        say(f"Error: {explain(error)}")
        sys.exit(1)


def explain(error: BaseException) -> str:
    """The message of an error that was foreseen, and the traceback of any other."""
    if not isinstance(error, foreseen()):
        return without_passwords("".join(traceback.format_exception(error)).rstrip())
    has_detail = isinstance(error, HydraException) and isinstance(error.__cause__, OmegaConfBaseException)
    return without_passwords(f"{error}\n{error.__cause__}" if has_detail else str(error))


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
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
