"""What all figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from deepkac.core.storage.files import atomic_path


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


def logarithmic(panel: Any, *axes: str) -> None:
    """Make "x", "y" or both logarithmic, with plain labels. A narrow range widens to whole powers of ten."""
    for name in axes:
        values = np.concatenate([[], *(getattr(line, f"get_{name}data")() for line in panel.lines)])
        if len(positive := values[(values > 0) & np.isfinite(values)]):
            low, high = positive.min() / 1.2, positive.max() * 1.2
            if high < 100 * low:
                low = 10 ** np.floor(np.log10(positive.min())) / 1.2
                high = 10 ** np.ceil(np.log10(positive.max())) * 1.2
            panel.set(**{f"{name}scale": "log", f"{name}lim": (low, high)})
            axis = getattr(panel, f"{name}axis")
            axis.set_major_formatter("{x:g}")
            axis.set_minor_locator(NullLocator())  # hundreds of ticks, which take longer than all the rest


def literal(text: str) -> str:
    """A user's text, which matplotlib would read as mathematics between dollar signs."""
    return text.replace("$", r"\$")
