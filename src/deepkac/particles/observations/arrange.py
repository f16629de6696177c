"""From a long or wide table to an array of times, units and coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from deepkac.core.errors import InputError
from deepkac.particles.observations.numbers import decimal_mark, numbers, parse_numbers
from deepkac.particles.observations.table import Table, encode, fold, is_null
from deepkac.particles.observations.times import TimeAxis, compact_date_format, parse_dates, time_axis

MOST_CELLS = 2 * 10**8


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The options of `read_paths`."""

    time: Any
    id: Any
    replicate: Any
    columns: Sequence[Any] | None
    dt: float | None
    layout: str
    time_unit: str | None
    date_format: str | None
    decimal: str | None


def arrange(table: Table, layout: Layout) -> tuple[TimeAxis, np.ndarray, dict[str, Any]]:
    """The time axis, the values, and the labels of units and coordinates."""
    roles = {"time": layout.time, "replicate": layout.replicate, "id": layout.id}
    keys = {role: table.find(name, role) for role, name in roles.items() if name is not None}
    chosen = _value_columns(table, layout, list(keys.values()))
    columns = {i: table.column(i) for i in [*keys.values(), *chosen]}
    numeric = {i: column for i, column in columns.items() if i in chosen or i == keys.get("time")}
    decimal = layout.decimal or decimal_mark(table, numeric)
    values = np.stack([numbers(table, i, columns[i], decimal) for i in chosen], axis=-1)
    if layout.columns is None:
        _refuse_counters(table, chosen, values)
    rows = _rows_with_content(table, columns, keys)
    values = values if len(rows) == len(values) else values[rows]
    columns = {
        i: columns[i] if len(rows) == len(columns[i]) else columns[i].take(rows) for i in keys.values()
    }

    labelled = [_labels(table, columns[keys[role]]) for role in ("replicate", "id") if role in keys]
    sizes = [len(labels) for _, labels in labelled]
    owner = np.ravel_multi_index([codes for codes, _ in labelled], sizes) if labelled else np.zeros_like(rows)
    if "time" in keys:
        axis = _times(table, keys["time"], columns[keys["time"]], rows, layout, decimal)
    else:
        order = pd.Series(owner).groupby(owner).cumcount().to_numpy()
        axis = TimeAxis(np.arange(order.max() + 1) * (layout.dt or 0), order, unit=layout.time_unit)
    shape = (len(axis.times), *sizes, len(chosen))
    _refuse_sparse(shape, len(rows))
    slots = axis.positions * math.prod(sizes) + owner
    _refuse_duplicates(table, slots, rows, {role: columns[i] for role, i in keys.items()})
    if labelled and (lone := int((np.bincount(owner) == 1).sum())):
        table.notes.append(f"{lone:,} unit(s) have one row only, as a mistyped id would.")
    grid = np.full(shape, np.nan)
    grid.reshape(-1, len(chosen))[slots] = values

    names = [table.names[i] for i in chosen]
    if labelled:
        return axis, grid.reshape(len(grid), *sizes, -1), {"units": labelled[-1][1], "coordinates": names}
    if layout.layout == "single":
        return axis, grid[:, None], {"coordinates": names}
    return axis, grid[..., None], {"units": names}


def _value_columns(table: Table, layout: Layout, keys: list[int]) -> list[int]:
    if layout.columns is not None:
        chosen = [table.find(name, "columns") for name in layout.columns]
    else:
        others = (i for i in range(len(table.names)) if i not in keys)
        chosen = [i for i in others if table.names[i] or not is_null(table.column(i)).all()]
    if not chosen or len({*keys, *chosen}) < len(keys) + len(chosen):
        raise InputError(
            f"`columns` must name some of {table.names[:20]}, each once, and none used as time or id."
        )
    return chosen


def _refuse_counters(table: Table, chosen: list[int], values: np.ndarray) -> None:
    """A column that was not named, and that only counts rows or repeats a few labels, is not a state."""
    for position, column in zip(chosen, values[:1000].T, strict=True):
        steps = np.diff(column[~np.isnan(column)])
        counts = len(steps) > 2 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=1e-9, atol=0)
        if counts or fold(table.names[position]) in ("", "t", "time", "id", "index", "unit", "unnamed: 0"):
            raise InputError(
                f"Column {table.names[position]!r} looks like times, ids or row numbers. Name it as `time` "
                "or `id`, or list the columns of the state in `columns`."
            )


