"""With `dt`, whether the rows run forwards or backwards in time, as a column of dates shows."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepkac.core.errors import InputError
from deepkac.particles.observations.options import Options
from deepkac.particles.observations.table import BadCell, Table, fold, is_null
from deepkac.particles.observations.times import date_texts, is_temporal, read_times

_TIME_NAMES = re.compile(r"t|(time|timestamp|date|year|frame|step|period)(\W.*)?")
_FIRST = 20  # values that say whether a column holds dates
_MOST_COLUMNS = 100


def holds_times(table: Table, position: int, options: Options) -> bool:
    """Whether a column is of dates, or is called as a column of times is."""
    column = table.load(position)
    if is_temporal(column) or _TIME_NAMES.fullmatch(fold(table.names[position])):
        return True
    first = pc.unique(pc.drop_null(column[:1000])) if not pa.types.is_nested(column.type) else []
    if not len(first) or date_texts(first, options) is None:
        return False
    return bool(_readings(first[:_FIRST], np.zeros(min(len(first), _FIRST), dtype=int), options))


def runs_backwards(table: Table, unused: list[int], owner: np.ndarray, options: Options) -> bool:
    """Whether the newest row of each unit comes first. The `unused` columns are searched for times."""
    if options.row_order is not None:
        return options.row_order == "newest_first"
    verdicts = {
        position: verdict
        for position in unused[:_MOST_COLUMNS]
        if holds_times(table, position, options)
        and (verdict := _verdict(table.load(position), owner, options))
    }
    ways = set(verdicts.values())
    if ways == {"neither"} or {"forwards", "backwards"} <= ways:
        names = " and ".join(repr(table.names[position]) for position in verdicts)
        raise InputError(
            f"With `dt`, rows are taken in order, but by {names} they run neither forwards nor backwards "
            "in time. Name the column of times as `time` in place of `dt`, or the column of units as `id`. "
            'If the rows are in order all the same, pass row_order="oldest_first" or "newest_first".'
        )
    if "backwards" in ways:
        table.notes.append("The rows run from the newest to the oldest, and were reversed.")
    return "backwards" in ways


def _readings(column: pa.Array, owner: np.ndarray, options: Options) -> list[np.ndarray]:
    for decimal in ".,":
        try:
            return list(read_times(column, owner, decimal, options).values())
        except BadCell:
            continue
    return []


def _verdict(column: pa.Array, owner: np.ndarray, options: Options) -> str | None:
    """None if the column says nothing, as one that is constant for each unit does."""
    present = ~is_null(column)
    owner = owner[present]
    by_unit = np.argsort(owner, kind="stable")
    is_inner = np.diff(owner[by_unit]) == 0
    ways = set()
    for times in _readings(column.filter(present), owner, options) if present.any() else ():
        later, earlier = times[by_unit][1:][is_inner], times[by_unit][:-1][is_inner]
        rises, falls = int((later > earlier).sum()), int((later < earlier).sum())
        if rises or falls:  # one step in twenty may go the other way, as when the clocks are put back
            ways.add("forwards" if rises > 19 * falls else "backwards" if falls > 19 * rises else "neither")
    ordered = ways - {"neither"}
    return ordered.pop() if len(ordered) == 1 else "neither" if ways else None
