"""task=solve: a PDE, its errors against whatever reference there is, and its figures."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from deepkac.core.checks import require_instance
from deepkac.core.errors import InputError
from deepkac.core.estimate import Estimate
from deepkac.core.training.stepped import Runtime
from deepkac.pde.accuracy import Scorer
from deepkac.pde.networks.settings import Network
from deepkac.pde.optim.settings import Optimizer
from deepkac.pde.problem import PDE
from deepkac.pde.solution.result import Solution, load
from deepkac.pde.solve import check, solve
from deepkac.pde.solvers.deep import DeepSolver
from deepkac.pipeline.config import build, defaults_of, given_values
from deepkac.pipeline.figures.pde import plot_errors, plot_traces
from deepkac.pipeline.task import History, Outcome, Task
from deepkac.pipeline.tasks.checks import BASELINES
from deepkac.pipeline.terminal import aligned
lazy from deepkac.pde.solvers.multilevel_picard import MultilevelPicard

BASELINE_SEED = 2**31  # the same for all the runs of a sweep, and unlike their own
CURVE_POINTS = 512
SOLUTION = "solution.pt"
MAIN_ERRORS = {"value": "the value", "raw_value": "the raw value", "u": "u", "z": "z"}


def build_solver(cfg: DictConfig) -> Any:
    """A solver gets a network or an optimizer only if one was chosen, so it need not take either."""
    parts = {name: build(cfg[name]) for name in ("network", "optimizer")}
    chosen = {name: part for name, part in parts.items() if part not in (None, Network(), Optimizer())}
    return build(cfg.solver, **chosen)


class SolveTask(Task):
    @classmethod
    def defaults(cls, cfg: DictConfig) -> dict[str, Any]:
        found, solver = defaults_of(solve), build_solver(cfg)
        if isinstance(solver, DeepSolver) and isinstance(solver.network, Network):
            found |= {f"network.{key}": value for key, value in vars(solver.network).items()}
            found |= {f"optimizer.{key}": value for key, value in vars(solver.schedule.settings).items()}
        return found

    def __init__(self, cfg: DictConfig) -> None:
        self.pde = build(cfg.pde)
        require_instance("What the _target_ of pde gives", self.pde, PDE)
        if recipe := getattr(self.pde, "recipe", None):
            cfg.pde.update({key: value for key, value in recipe["arguments"].items() if key in cfg.pde})
        self.options = {"solver": build_solver(cfg), **given_values(cfg, "effort", "tolerance")}
        self.groups = [group for group in ("solver", "network", "optimizer") if cfg[group]]
        self.seed, self.baseline = cfg.seed, cfg.reference
        if self.baseline is not None:
            check(self.pde, solver=self.baseline)
        check(self.pde, **self.options)
        self._score_against(None)

    def metric_names(self) -> list[str]:
        reference = getattr(self.pde, "reference", None)
        names = ["value", "half_width", "seconds", "dim", "lower", "upper", "raw_value", "driverless_value"]
        if reference or self.baseline:
            names += [
                "error/value",
                "error/raw_value",
                "reference",
                "reference_stderr",
                "reference_half_width",
            ]
        diagnostics = ["training_seconds", "attempts", "in_logs"]
        if not isinstance(self.options["solver"], MultilevelPicard):  # which gives one point, and no z
            names += ["accuracy/u", "accuracy/z"]
            diagnostics += ["sampling", "linearisation", "time_step", "paths", "nodes"]
            if reference and reference.is_function:
                names += [f"error/{name}" for name in ("u", "z", "z0", "path_y", "path_z")]
        return [*names, *(f"diagnostics/{name}" for name in diagnostics)]

    def could_have_written(self, folder: Path) -> bool:
        try:
            load(folder / SOLUTION, self.pde)
        except InputError as error:
            return "another equation" not in str(error)
        return True

    def compute(self, runtime: Runtime) -> Solution:
        if self.baseline is not None:
            with runtime.clock.paused():
                baseline = solve(self.pde, solver=self.baseline, seed=BASELINE_SEED, device=runtime.device)
            self._score_against(baseline.value)
        return solve(self.pde, seed=self.seed, runtime=runtime, **self.options)

    def observe(self, module: Any) -> dict[str, float]:
        return {f"error/{name}": error for name, error in self.curve_scorer.errors(module.answer()).items()}

    def report(self, result: Solution, folder: Path, history: History) -> Outcome:
        result.save(folder / SOLUTION)
        value, truth = result.value, self.scorer.value
        errors = self.scorer.errors(result.answer, value)
        main = {name: errors[name] for name in MAIN_ERRORS if name in errors}
        plot_errors(history, result.seconds, main, folder / "figures" / "error_against_time.png")
        if traces := self.scorer.traces(result.answer):
            plot_traces(traces, folder / "figures" / "paths.png")

        known = {} if truth is None else {"reference": truth.mean, "reference_stderr": truth.stderr}
        others = {"raw_value": result.raw_value, "driverless_value": result.driverless_value.mean, **known}
        accuracy = asdict(result.accuracy) if result.accuracy else {}
        metrics = {"value": value.mean, "half_width": value.half_width}
        metrics |= {f"accuracy/{name}": error for name, error in accuracy.items()}
        metrics |= {f"error/{name}": error for name, error in main.items()} | {"seconds": result.seconds}
        return Outcome(
            result={
                "value": value.mean,
                "interval": value.interval,
                "stderr": value.stderr,
                **others,
                "seconds": result.seconds,
                **({"accuracy": accuracy} if accuracy else {}),
                **({"errors": errors} if errors else {}),
                "diagnostics": result.diagnostics,
            },
            metrics=metrics,
            details={
                "dim": len(self.pde.x0),
                "lower": value.interval[0],
                "upper": value.interval[1],
                **others,
            }
            | ({} if truth is None else {"reference_half_width": truth.half_width})
            | {f"error/{name}": error for name, error in errors.items()}
            | {f"diagnostics/{name}": number for name, number in result.diagnostics.items()},
            used={
                f"{group}.{key}": setting
                for group in self.groups
                for key, setting in result.answer.made_with.get(group, {}).items()
            },
            summary=self._summary(result, truth, main),
            objective=next(name for name in ("error/u", "error/value", "half_width") if name in metrics),
        )

    def _score_against(self, value: Estimate | None) -> None:
        self.scorer = Scorer(self.pde, value=value)
        self.curve_scorer = Scorer(self.pde, value=value, points=CURVE_POINTS)

    def _summary(self, solution: Solution, truth: Estimate | None, errors: dict[str, float]) -> str:
        low, high = solution.value.interval
        rows: list[tuple[str, ...]] = [
            ("value u(0, x0)", str(solution.value)),
            ("95% interval", f"[{low:.8g}, {high:.8g}]"),
            ("raw value", f"{solution.raw_value:.8g}"),
            ("value with f = 0", str(solution.driverless_value)),
        ]
        if solution.accuracy:
            stated = asdict(solution.accuracy).items()
            rows += [(f"stated accuracy of {name}", f"{error:.1e}") for name, error in stated]
        if truth is not None:
            source = f", by {BASELINES[self.baseline]}" if self.baseline else ""
            sampled = f"{truth} (standard error {truth.stderr:.2g}{source})"
            rows.append(("reference", sampled if truth.half_width else f"{truth.mean:.8g}"))
        rows += [(f"relative error of {MAIN_ERRORS[name]}", f"{error:.1e}") for name, error in errors.items()]
        return aligned([*rows, ("time", f"{solution.seconds:.1f} s")])
