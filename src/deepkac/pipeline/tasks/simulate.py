"""task=simulate: particle paths, saved in a form that task=estimate reads."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from deepkac.core.checks import require_instance
from deepkac.core.training.stepped import Runtime
from deepkac.data.paths import Paths, coordinate_names
from deepkac.particles.model.sde import MeanFieldSDE
from deepkac.particles.simulate import simulate
from deepkac.pipeline.config import build, defaults_of
from deepkac.pipeline.figures.particles import plot_paths
from deepkac.pipeline.task import History, Outcome, Task
from deepkac.pipeline.tasks.simulation import Simulation
from deepkac.pipeline.terminal import aligned

MOST_SHOWN = 8  # coordinates


def build_model(cfg: DictConfig) -> MeanFieldSDE:
    model = build(cfg.sde)
    require_instance("What the _target_ of sde gives", model, MeanFieldSDE)
    cfg.sde.update({name: value for name, value in model.values.items() if cfg.sde.get(name, 0) is None})
    return model


class SimulateTask(Task):
    @classmethod
    def defaults(cls, cfg: DictConfig) -> dict[str, Any]:
        return defaults_of(simulate)

    def __init__(self, cfg: DictConfig) -> None:
        self.model, self.simulation = build_model(cfg), Simulation.of(cfg)
        self.file = f"paths.{cfg.format}"

    def metric_names(self) -> list[str]:
        shown = coordinate_names(self.model.coordinates, self.model.dim or 1)[:MOST_SHOWN]
        return [*(f"{kind}/{name}" for kind in ("mean", "variance") for name in shown), "seconds"]

    def compute(self, runtime: Runtime) -> tuple[Paths, float]:
        began = runtime.clock.now()
        return self.simulation.run(self.model, runtime), runtime.clock.now() - began

    def report(self, result: tuple[Paths, float], folder: Path, history: History) -> Outcome:
        paths, seconds = result
        paths.save(folder / self.file)
        plot_paths(paths, self.model.name, folder / "figures")
        last = paths.values[-1].double().flatten(0, -2)
        means = dict(zip(paths.names, last.mean(0).tolist(), strict=True))
        variances = dict(zip(paths.names, last.var(0, correction=0).tolist(), strict=True))
        shown = paths.names[:MOST_SHOWN]
        rows: list[tuple[str, ...]] = [(f"at time {self.simulation.horizon:g}", "mean", "variance")]
        rows += [(name, f"{means[name]:.6g}", f"{variances[name]:.6g}") for name in shown]
        moments = {
            f"{kind}/{name}": of[name]
            for kind, of in (("mean", means), ("variance", variances))
            for name in shown
        }
        return Outcome(
            result={"paths": self.file, "mean": means, "variance": variances, "seconds": seconds},
            metrics=moments | {"seconds": seconds},
            summary=f"{aligned(rows)}\n{paths} in {self.file}, {seconds:.2f} s",
            objective="seconds",
        )
