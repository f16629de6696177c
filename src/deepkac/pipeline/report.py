"""A sweep's report: a table of means and spreads over seeds, and plots of its errors."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps

from deepkac.core.files import atomic_path
from deepkac.pipeline.figures import figure, literal, logarithmic
from deepkac.pipeline.folder import FINISHED, RunFolder
from deepkac.pipeline.task import aligned

Labels = tuple[tuple[str, str], ...]
Groups = dict[Labels, list[RunFolder]]

PROBLEMS = ("pde", "sde")  # errors of different problems do not share a panel
MOST_PANELS, MOST_LINES = 4, 20  # across a figure, and in one panel; rows are capped like lines
_COLOURS = [colormaps["tab20"](shade + 2 * hue) for shade in (0, 1) for hue in range(10)]
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}


def write_report(jobs: Sequence[RunFolder], folder: Path) -> str:
    """Write the tables and plots into `folder`, and return the table as text."""
    if not jobs:
        return "No job has started."
    groups = _grouped(jobs, lambda key: key != "seed")
    finished = [job for job in jobs if job.record.status == FINISHED]
    metrics = list({name: None for job in finished for name in job.record.metrics})
    keys = list({key: None for labels in groups for key, _ in labels})
    readable: list[tuple[str, ...]] = [(*keys, "runs", *metrics)]
    exact: list[list[Any]] = [
        [*keys, "runs", "finished", *(f"{m} {s}" for m in metrics for s in ("mean", "std"))]
    ]
    for labels, group in groups.items():
        names = [dict(labels).get(key, "") for key in keys]
        done = sum(job.record.status == FINISHED for job in group)
        statistics = [_mean_and_spread(group, metric) for metric in metrics]
        count = str(done) if done == len(group) else f"{done} of {len(group)}"
        readable.append(
            (*names, count, *(_cell(metric, *pair) for metric, pair in zip(metrics, statistics, strict=True)))
        )
        exact.append(
            [*names, len(group), done, *("" if math.isnan(x) else x for xs in statistics for x in xs)]
        )
    for suffix, text in {"csv": _csv(exact), "md": _markdown(readable), "tex": _latex(readable)}.items():
        with atomic_path(folder / f"table.{suffix}") as scratch:
            scratch.write_text(text, encoding="utf-8")
    if errors := [name for name in metrics if name.startswith("error/")][:MOST_PANELS]:
        _plot_against_time(finished, errors, folder / "error_against_time.png")
        _plot_against_dimension(finished, errors, folder / "error_against_dimension.png")
    return aligned(readable)


def _grouped(jobs: Iterable[RunFolder], counts: Any) -> Groups:
    groups: Groups = defaultdict(list)
    for job in jobs:
        groups[tuple(item for item in job.record.labels.items() if counts(item[0]))].append(job)
    return groups


def _mean_and_spread(jobs: Iterable[RunFolder], metric: str) -> tuple[float, float]:
    values = [job.record.metrics.get(metric) for job in jobs if job.record.status == FINISHED]
    known = np.array([value for value in values if value is not None])
    return float(known.mean()) if len(known) else math.nan, float(known.std(ddof=1)) if len(
        known
    ) > 1 else math.nan


def _cell(metric: str, mean: float, spread: float) -> str:
    """Two digits of an error; of anything else, as many as its spread leaves meaningful."""
    if math.isnan(mean):
        return ""
    if metric.startswith("error/") or metric == "half_width":
        return f"{mean:.1e} ± {spread:.0e}" if spread > 0 else f"{mean:.1e}"
    if not (spread > 0 and mean):
        return f"{mean:.3g}" if metric == "seconds" else f"{mean:.7g}"
    digits = min(10, max(2, 2 + math.floor(math.log10(abs(mean))) - math.floor(math.log10(spread))))
    if 1e-2 <= abs(mean) < 1e6:
        return f"{mean:.{max(0, digits - 1 - math.floor(math.log10(abs(mean))))}f} ± {spread:.2g}"
    return f"{mean:.{digits - 1}e} ± {spread:.1e}"


def _csv(rows: list[list[Any]]) -> str:
    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and re.match(r"[=+@\t\r-](?![\d.]+(e[+-]?\d+)?$)", cell)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def _markdown(rows: list[tuple[str, ...]]) -> str:
    special = r"([\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_]))"  # an underscore inside a word is plain
    header, *body = ([re.sub(special, r"\\\1", cell) for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def _latex(rows: list[tuple[str, ...]]) -> str:
    escapes = str.maketrans(_LATEX | {character: f"\\{character}" for character in "&%$#_{}"})
    header, *body = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in rows)
    lines = [rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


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
            (part[0].record.details["dim"], _mean_and_spread(part, metric)[0])
            for part in _grouped(group, keys.__contains__).values()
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

    rows = list(_grouped(jobs, PROBLEMS.__contains__).items())[:MOST_LINES]
    lines = list(_grouped(jobs, names_a_line))
    title = f"The first {MOST_LINES} of {len(lines)} settings" if len(lines) > MOST_LINES else ""
    with figure(path, rows=len(rows), columns=len(metrics), title=title) as axes:
        panels = iter(axes)
        for problem, row in rows:
            for metric, panel in zip(metrics, panels, strict=False):
                for labels, group in _grouped(row, names_a_line).items():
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
