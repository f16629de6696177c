"""From configs to objects, to plain values, and to the config that a run records."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import InstantiationException
from hydra.types import RunMode
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf

from deepkac.core.errors import DeepkacError, InputError
from deepkac.core.outside import is_plain
from deepkac.pipeline.passwords import set_aside


def build(node: DictConfig | None, **given: Any) -> Any:
    """Call a config's `_target_` with `given` and its keys that are not null. An empty config gives None."""
    if not node:
        return None
    if not isinstance(node, DictConfig) or "_target_" not in node:
        raise InputError(f"A _target_ is missing from {node}. It names the class or function to call.")
    options = given_values(node)
    name, is_partial = options["_target_"], options.pop("_partial_", False)
    try:
        # A partial, because Hydra would turn dataclasses among `given` into dictionaries.
        target = instantiate(options, _partial_=True, _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        if isinstance(cause, DeepkacError):
            raise cause from None
        module, _, attribute = str(name).rpartition(".")
        if module in sys.modules and not hasattr(sys.modules[module], attribute):
            raise InputError(f"The module {module} has no {attribute!r}. Correct the _target_.") from error
        raise InputError(
            f"Cannot build {name}: {cause.__cause__ or cause}. A _target_ is module.name, for a module "
            "that is installed or in the working directory."
        ) from error
    if is_partial:
        return target
    try:
        return target(**given)
    except TypeError as error:
        signature = inspect.signature(target.func)
        try:
            signature.bind(*target.args, **target.keywords, **given)
        except TypeError:
            keywords = ", ".join(signature.parameters)
            hint = " For a factory, add `_partial_: true`." * ("required positional" in str(error))
            raise InputError(
                f"Wrong options for {name}: {error}\nIts options are: {keywords}.{hint}"
            ) from error
        raise  # from inside the target, where its traceback is the best explanation


def defaults_of(function: Callable[..., Any], prefix: str = "") -> dict[str, Any]:
    return {prefix + name: each.default for name, each in inspect.signature(function).parameters.items()}


def show_defaults(cfg: DictConfig) -> None:
    """Replace each null that stands for a plain value by that value, which is written only in Python."""
    found = dict(get_object(cfg.task._target_).defaults(cfg))
    for group, node in cfg.items_ex(resolve=False):
        if isinstance(node, DictConfig) and "_target_" in node:
            found = defaults_of(get_object(node._target_), f"{group!s}.") | found
    for key, value in found.items():
        if OmegaConf.select(cfg, key, default=False, throw_on_resolution_failure=False) is None and is_plain(
            value
        ):
            OmegaConf.update(cfg, key, value)


def plain(node: DictConfig) -> dict[str, Any]:
    """A config as dictionaries and lists, with its interpolations resolved."""
    values = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items()}


def flattened(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves, under dotted keys."""
    for name, value in node.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def given_values(node: DictConfig, *keys: str) -> dict[str, Any]:
    """The values that are not null, of these `keys` or else of all. Null leaves Python's default."""
    values = plain(node)
    return {key: values[key] for key in keys or values if values[key] is not None}


def set_password_aside(cfg: DictConfig) -> bool:
    """Take out any password that is written in `tracking.uri`, and say whether there was one."""
    tracking: Any = OmegaConf.to_container(cfg.tracking)
    if not isinstance(uri := tracking.get("uri"), str) or (public := set_aside(uri)) == uri:
        return False
    cfg.tracking.uri = public
    return True


def resolved(cfg: DictConfig, hydra: Any) -> DictConfig:
    """`cfg` without interpolations or the store's password, and with the name of each group's choice."""
    values = plain(cfg)
    choices = {
        group: choice
        for group, choice in hydra.runtime.choices.items()
        if choice and not group.startswith("hydra")
    }
    sources = {source.provider: source.path for source in hydra.runtime.config_sources}
    for group, choice in choices.items():
        files = [
            Path(sources[key], group, f"{choice}.yaml") for key in ("main", "command-line") if key in sources
        ]
        if len({file.resolve() for file in files if file.exists()}) == 2:
            raise InputError(f"{files[1]} has the name of a built-in file, which hides it. Rename it.")
    if str(cfg.task.get("_target_")).startswith("deepkac."):
        _refuse_unread_keys(cfg, values.get("choices", choices)["task"], hydra.overrides.task)
    choices = values.pop("choices", {}) | dict(reversed(choices.items()))  # a repeated run brings its own
    whole = OmegaConf.create({"choices": choices} | values)
    set_password_aside(whole)
    return whole


def quoted(key: str, value: object) -> str:
    """The override that sets `key` to this text, whatever its characters."""
    return f"{key}={QuotedString(str(value), Quote.single).with_quotes()}"


def _refuse_unread_keys(cfg: DictConfig, task: str, overrides: list[str]) -> None:
    """Hydra answers `dim=10` by suggesting `+dim=10`, which would run the default problem in silence."""
    added = {re.split("[.=@]", word.lstrip("+"))[0] for word in overrides if word.startswith("+")}
    if not (added := {key for key in added if key in cfg and f"${{{key}" not in OmegaConf.to_yaml(cfg)}):
        return
    usual = GlobalHydra.instance().config_loader().load_configuration("config", [f"task={task}"], RunMode.RUN)
    for key in sorted(added - set(map(str, usual))):
        homes = [
            f"{group}.{key}" for group, node in plain(cfg).items() if isinstance(node, dict) and key in node
        ]
        remedy = (
            f"Did you mean {' or '.join(homes)}?"
            if homes
            else "Remove it, or choose the task that it is for."
        )
        raise InputError(f"task={task} does not read {key}, so it would have no effect. {remedy}")
