"""task=solve: a PDE, its errors against whatever reference there is, and its figures."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from deepkac.core.errors import InputError, choose
from deepkac.core.estimate import Estimate
from deepkac.core.training import Runtime
from deepkac.pde.accuracy import Scorer, Traces
from deepkac.pde.problem import PDE
from deepkac.pde.solution import Solution
from deepkac.pde.solve import check, solve
from deepkac.pipeline.figures import figure, logarithmic
from deepkac.pipeline.task import History, Outcome, Task, aligned, build

BASELINES = {"multilevel_picard": "multilevel Picard"}
BASELINE_SEED = 2**31  # the same for all the runs of a sweep, and unlike their own
CURVE_POINTS = 512
MAIN_ERRORS = {"value": "the value", "raw_value": "the raw value", "u": "u", "z": "z"}


class SolveTask(Task):
    def __init__(self, cfg: DictConfig) -> None:
        self.pde = build(cfg.pde)
        if not isinstance(self.pde, PDE):
            raise InputError(
                f"The _target_ of pde must give a deepkac.PDE; it gave {type(self.pde).__name__}."
            )
        if recipe := getattr(self.pde, "recipe", None):
            cfg.pde.update({key: value for key, value in recipe["arguments"].items() if key in cfg.pde})
        parts = {name: part for name in ("network", "optimizer") if (part := build(cfg[name])) is not None}
        options = {"solver": build(cfg.solver, **parts), "effort": cfg.effort, "tolerance": cfg.tolerance}
        self.options = {name: value for name, value in options.items() if value is not None}
        self.seed, self.baseline = cfg.seed, cfg.reference
        if self.baseline is not None:
            choose("reference", self.baseline, BASELINES)
            check(self.pde, solver=self.baseline)
        check(self.pde, **self.options)
        self._score_against(None)

    def compute(self, runtime: Runtime) -> Solution:
        if self.baseline is not None:
            with runtime.clock.paused():
                baseline = solve(self.pde, solver=self.baseline, seed=BASELINE_SEED, device=runtime.device)
            self._score_against(baseline.value)
        return solve(self.pde, seed=self.seed, runtime=runtime, **self.options)

    def observe(self, module: Any) -> dict[str, float]:
        return {f"error/{name}": error for name, error in self.curve_scorer.errors(module.answer()).items()}

    def report(self, result: Solution, folder: Path, history: History) -> Outcome:
        result.save(folder / "solution.pt")
        value, truth = result.value, self.scorer.value
        errors = self.scorer.errors(result.answer, value)
        main = {name: errors[name] for name in MAIN_ERRORS if name in errors}
        _plot_errors(history, result.seconds, main, folder / "figures" / "error_against_time.png")
        if traces := self.scorer.traces(result.answer):
            _plot_paths(traces, folder / "figures" / "paths.png")

        known = {} if truth is None else {"reference": truth.mean, "reference_stderr": truth.stderr}
        others = {"raw_value": result.raw_value, "driverless_value": result.driverless_value.mean, **known}
        metrics = {"value": value.mean, "half_width": value.half_width}
        metrics |= {f"error/{name}": error for name, error in main.items()} | {"seconds": result.seconds}
        return Outcome(
            result={
                "value": value.mean,
                "interval": value.interval,
                "stderr": value.stderr,
                **others,
                "seconds": result.seconds,
                **({"errors": errors} if errors else {}),
                "diagnostics": result.diagnostics,
            },
            metrics=metrics,
            details={"dim": len(self.pde.x0), **others}
            | {f"error/{name}": error for name, error in errors.items()}
            | {f"diagnostics/{name}": number for name, number in result.diagnostics.items()},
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
        if truth is not None:
            source = f", by {BASELINES[self.baseline]}" if self.baseline else ""
            spread = f" (standard error {truth.stderr:.2g}{source})" if truth.stderr else ""
            rows.append(("reference", f"{truth.mean:.8g}{spread}"))
        rows += [(f"relative error of {MAIN_ERRORS[name]}", f"{error:.1e}") for name, error in errors.items()]
        return aligned([*rows, ("time", f"{solution.seconds:.1f} s")])


def _plot_errors(history: History, seconds: float, errors: dict[str, float], path: Path) -> None:
    """Errors during training, with a dot for each final one; without a reference, the losses."""
    prefix = "error/" if errors else "train/"
    names = [f"error/{name}" for name in errors] or {
        key: None for row in history for key in row if prefix in key
    }
    if not names:
        return
    with figure(path, title="Error against time" if errors else "Training (there is no reference)") as (
        panel,
    ):
        for number, name in enumerate(names):
            short, colour = name.removeprefix(prefix), f"C{number}"
            rows = [row for row in history if name in row]
            curve = [row["seconds"] for row in rows], [abs(row[name]) for row in rows]
            panel.plot(*curve, color=colour, label=None if errors else short)
            if errors:
                panel.plot(seconds, errors[short], "o", color=colour, label=short.replace("_", " "))
        logarithmic(panel, "y")
        panel.set(xlabel="seconds", ylabel="relative error" if errors else "")
        panel.legend(frameon=False, fontsize="small")


def _plot_paths(traces: Traces, path: Path) -> None:
    true_z = None if traces.reference_z is None else traces.reference_z[..., 0]
    parts = [("u(t, Xₜ)", traces.u, traces.reference_u), ("z₁(t, Xₜ)", traces.z[..., 0], true_z)]
    title = "Along a few paths" + ("" if true_z is None else " (the reference is dashed)")
    with figure(path, columns=2, title=title) as axes:
        for panel, (name, learned, truth) in zip(axes, parts, strict=True):
            panel.plot(traces.t.numpy(), learned.numpy(), linewidth=2, alpha=0.8)
            if truth is not None:
                panel.plot(traces.t.numpy(), truth.numpy(), "k--", linewidth=0.8)
            panel.set(xlabel="t", ylabel=name)
