"""The command line. Nothing heavy is imported until a job starts, so help and config errors come at once."""

import io
import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
lazy import argparse
lazy import tempfile
lazy from importlib.metadata import version

lazy import hydra
lazy from hydra._internal.utils import get_args_parser
lazy from hydra.core.config_store import ConfigStore
lazy from hydra.core.utils import env_override
lazy from omegaconf import DictConfig, OmegaConf

from deepkac.core.errors import InputError
from deepkac.core.training.signals import Interrupted
from deepkac.pipeline.passwords import set_aside
from deepkac.pipeline.provenance import CONF
from deepkac.pipeline.terminal import exiting_on_errors
lazy from deepkac.core.storage.files import writing
lazy from deepkac.pipeline.cli import launch
lazy from deepkac.pipeline.cli.methods import METHODS, register_methods
lazy from deepkac.pipeline.config import plain, quoted, set_password_aside, show_defaults
lazy from deepkac.pipeline.folder import CONFIG, PLAN, RESULT, RunFolder, read_config, sole_user
lazy from deepkac.pipeline.sweep.state import Sweep, Typed, sweeps_of
lazy from deepkac.pipeline.tracking.store import Store

USAGE = """\
deepkac solves semilinear PDEs, and simulates and estimates McKean-Vlasov equations.

  deepkac [GROUP=CHOICE ...] [KEY=VALUE ...]     one run, such as: pde=hjb pde.dim=10 effort=quick
  deepkac -m KEY=A,B ...                         a sweep over every combination
  deepkac --config-dir DIR ...                   with your own YAML files beside the built-in ones
  deepkac --cfg job ...                          show every key that can be set, and do not run
  deepkac resume FOLDER [tracking.KEY=VALUE]     continue a run or a sweep that was stopped
  deepkac repeat FOLDER|RUN_ID [KEY=VALUE ...]   run the same configuration again
  deepkac report FOLDER                          a sweep's tables and plots
  deepkac ui [URI] [--port PORT]                 MLflow's interface, on 127.0.0.1

Groups and their choices:"""
_NAMES_A_STORE = re.compile(r"[+~]*tracking\b|[\w+]+://")


def main(words: Sequence[str] | None = None) -> None:
    """Run the command that `words` spell, by default the program's own arguments."""
    try:
        with exiting_on_errors():
            _dispatch(sys.argv[1:] if words is None else words)
    except (Interrupted, KeyboardInterrupt) as stop:
        sys.exit(128 + getattr(stop, "signum", 2))


def _dispatch(words: Sequence[str], resumes: Path | None = None) -> None:
    words = [set_aside(word) if _NAMES_A_STORE.match(word) else word for word in words]
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # where a user's own _target_ is
    first, *rest = words or [""]
    if first in _COMMANDS:
        _COMMANDS[first](Typed(words), rest)
    elif {"--help", "-h"} & set(words):
        _help()
    elif "--version" in words:
        print(f"deepkac {version('deepkac')}")
    else:
        _run_hydra(Typed(words, resumes), words)


def _help() -> None:
    """Hydra's own listing of the groups takes most of a second."""
    print(USAGE)
    groups = {
        path.name: [file.stem for file in path.glob("*.yaml")] for path in CONF.iterdir() if path.is_dir()
    }
    for group, choices in sorted((groups | {"method": list(METHODS)}).items()):
        if group != "hydra":
            line = f"  {group:12}{', '.join(sorted(choices))}"
            print(textwrap.fill(line, 110, subsequent_indent=" " * 14, break_on_hyphens=False))


def _run_hydra(typed: Typed, words: list[str], config_name: str = "config") -> None:
    # Hydra wants all overrides side by side, which users have no reason to know.
    arguments = get_args_parser().parse_intermixed_args(words)
    overrides = arguments.overrides
    if not arguments.config_path:
        _check_choices(overrides, arguments.config_dir)
    flags = [word for word in words if word not in overrides]
    if typed.resumes:
        overrides.append(quoted("hydra.sweep.dir", typed.resumes))
    register_methods()
    showing = _with_defaults_shown() if arguments.cfg == "job" and not arguments.package else nullcontext()
    argv, sys.argv = sys.argv, [sys.argv[0], *overrides, *flags]
    try:
        with showing, env_override({"HYDRA_FULL_ERROR": "1"}), sweeps_of(typed):  # errors are ours to report
            hydra.main(str(CONF), config_name, version_base="1.3")(launch.start)()
    except OSError as error:  # Hydra makes a run's folder, and writes its own files there
        with writing(error.filename or "the run's folder"):
            raise
    finally:
        sys.argv = argv