def _rows_with_content(table: Table, columns: dict[int, pa.Array], keys: dict[str, int]) -> np.ndarray:
    """Rows that are wholly empty are dropped, unless they may stand for a time with nothing observed."""
    if not keys:
        others = [table.column(i) for i, name in enumerate(table.names) if name and i not in columns]
        columns = columns | dict(enumerate(others, len(table.names)))
    empty = np.logical_and.reduce([is_null(column) for column in columns.values()])
    if not keys and not others:
        empty &= ~(np.maximum.accumulate(~empty) & np.maximum.accumulate(~empty[::-1])[::-1])
    if empty.all():
        raise InputError("The table has no rows of data. Check that this is the right file.")
    for role, position in keys.items():
        lacking = is_null(columns[position]) & ~empty
        if lacking.any():
            raise InputError(
                f"{table.cell(position, int(lacking.argmax()))} has no {role}. Fill it in, or delete the row."
            )
    if empty.any():
        table.notes.append(f"Ignored {empty.sum():,} empty row(s).")
    return np.flatnonzero(~empty)


def _labels(table: Table, column: pa.Array) -> tuple[np.ndarray, list[Any]]:
    """Codes and labels in sorted order, so that the order of the rows does not matter."""
    codes, distinct = encode(column)
    spellings = distinct.to_pylist()
    labels = {fold(label): label for label in reversed(spellings)}
    if len(labels) < len(spellings):
        table.notes.append("Ids that differ only in letter case or spacing are taken for one unit.")
    positions = {key: position for position, key in enumerate(sorted(labels, key=_sort_key))}
    return np.array([positions[fold(label)] for label in spellings])[codes], [
        labels[key] for key in positions
    ]


def _sort_key(label: str) -> tuple[float, str]:
    return len(label) if label.isdigit() else math.inf, label


def _times(
    table: Table, position: int, column: pa.Array, rows: np.ndarray, layout: Layout, decimal: str
) -> TimeAxis:
    codes, distinct = encode(column)
    if pa.types.is_temporal(distinct.type) and not pa.types.is_time(distinct.type):
        given = distinct.to_numpy(zero_copy_only=False)
    else:
        given, spelling = parse_numbers(distinct, decimal), layout.date_format
        if not isinstance(given, int) and not np.isfinite(given).all():
            given = int(np.isfinite(given).argmin())
        if isinstance(given, int):
            are_dates = spelling is not None or isinstance(parse_numbers(distinct[:1], decimal), int)
        else:
            spelling = spelling or compact_date_format(given)
            are_dates = spelling is not None
        if are_dates:
            given = parse_dates(distinct.cast(pa.string()).to_pylist(), spelling)
        if isinstance(given, int):
            cell, text = table.cell(position, int(rows[(codes == given).argmax()])), distinct[given].as_py()
            fault = (
                f'does not match date_format="{spelling}"' if spelling else "is not a time like the others"
            )
            raise InputError(
                f"{cell} holds {text!r}, which {fault}. Correct it, or give the dates' spelling in "
                "strftime's codes, as in date_format='%d.%m.%Y' for 31.12.2020."
            )
    axis = time_axis(given, layout.time_unit)
    return TimeAxis(axis.times, axis.positions[codes], axis.dates, axis.unit)


def _refuse_sparse(shape: tuple[int, ...], rows: int) -> None:
    if math.prod(shape) > MOST_CELLS:
        raise InputError(
            f"{rows:,} rows spread over {shape[0]:,} times and {math.prod(shape[1:-1]):,} units make "
            f"{math.prod(shape):,} cells, and the limit is {MOST_CELLS:,}. If each unit has times of its "
            "own, round them to a common grid; otherwise fit a part of the data."
        )


def _refuse_duplicates(table: Table, slots: np.ndarray, rows: np.ndarray, keys: dict[str, pa.Array]) -> None:
    taken = np.zeros(slots.max() + 1, dtype=bool)
    taken[slots] = True
    if taken.sum() < len(slots):
        second = int(pd.Series(slots).duplicated().argmax())
        first = int((slots == slots[second]).argmax())
        key = " and ".join(f"{role} {column[second].as_py()}" for role, column in keys.items())
        hint = "give them ids that differ in more than case" if "id" in keys else "name their column as `id`"
        raise InputError(
            f"{table.where(int(rows[first]))} and {table.where(int(rows[second]))} are duplicates: both have "
            f"{key}. Keep one of them, or average them. If they are different units, {hint}."
        )
