"""A table from any source, whose columns are found by name and whose cells can be pointed at."""

import dataclasses
import functools
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deepkac.core.errors import InputError

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_BLANKS = " \t\n\r\x1a\u00a0\u2009\u202f\u3000" + "".join(map(chr, _INVISIBLE))


class BadCell(Exception):
    """What is wrong with the value at `row`, as the rest of a sentence that begins with that value."""

    def __init__(self, row: int | np.integer, fault: str) -> None:
        self.row, self.fault = int(row), fault


def spelling(name: Any) -> str:
    """A name without what cannot be seen in it: its spacing, and how its accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", str(name)).translate(_INVISIBLE).split())


def fold(name: Any) -> str:
    """A name's spelling without its letter case."""
    return spelling(unicodedata.normalize("NFKC", str(name))).casefold()


def name_key(name: Any) -> str:
    """What the names of columns are matched by."""
    return fold(name).replace("_", " ")


@dataclass
class Table:
    """`load(position)` gives a column of `height` cells, and `where(row)` names a row as its source does."""

    names: list[str]
    height: int
    load: Callable[[int], pa.Array]
    where: Callable[[int], str]
    separator: str | None = None
    stamp: str | None = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.load = functools.cache(self.load)

    @functools.cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names):
            positions[name_key(name)].append(position)
        return positions

    def find(self, name: Any, role: str) -> int:
        alike = self._positions.get(name_key(name), [])
        found = [i for i in alike if self.names[i] == str(name)] or alike
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are called {name!r}. Rename all but one.")
        if not found:
            shown = ", ".join(repr(own[:60]) for own in self.names[:20]) + ", ..." * (len(self.names) > 20)
            hint = " If those are not the names, pass separator= or header=." if self.separator else ""
            raise InputError(f"There is no column {name!r} for `{role}`. Choose from: {shown}.{hint}")
        return found[0]

    def take(self, rows: np.ndarray) -> Table:
        return dataclasses.replace(
            self,
            height=len(rows),
            load=lambda position: self.load(position).take(rows),
            where=lambda row: self.where(int(rows[row])),
        )

    def joined(self, positions: list[int]) -> Table:
        """The table with these columns as one, its last, whose text is theirs with spaces between."""
        kept = [i for i in range(len(self.names)) if i not in positions]
        parts = [self.load(i) for i in positions]
        parts = [part.cast(pa.date32()) if pa.types.is_timestamp(part.type) else part for part in parts]
        whole = pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), " ")
        return dataclasses.replace(
            self,
            names=[*(self.names[i] for i in kept), " + ".join(self.names[i] for i in positions)],
            load=lambda position: self.load(kept[position]) if position < len(kept) else whole,
        )

    def cell(self, position: int, row: int) -> str:
        return f"{self.where(row)}, column {self.names[position]!r}"

    def refusal(self, position: int, bad: BadCell) -> InputError:
        value = self.load(position)[bad.row].as_py()
        shown = repr(value[:80]) if isinstance(value, str) else value
        return InputError(f"{self.cell(position, bad.row)} holds {shown}, {bad.fault}")


def trimmed(column: pa.Array) -> pa.Array:
    """Text without the blanks around it, and with null for an empty cell."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if is_text(column):
        column = pc.utf8_trim(column, _BLANKS)
        empty = pc.equal(column, "")
        if pc.any(empty).as_py():
            column = pc.if_else(empty, None, column)
    return column


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_null(column: pa.Array) -> np.ndarray:
    return column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def matches(column: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(column, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def encode(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct values, and those values in the order that they appear."""
    distinct = pc.unique(column)
    return pc.index_in(column, distinct).to_numpy(), distinct


def from_frame(frame: pd.DataFrame, source: str, stamp: str | None) -> Table:
    """An index with a name, or of dates, counts as a column."""
    labels = frame.index
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex) and labels.name is None:
        frame = frame.rename_axis("time")
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])

    def load(position: int) -> pa.Array:
        series = frame.iloc[:, position]
        if isinstance(series.dtype, pd.PeriodDtype):
            series = series.dt.to_timestamp()
        series = series.astype("string") if series.dtype in (object, complex) else series
        return trimmed(pa.array(series, from_pandas=True))

    names = [str(name) for name in frame.columns]
    return Table(names, len(frame), load, lambda row: f"{source} row {labels[row]}", stamp=stamp)
