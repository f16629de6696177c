"""A sweep's report: a table of means and spreads over seeds, and plots of its errors."""

import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deepkac.core.files import atomic_path
from deepkac.core.spreadsheets import as_text
from deepkac.pipeline.folder import FINISHED, RunFolder
from deepkac.pipeline.groups import grouped, mean_and_spread
from deepkac.pipeline.sweep_figures import plot_errors
from deepkac.pipeline.terminal import aligned

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}


def write_report(jobs: Sequence[RunFolder], folder: Path) -> str:
    """Write the tables and plots into `folder`, and return the table as text."""
    if not jobs:
        return "No job has started."
    groups = grouped(jobs, lambda key: key != "seed")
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
        statistics = [mean_and_spread(group, metric) for metric in metrics]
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
    plot_errors(finished, [name for name in metrics if name.startswith("error/")], folder)
    return aligned(readable)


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
