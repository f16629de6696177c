"""task=estimate: a fit to a file of observations, or to paths simulated from the model itself."""

import math
import re
from itertools import compress
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from deepkac.core.errors import InputError
from deepkac.core.training.stepped import Runtime
from deepkac.particles.fit import check_options, fit
from deepkac.particles.inference.result import Fit
from deepkac.particles.simulate import simulate
from deepkac.pipeline.config import build, defaults_of, given_values
from deepkac.pipeline.figures.particles import plot_paths, plot_profiles, plot_residuals
from deepkac.pipeline.task import History, Outcome, Task
from deepkac.pipeline.tasks.simulate import build_model
from deepkac.pipeline.tasks.simulation import Simulation
from deepkac.pipeline.terminal import aligned
lazy from deepkac.data.read import read_paths


class EstimateTask(Task):
    @classmethod
    def defaults(cls, cfg: DictConfig) -> dict[str, Any]:
        return defaults_of(fit) | defaults_of(simulate) | defaults_of(read_paths, "data.")

    def __init__(self, cfg: DictConfig) -> None:
        self.model, self.simulation = build_model(cfg), Simulation.of(cfg)
        self.data = given_values(cfg.data)
        self.options = given_values(cfg, "fixed", "errors", "history") | {"estimator": build(cfg.estimator)}
        _, free, _ = check_options(self.model, **self.options)
        self.labels = list(compress(self.model.space.labels, free))
        path = self.data.pop("path", None)
        self.source = None if path is None else Path(str(path)).expanduser().absolute()
        self.truth = self.model.values if self.source is None else {}

    def metric_names(self) -> list[str]:
        kinds = ["estimate", "stderr", "lower", "upper", *(["error", "covered"] if self.truth else [])]
        checks = ["autocorrelation", "cross_correlation", "excess_variance", "skewness", "excess_kurtosis"]
        return [
            *("log_likelihood", "aic", "bic", "seconds", "increments"),
            *(*_named(kind, dict.fromkeys(self.labels, 0.0)) for kind in kinds),
            *(f"residuals/{name}" for name in checks),
        ]

    def compute(self, runtime: Runtime) -> Fit:
        if self.source is None:
            paths = self.simulation.run(self.model, runtime)
        else:
            try:
                paths = read_paths(self.source, **self.data)
            except InputError as error:
                hint = "On the command line these options begin with data., as in 'data.decimal=\",\"'."
                raise InputError(f"{error}\n{hint}") from error
        return fit(self.model, paths, runtime=runtime, **self.options)

    def observe(self, module: Any) -> dict[str, float]:
        return _named("estimate", module.values)

    def report(self, result: Fit, folder: Path, history: History) -> Outcome:
        (folder / "summary.txt").write_text(f"{result}\n", encoding="utf-8")
        plot_paths(result.paths, self.model.name, folder / "figures")
        plot_profiles(result, self.truth, folder / "figures" / "profile.png")
        plot_residuals(result, folder / "figures" / "residuals.png")
        estimates = result.parameters
        truth = {name: self.truth[name] for name in estimates if self.truth}
        errors = {name: abs(estimates[name].mean - value) for name, value in truth.items()}
        intervals = {name: e.interval for name, e in estimates.items()}
        covered = {name: intervals[name][0] <= value <= intervals[name][1] for name, value in truth.items()}
        totals = {"log_likelihood": result.log_likelihood, "aic": result.aic, "bic": result.bic}
        rows: list[tuple[str, ...]] = [("", "true", "error", "in the interval")]
        rows += [
            (name, f"{truth[name]:.6g}", f"{errors[name]:.2g}", "yes" if covered[name] else "no")
            for name in truth
        ]
        return Outcome(
            result={
                "parameters": {
                    name: {"estimate": e.mean, "stderr": e.stderr, "interval": e.interval}
                    for name, e in estimates.items()
                },
                "fixed": dict(result.fixed),
                **totals,
                "correlation": result.correlation.tolist(),
                "estimator": result.estimator,
                "increments": result.increments,
                "skipped": dict(result.skipped),
                "time_unit": result.paths.time_unit,
                "checks": {
                    name: {"value": c.value, "p_value": c.p_value, "flagged": c.flagged}
                    for name, c in result.checks.items()
                },
                "warnings": list(result.warnings),
                **({"truth": truth, "errors": errors} if truth else {}),
                "seconds": result.seconds,
            },
            metrics=_named("estimate", {name: e.mean for name, e in estimates.items()})
            | _named("error", errors)
            | {"log_likelihood": result.log_likelihood, "seconds": result.seconds},
            details=totals
            | {"increments": result.increments}
            | _named("stderr", {name: e.stderr for name, e in estimates.items() if e.stderr < math.inf})
            | _named("lower", {name: low for name, (low, _) in intervals.items() if math.isfinite(low)})
            | _named("upper", {name: high for name, (_, high) in intervals.items() if math.isfinite(high)})
            | _named("covered", {name: float(value) for name, value in covered.items()})
            | _named("residuals", {name: check.value for name, check in result.checks.items()}),
            summary=f"{result}\n\n{aligned(rows)}" if truth else str(result),
            objective="aic",
        )


def _named(group: str, values: dict[str, float]) -> dict[str, float]:
    """MLflow refuses the brackets and commas in the label of an array's entry."""
    return {
        f"{group}/" + re.sub(r"[\[,]", ".", name).removesuffix("]"): value for name, value in values.items()
    }
