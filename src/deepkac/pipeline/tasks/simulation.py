"""conf/simulation: the sizes of a simulation, for the tasks that run one."""

from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig

from deepkac.core.checks import positive_number, whole_number
from deepkac.particles.options import check_choices
lazy from deepkac import MeanFieldSDE, Paths, Runtime, simulate


@dataclass(frozen=True, kw_only=True)
class Simulation:
    particles: int
    steps: int
    substeps: int
    replicates: int | None
    horizon: float
    scheme: str
    seed: int
    options: dict[str, Any]

    @classmethod
    def of(cls, cfg: DictConfig) -> Simulation:
        check_choices(scheme=cfg.scheme)
        return cls(
            **{key: whole_number(key, cfg[key]) for key in ("particles", "steps", "substeps")},
            replicates=None if cfg.replicates is None else whole_number("replicates", cfg.replicates),
            horizon=positive_number("horizon", cfg.horizon),
            scheme=cfg.scheme,
            seed=cfg.seed,
            options={} if cfg.get("refine") is None else {"refine": cfg.refine},
        )

    def run(self, model: MeanFieldSDE, runtime: Runtime) -> Paths:
        return simulate(
            model,
            particles=self.particles,
            steps=self.steps * self.substeps,
            keep=self.substeps,
            replicates=self.replicates,
            horizon=self.horizon,
            scheme=self.scheme,
            seed=self.seed,
            device=runtime.device,
            **self.options,
        )
