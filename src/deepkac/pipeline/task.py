"""What a task gives the pipeline. Tracking, devices, checkpoints and sweeps are the same for all."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from deepkac.core.errors import DeepkacError, InputError

if TYPE_CHECKING:
    from deepkac.core.training import Runtime

History = list[dict[str, float]]  # a row holds "step", "seconds" and the metrics seen at that step


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """`metrics` are the columns of a sweep's table, and those under "error/" are plotted."""

    result: Mapping[str, Any]  # result.json
    metrics: Mapping[str, float]
    details: Mapping[str, float] = field(default_factory=dict)  # further metrics, for MLflow only
    summary: str  # what the terminal shows
    objective: str  # the metric that a sweeper minimises


class Task:
    """One kind of job, selected by a file in conf/task."""

    def __init__(self, cfg: DictConfig) -> None:
        """Build and check everything, cheaply: a sweep does this for all its jobs before it starts one.

        Defaults that a task writes into `cfg` are recorded with the run.
        """

    def compute(self, runtime: Runtime) -> Any:
        """Do the work. Every rank runs this, and runs it again to resume."""
        raise NotImplementedError

    def observe(self, module: Any) -> Mapping[str, float]:
        """Metrics of a module in training. Only rank 0 asks, so use no collective."""
        return {}

    def report(self, result: Any, folder: Path, history: History) -> Outcome:
        """Write files into `folder`, which is scratch: they move to the run's folder if this returns."""
        raise NotImplementedError


def build(node: DictConfig | None, **given: Any) -> Any:
    """Call a config's `_target_` with `given` and its keys that are not null. An empty config gives None."""
    if not node:
        return None
    if not isinstance(node, DictConfig) or "_target_" not in node:
        raise InputError(f"A _target_ is missing from {node}. It names the class or function to call.")
    options = {key: value for key, value in plain(node).items() if value is not None}
    name, is_partial = options["_target_"], options.pop("_partial_", False)
    try:
        # A partial, because Hydra would turn dataclasses among `given` into dictionaries.
        target = instantiate(options, _partial_=True, _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        if isinstance(cause, DeepkacError):
            raise cause from None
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
            raise InputError(f"Wrong options for {name}: {error}. Its options are: {keywords}.") from error
        raise  # from inside the target, where its traceback is the best explanation


def plain(node: DictConfig) -> dict[str, Any]:
    """A config as dictionaries and lists, with its interpolations resolved."""
    values = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items()}


def aligned(rows: list[tuple[str, ...]]) -> str:
    """Rows of text as a table for the terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