@contextmanager
def _with_defaults_shown() -> Iterator[None]:
    with redirect_stdout(io.StringIO()) as printed:
        yield
    cfg = OmegaConf.create(printed.getvalue())
    assert isinstance(cfg, DictConfig)
    with suppress(Exception):  # a config that cannot be built is the one that most needs to be shown
        show_defaults(cfg)
    print(OmegaConf.to_yaml(cfg), end="")


def _check_choices(overrides: list[str], own_folder: str | None) -> None:
    """Hydra answers an unknown choice with its search path, and does not say how to extend that."""
    if any("hydra.searchpath" in word for word in overrides):
        return
    roots = [CONF, *([Path(own_folder)] if own_folder else [])]
    for group, _, value in (word.lstrip("+").partition("=") for word in overrides):
        if group in ("pde", "sde", "solver") and re.fullmatch(r"[\w,-]+", value) and value != "null":
            known = sorted({file.stem for root in roots for file in (root / group).glob("*.yaml")})
            for choice in sorted(set(value.split(",")) - set(known)):
                raise InputError(
                    f"Unknown {group} {choice!r}. Choose one of: {', '.join(known)}. For one of your own, "
                    f"write DIR/{group}/{choice}.yaml and add --config-dir DIR."
                )


def _resume(typed: Typed, words: list[str]) -> None:
    tracking = [word for word in words if word.startswith("tracking.") and "=" in word]
    path = _folder("resume", [word for word in words if word not in tracking])
    folder = RunFolder.open(path)
    os.chdir(folder.working_directory())  # its own modules, data and store are found from there
    sys.path += [os.getcwd(), folder.record.cwd]
    if tracking:
        with sole_user(path):
            folder.track_with(tracking)
    if (path / PLAN).exists():
        _dispatch(Sweep.open(path).plan.words, resumes=path)
    else:
        launch.resume(path)


def _repeat(typed: Typed, words: list[str]) -> None:
    if not words or words[0].startswith("-"):
        raise InputError("Say what to repeat: deepkac repeat FOLDER|RUN_ID [KEY=VALUE ...]")
    source, *rest = words
    if Path(source).exists() or not source.isalnum():
        cfg = read_config(Path(source, CONFIG))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            cfg = read_config(Store().download(source, CONFIG, scratch))
    if "task" not in cfg:
        raise InputError(f"{source} is a sweep. Repeat one of its jobs, or type the sweep's command again.")
    set_password_aside(cfg)
    for index, word in enumerate(rest):
        if (group := word.lstrip("+").partition("=")[0]) in cfg.get("choices", {}) and "=" in word:
            cfg.pop(group, None)  # the new choice replaces the old one's values
            rest[index] = f"+{word.lstrip('+')}"
    ConfigStore.instance().store("repeated", {"defaults": [{"hydra": "deepkac"}, "_self_"], **plain(cfg)})
    _run_hydra(typed, rest, "repeated")


def _report(typed: Typed, words: list[str]) -> None:
    path = _folder("report", words)
    if (path / CONFIG).exists() and not (path / PLAN).exists():
        raise InputError(f"{path} is one run, whose results are in its {RESULT}. A report is for a sweep.")
    Sweep.open(path).report()


def _ui(typed: Typed, words: list[str]) -> None:
    parser = argparse.ArgumentParser("deepkac ui")
    parser.add_argument("uri", nargs="?", help="the store; by default that of runs in this directory")
    parser.add_argument("--port", type=int, default=5000)
    arguments = parser.parse_args(words)
    Store(arguments.uri).serve(arguments.port)


def _folder(name: str, words: list[str]) -> Path:
    parser = argparse.ArgumentParser(f"deepkac {name}")
    parser.add_argument("folder", type=Path)
    return parser.parse_args(words).folder.resolve()


_COMMANDS: dict[str, Callable[[Typed, list[str]], None]] = {
    "resume": _resume,
    "repeat": _repeat,
    "report": _report,
    "ui": _ui,
}
