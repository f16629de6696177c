"""From a long or wide table to an array of times, units and coordinates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from deepkac.core.errors import InputError
from deepkac.data.columns.ids import Ids, distinct_ids, merge_alike
from deepkac.data.columns.numbers import decimal_mark, numbers
from deepkac.data.columns.other_rows import without_margins
from deepkac.data.columns.row_order import refuse_undated_clock, runs_backwards
from deepkac.data.columns.states import refuse_counters, state_columns
from deepkac.data.columns.times import TimeAxis, date_texts, is_temporal, read_times, time_axis
from deepkac.data.dates.parse import only_reading
from deepkac.data.options import Options
from deepkac.data.table import BadCell, Table

MOST_CELLS = 2 * 10**8


def arrange(table: Table, options: Options) -> tuple[TimeAxis, np.ndarray, dict[str, Any]]:
    """The time axis, the values, and the labels of units and coordinates."""
    keys = {role: table.find(name, role) for role, name in options.keys.items()}
    states = state_columns(table, keys, options)
    table = without_margins(table, keys, states)
    decimal = options.decimal or decimal_mark(table, [*states, *_numeric_time(table, keys, options)])
    values = np.stack([numbers(table, i, decimal, options.missing) for i in states], axis=-1)
    if options.columns is None:
        refuse_counters(table, states, values)

    ids = {role: distinct_ids(table.load(keys[role]), decimal) for role in keys if role != "time"}
    if "time" in keys:
        with _pointing_at(table, keys["time"]):
            times = only_reading(read_times(table.load(keys["time"]), _owner(table, ids), decimal, options))
        refuse_undated_clock(table, keys["time"], times, options)
        axis = time_axis(times, options.time_unit)
        ids = _merged(table, keys, ids, axis.positions, options)
    else:
        ids = _merged(table, keys, ids, None, options)
        axis = _steps(table, {*keys.values(), *states}, _owner(table, ids), options)

    owner, sizes = _owner(table, ids), [len(own.labels) for own in ids.values()]
    shape = (len(axis.times), *sizes, len(states))
    _refuse_sparse(shape, table.height)
    slots = axis.positions * math.prod(sizes) + owner
    _refuse_duplicates(table, slots, keys)
    if ids and (lone := int((np.bincount(owner) == 1).sum())):
        table.notes.append(f"{lone:,} unit(s) have one row only, as a mistyped id would.")
    grid = np.full(shape, np.nan)
    grid.reshape(-1, len(states))[slots] = values

    names = [table.names[i] for i in states]
    if ids:
        return axis, grid, {"units": list(ids.values())[-1].labels, "coordinates": names}
    if options.layout == "single":
        return axis, grid[:, None], {"coordinates": names}
    return axis, grid[..., None], {"units": names}


@contextmanager
def _pointing_at(table: Table, position: int) -> Iterator[None]:
    try:
        yield
    except BadCell as bad:
        raise table.refusal(position, bad) from None


def _numeric_time(table: Table, keys: dict[str, int], options: Options) -> list[int]:
    """The column of times, unless it holds dates: the point in 2020.11 is no decimal mark."""
    if "time" not in keys or is_temporal(column := table.load(keys["time"])):
        return []
    return [keys["time"]] if date_texts(pc.unique(column), options) is None else []


def _owner(table: Table, ids: dict[str, Ids]) -> np.ndarray:
    """A number for each row's replicate and unit."""
    owner = np.zeros(table.height, dtype=np.int64)
    for own in ids.values():
        owner = owner * len(own.labels) + own.codes
    return owner


def _merged(
    table: Table, keys: dict[str, int], ids: dict[str, Ids], times: np.ndarray | None, options: Options
) -> dict[str, Ids]:
    merged = {}
    for role, own in ids.items():
        others = _owner(table, {other: ids[other] for other in ids if other != role})
        moments = None if times is None else others * (times.max() + 1) + times
        with _pointing_at(table, keys[role]):
            merged[role] = merge_alike(own, moments, options.exact_ids)
        if len(merged[role].labels) < len(own.labels):
            table.notes.append("Ids that differ only in letter case or a full stop are taken for one unit.")
    return merged


def _steps(table: Table, used: set[int], owner: np.ndarray, options: Options) -> TimeAxis:
    """Each unit's rows at 0, dt, 2 dt and so on."""
    backwards = runs_backwards(table, [i for i in range(len(table.names)) if i not in used], owner, options)
    steps = pd.Series(owner).groupby(owner).cumcount(ascending=not backwards).to_numpy()
    return TimeAxis(np.arange(steps.max() + 1) * (options.dt or 0), steps, unit=options.time_unit)


def _refuse_sparse(shape: tuple[int, ...], rows: int) -> None:
    if math.prod(shape) > MOST_CELLS:
        raise InputError(
            f"{rows:,} rows spread over {shape[0]:,} times and {math.prod(shape[1:-1]):,} units make "
            f"{math.prod(shape):,} cells, and the limit is {MOST_CELLS:,}. If each unit has times of its "
            "own, round them to a common grid; otherwise fit a part of the data."
        )


def _refuse_duplicates(table: Table, slots: np.ndarray, keys: dict[str, int]) -> None:
    taken = np.zeros(slots.max() + 1, dtype=bool)
    taken[slots] = True
    if taken.sum() < len(slots):
        second = int(pd.Series(slots).duplicated().argmax())
        first = int((slots == slots[second]).argmax())
        key = " and ".join(f"{role} {table.load(i)[second].as_py()}" for role, i in keys.items())
        hint = "give them different ids" if "id" in keys else "name their column as `id`"
        raise InputError(
            f"{table.where(first)} and {table.where(second)} are duplicates: both have {key}. Keep one of "
            f"them, or average them. If they are different units, {hint}."
        )
