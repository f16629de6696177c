"""Figures of a solve."""

from pathlib import Path

from deepkac.pde.accuracy import Traces
from deepkac.pipeline.figures.style import figure, logarithmic
from deepkac.pipeline.task import History


def plot_errors(history: History, seconds: float, errors: dict[str, float], path: Path) -> None:
    """Errors during training, with a dot for each final one; without a reference, the losses."""
    prefix = "error/" if errors else "train/"
    names = [f"error/{name}" for name in errors] or {
        key: None for row in history for key in row if prefix in key
    }
    if not names:
        return
    title = "Error against time" if errors else "Training (there is no reference)"
    with figure(path, title=title) as (panel,):
        for number, name in enumerate(names):
            short, colour = name.removeprefix(prefix), f"C{number}"
            rows = [row for row in history if name in row]
            curve = [row["seconds"] for row in rows], [abs(row[name]) for row in rows]
            panel.plot(*curve, color=colour, label=None if errors else short)
            if errors:
                panel.plot(seconds, errors[short], "o", color=colour, label=short.replace("_", " "))
        logarithmic(panel, "y")
        panel.set(xlabel="seconds", ylabel="relative error" if errors else "")
        panel.legend(fontsize="small")


def plot_traces(traces: Traces, path: Path) -> None:
    true_z = None if traces.reference_z is None else traces.reference_z[..., 0]
    parts = [("u(t, Xₜ)", traces.u, traces.reference_u), ("z₁(t, Xₜ)", traces.z[..., 0], true_z)]
    title = "Along a few paths" + ("" if true_z is None else " (the reference is dashed)")
    with figure(path, columns=2, title=title) as axes:
        for panel, (name, learned, truth) in zip(axes, parts, strict=True):
            panel.plot(traces.t.numpy(), learned.numpy(), linewidth=2, alpha=0.8)
            if truth is not None:
                panel.plot(traces.t.numpy(), truth.numpy(), "k--", linewidth=0.8)
            panel.set(xlabel="t", ylabel=name)
