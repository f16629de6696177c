"""What a task gives the pipeline. Tracking, devices, checkpoints and sweeps are the same for all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

lazy from deepkac.core.training.stepped import Runtime

type History = list[dict[str, float]]  # a row holds "step", "seconds" and the metrics seen at that step


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """`metrics` are the columns of a sweep's table, and those under "error/" are plotted."""

    result: Mapping[str, Any]  # result.json
    metrics: Mapping[str, float]
    details: Mapping[str, float] = field(default_factory=dict)  # further metrics, for MLflow only
    used: Mapping[str, Any] = field(default_factory=dict)  # settings chosen on the way, by dotted key
    summary: str  # what the terminal shows
    objective: str  # the metric that a sweeper minimises


class Task:
    """One kind of job, selected by a file in conf/task."""

    def __init__(self, cfg: DictConfig) -> None:
        """Build and check everything, cheaply: a sweep does this for all its jobs before it starts one.

        Defaults that a task writes into `cfg` are recorded with the run.
        """

    @classmethod
    def defaults(cls, cfg: DictConfig) -> Mapping[str, Any]:
        """What null stands for, by dotted key, where no `_target_` tells. `--cfg job` shows these."""
        return {}

    def metric_names(self) -> list[str] | None:
        """What `report` can give, so that a mistyped `objective` costs no work. None if that is not known."""
        return None

    def could_have_written(self, folder: Path) -> bool:
        """False if the finished run in `folder` shows that the problem's code has changed since."""
        return True

    def compute(self, runtime: Runtime) -> Any:
        """Do the work. Every rank runs this, and runs it again to resume."""
        raise NotImplementedError

    def observe(self, module: Any) -> Mapping[str, float]:
        """Metrics of a module in training. Only rank 0 asks, so use no collective."""
        return {}

    def report(self, result: Any, folder: Path, history: History) -> Outcome:
        """Write files into `folder`, which is scratch: they move to the run's folder if this returns."""
        raise NotImplementedError
