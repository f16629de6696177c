"""A sweep's report: a table of means and spreads over seeds, and plots of its errors."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from deepkac.core.storage.files import atomic_path
from deepkac.core.storage.spreadsheets import as_text
from deepkac.pipeline.figures.groups import grouped, mean_and_spread, times_held
from deepkac.pipeline.figures.sweep import plot_errors
from deepkac.pipeline.folder import FINISHED, RunFolder
from deepkac.pipeline.terminal import aligned
from deepkac.pipeline.tracking.run_page import WIDTH

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}
_SPREAD = "Means over seeds. sd: the standard deviation between seeds."
_HELD = "held: in how many runs the 95% interval held the reference."


def write_report(jobs: Sequence[RunFolder], folder: Path) -> str:
    """Write the tables and plots into `folder`, and return the table as text."""
    if not jobs:
        return "No job has started."
    groups = grouped(jobs, lambda key: key != "seed")
    finished = [job for job in jobs if job.record.status == FINISHED]
    metrics = list({name: None for job in finished for name in job.record.metrics})
    checked = [name for name in metrics if times_held(finished, name)[1]]
    keys = list({key: None for labels in groups for key, _ in labels})
    readable, exact = [], []
    for labels, group in groups.items():
        names = [(key, dict(labels).get(key, "")) for key in keys]
        done = sum(job.record.status == FINISHED for job in group)
        cells = [*names, ("runs", str(done) if done == len(group) else f"{done} of {len(group)}")]
        numbers: list[tuple[str, Any]] = [*names, ("runs", len(group)), ("finished", done)]
        counts = {metric: times_held(group, metric) for metric in checked}
        for metric in metrics:
            mean, spread = mean_and_spread(group, metric)
            cells.append((metric, _cell(metric, mean, spread)))
            if metric in counts:
                cells.append(
                    (f"{metric} held", "{} of {}".format(*counts[metric]) if counts[metric][1] else "")
                )
            numbers += [
                (f"{metric} {s}", "" if math.isnan(x) else x) for s, x in (("mean", mean), ("std", spread))
            ]
        for metric, (held, total) in counts.items():
            numbers += [(f"{metric} held", held), (f"{metric} checked", total)]
        readable.append(cells)
        exact.append(numbers)
    rows, notes = _with_header(readable), [_SPREAD, *[_HELD] * bool(checked)]
    tables = {"csv": _csv(_with_header(exact)), "md": _markdown(rows, notes), "tex": _latex(rows, notes)}
    for suffix, text in tables.items():
        with atomic_path(folder / f"table.{suffix}") as scratch:
            scratch.write_text(text, encoding="utf-8")
    plot_errors(finished, [name for name in metrics if name.startswith("error/")], folder)
    return "\n\n".join([*_blocks(rows, len(keys)), "\n".join(notes)])


def _with_header(rows: list[list[tuple[str, Any]]]) -> list[tuple[Any, ...]]:
    return [tuple(name for name, _ in rows[0]), *(tuple(cell for _, cell in row) for row in rows)]


def _blocks(rows: list[tuple[str, ...]], labels: int) -> Iterator[str]:
    """The table in parts that fit a terminal and MLflow's page. Each repeats the first `labels` columns."""

    def part(start: int, stop: int) -> str:
        return aligned([row[:labels] + row[start:stop] for row in rows])

    start = labels
    for stop in range(labels + 1, len(rows[0])):
        if max(map(len, part(start, stop + 1).splitlines())) > WIDTH:
            yield part(start, stop)
            start = stop
    yield part(start, len(rows[0]))


def _cell(metric: str, mean: float, spread: float) -> str:
    """Two digits of an error; of anything else, as many as its spread leaves meaningful.

    Never with ±, which is how a run writes its 95% interval.
    """
    if math.isnan(mean):
        return ""
    if metric.startswith("error/") or metric == "half_width":
        return f"{mean:.1e} (sd {spread:.0e})" if spread > 0 else f"{mean:.1e}"
    if not 0 < spread < math.inf:
        return f"{mean:.3g}" if metric == "seconds" else f"{mean:.7g}"
    places = 1 - math.floor(math.log10(spread))  # of the spread's second digit
    if places <= 8 and 1e-2 <= max(abs(mean), spread) < 1e6:
        return "{1:.{0}f} (sd {2:.{0}f})".format(max(0, places), round(mean, places), round(spread, places))
    digits = min(9, max(1, places + math.floor(math.log10(abs(mean) or spread))))
    return f"{mean:.{digits}e} (sd {spread:.1e})"


def _csv(rows: list[tuple[Any, ...]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def _markdown(rows: list[tuple[str, ...]], notes: list[str]) -> str:
    special = r"([\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_]))"  # an underscore inside a word is plain
    header, *body = ([re.sub(special, r"\\\1", cell) for cell in row] for row in rows)
    lines = [f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body]]
    return "\n".join([*lines, "", " ".join(notes), ""])


def _latex(rows: list[tuple[str, ...]], notes: list[str]) -> str:
    escapes = str.maketrans(_LATEX | {character: f"\\{character}" for character in "&%$#_{}"})
    header, *body = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in rows)
    lines = [rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    lines += [rf"\multicolumn{{{len(rows[0])}}}{{l}}{{{note.translate(escapes)}}} \\" for note in notes]
    return "\n".join([*lines, r"\end{tabular}", ""])
