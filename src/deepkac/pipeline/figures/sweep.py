"""Figures of a sweep's errors."""

import math
from pathlib import Path
from typing import Any

from matplotlib import colormaps

from deepkac.pipeline.figures.groups import Labels, grouped, mean_and_spread
from deepkac.pipeline.figures.style import figure, literal, logarithmic
from deepkac.pipeline.folder import RunFolder

PROBLEMS = ("pde", "sde")  # errors of different problems do not share a panel
MOST_PANELS, MOST_LINES = 4, 20  # across a figure, and in one panel; rows are capped like lines
_COLOURS = [colormaps["tab20"](shade + 2 * hue) for shade in (0, 1) for hue in range(10)]


def plot_errors(jobs: list[RunFolder], errors: list[str], folder: Path) -> None:
    if errors:
        _plot_against_time(jobs, errors[:MOST_PANELS], folder / "error_against_time.png")
        _plot_against_dimension(jobs, errors[:MOST_PANELS], folder / "error_against_dimension.png")


def _plot_against_time(jobs: list[RunFolder], errors: list[str], path: Path) -> None:
    """A line for each run while it trained, and a dot for its final error."""

    def draw(panel: Any, group: list[RunFolder], metric: str, style: dict[str, Any]) -> None:
        for job in group:
            curve = [(row["seconds"], row[metric]) for row in job.history if metric in row]
            if curve:
                panel.plot(*zip(*curve, strict=True), color=style["color"], linewidth=1, alpha=0.6)
        finals = [(job.record.metrics.get("seconds"), job.record.metrics.get(metric)) for job in group]
        if known := [point for point in finals if None not in point]:
            panel.plot(*zip(*known, strict=True), "o", markersize=5, **style)

    _plot(jobs, errors, path, "seconds", {"seed"}, draw)


def _plot_against_dimension(jobs: list[RunFolder], errors: list[str], path: Path) -> None:
    def draw(panel: Any, group: list[RunFolder], metric: str, style: dict[str, Any]) -> None:
        points = sorted(
            (part[0].record.details["dim"], mean_and_spread(part, metric)[0])
            for part in grouped(group, keys.__contains__).values()
        )
        if not all(math.isnan(mean) for _, mean in points):
            panel.plot(*zip(*points, strict=True), "o-", markersize=5, **style)

    keys = {key for job in jobs for key in job.record.labels if key.rpartition(".")[2] == "dim"}
    if keys and all("dim" in job.record.details for job in jobs):
        _plot(jobs, [*errors, "seconds"], path, "dimension", {"seed", *keys}, draw)


def _plot(
    jobs: list[RunFolder], metrics: list[str], path: Path, across: str, pooled: set[str], draw: Any
) -> None:
    """A row of panels for each problem, a panel for each metric, and a colour for each other setting."""

    def names_a_line(key: str) -> bool:
        return key not in PROBLEMS and key not in pooled

    rows = list(grouped(jobs, PROBLEMS.__contains__).items())[:MOST_LINES]
    lines = list(grouped(jobs, names_a_line))
    title = f"The first {MOST_LINES} of {len(lines)} settings" if len(lines) > MOST_LINES else ""
    with figure(path, rows=len(rows), columns=len(metrics), title=title) as axes:
        panels = iter(axes)
        for problem, row in rows:
            for metric, panel in zip(metrics, panels, strict=False):
                for labels, group in grouped(row, names_a_line).items():
                    if (number := lines.index(labels)) < MOST_LINES:
                        draw(panel, group, metric, {"color": _COLOURS[number], "label": _name(labels)})
                logarithmic(panel, "x", "y")
                panel.set(xlabel=across, ylabel=literal(metric), title=_name(problem))
                panel.set_visible(bool(panel.lines))
        legend = {line.get_label(): line for panel in axes for line in panel.get_legend_handles_labels()[0]}
        if len(lines) > 1 and legend:
            axes[0].figure.legend(
                legend.values(), legend, loc="outside lower center", ncols=len(metrics), frameon=False
            )


def _name(labels: Labels) -> str:
    return literal(" ".join(f"{key}={value}" for key, value in labels))
