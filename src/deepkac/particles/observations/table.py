"""A table from any source, whose columns are found by name and whose cells can be pointed at."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deepkac.core.errors import InputError


def fold(name: Any) -> str:
    """A name without what does not matter in it: letter case, spacing and how accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


@dataclass
class Table:
    """`load(position)` gives a column, and `where(row)` names a row as its source numbers it."""

    names: list[str]
    load: Callable[[int], pa.Array]
    where: Callable[[int], str]
    separator: str | None = None
    stamp: str | None = None
    notes: list[str] = field(default_factory=list)

    def find(self, name: Any, role: str) -> int:
        found = [i for i, own in enumerate(self.names) if own == str(name)]
        found = found or [i for i, own in enumerate(self.names) if fold(own) == fold(name)]
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are called {name!r}. Rename all but one.")
        if not found:
            shown = ", ".join(map(repr, self.names[:20])) + (", ..." if len(self.names) > 20 else "")
            raise InputError(f"There is no column {name!r} for `{role}`. Choose from: {shown}.")
        return found[0]

    def column(self, position: int) -> pa.Array:
        """Text comes back trimmed, with null for an empty cell."""
        column = self.load(position)
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if is_text(column):
            column = pc.utf8_trim_whitespace(column)
            empty = pc.equal(column, "")
            if pc.any(empty).as_py():
                column = pc.if_else(empty, None, column)
        return column

    def cell(self, position: int, row: int) -> str:
        return f"{self.where(row)}, column {self.names[position]!r}"


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_null(column: pa.Array) -> np.ndarray:
    return column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def encode(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct values, and those values."""
    distinct = pc.unique(column)
    return pc.index_in(column, distinct).to_numpy(), distinct


def from_frame(frame: pd.DataFrame, source: str, stamp: str | None) -> Table:
    """An index with a name, or of dates, counts as a column."""
    labels = frame.index
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex) and labels.name is None:
        frame = frame.rename_axis("time")
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])

    def load(position: int) -> pa.Array:
        series = frame.iloc[:, position]
        if isinstance(series.dtype, pd.PeriodDtype):
            series = series.dt.to_timestamp()
        return pa.array(series.astype("string") if series.dtype == object else series, from_pandas=True)

    return Table(
        [str(name) for name in frame.columns], load, lambda row: f"{source} row {labels[row]}", stamp=stamp
    )
