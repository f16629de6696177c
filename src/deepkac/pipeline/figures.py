"""What all figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from deepkac.core.files import atomic_path


@contextmanager
def figure(path: Path, *, columns: int = 1, rows: int = 1, title: str = "") -> Iterator[list[Any]]:
    """Yield the axes row by row, then save the figure. No window opens and no global state changes."""
    canvas = Figure(figsize=(4.2 * columns, 3.3 * rows), layout="constrained")
    axes = list(canvas.subplots(rows, columns, squeeze=False).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25, linewidth=0.5)
    if title:
        canvas.suptitle(literal(title))
    yield axes
    with atomic_path(path) as scratch:
        canvas.savefig(scratch, dpi=110)


def literal(text: str) -> str:
    """A user's text, which matplotlib would read as mathematics between dollar signs."""
    return text.replace("$", r"\$")
