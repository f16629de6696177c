"""Which columns of a table hold the state."""

import re

import numpy as np
import pyarrow.compute as pc

from deepkac.core.errors import InputError
from deepkac.data.columns.numbers import MISSING
from deepkac.data.columns.row_order import holds_times
from deepkac.data.options import Options
from deepkac.data.table import Table, fold, is_null, is_text, matches

_UNNAMED = ("", "unnamed: 0")


def state_columns(table: Table, keys: dict[str, int], options: Options) -> list[int]:
    """Those named in `columns`, or else all that are neither keys nor plainly something else."""
    if options.columns is not None:
        states = [table.find(name, "columns") for name in options.columns]
    else:
        others = [i for i in range(len(table.names)) if i not in keys.values()]
        others = [i for i in others if table.names[i] or not is_null(table.load(i)).all()]
        ignored = {i for i in others if _is_aside(table, i, keys, options)}
        states = [i for i in others if i not in ignored]
        if ignored:
            names = ", ".join(repr(table.names[i]) for i in sorted(ignored)[:20])
            table.notes.append(f"Ignored the column(s) of text, dates or row numbers: {names}.")
    if not states or len({*keys.values(), *states}) < len(keys) + len(states):
        raise InputError(
            f"`columns` must name some of {table.names[:20]}, each once, and none used as time or id."
        )
    return states


def _is_aside(table: Table, position: int, keys: dict[str, int], options: Options) -> bool:
    """Whether a column holds row numbers, dates or remarks. One that may hold ids is not set aside."""
    column = table.load(position)
    first = next(iter(pc.drop_null(column[:1000])[:1].to_pylist()), 0)
    is_unnamed = position == 0 and fold(table.names[0]) in _UNNAMED
    if not is_unnamed and re.fullmatch(r"[-+]?[\d.]{0,5}([.e][-+\de]*)?|nan", str(first)):
        return False
    distinct = len(pc.unique(pc.drop_null(column)))
    is_unique = distinct == len(column) - column.null_count
    if is_unnamed and is_unique and matches(column.cast("string"), r"^\d+$").sum() == distinct:
        return True
    if "time" not in keys:
        is_dated = not re.fullmatch(r"[\d.,]+", str(first)) and holds_times(table, position, options)
        return is_dated and (is_unique or "id" in keys)
    if not is_text(column) or matches(column, r"^\PL*\d\PL*(\pL{0,3}|[eE][-+]?\d+)$").any():
        return False
    is_words = any(fold(text) not in MISSING for text in pc.unique(pc.drop_null(column))[:100].to_pylist())
    return is_words and ("id" in keys or is_unique or distinct == 1 or column.null_count > 0)


def refuse_counters(table: Table, states: list[int], values: np.ndarray) -> None:
    """A column that was not named, and that only counts rows or is called as a key is, is not a state."""
    for position, column in zip(states, values[:1000].T, strict=True):
        steps = np.diff(column[np.isfinite(column)])
        counts = len(steps) > 2 and steps[0] != 0 and np.ptp(steps) <= 1e-9 * abs(steps[0])
        if counts or fold(table.names[position]) in ("t", "time", "date", "id", "index", "unit", *_UNNAMED):
            raise InputError(
                f"Column {table.names[position]!r} looks like times, ids or row numbers. Name it as `time` "
                "or `id`, or list the columns of the state in `columns`."
            )
