"""What a column of dates that was not named as `time` says about the order of the rows."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepkac.core.errors import InputError
from deepkac.data.columns.times import date_texts, is_temporal, read_times
from deepkac.data.options import Options
from deepkac.data.table import BadCell, Table, is_null, is_text, matches

_TIME_NAMES = re.compile(r"(t|(?i:time|timestamp|date|year|frame))( ?[(\[].*)?")  # T may be a temperature
_FIRST = 20  # values that say whether a column holds dates
_MOST_COLUMNS, _MOST_FAULTS = 100, 5


def holds_times(table: Table, position: int, options: Options) -> bool:
    """Whether a column is of dates, or is called as a column of times is."""
    column = table.load(position)
    if is_temporal(column) or _TIME_NAMES.fullmatch(table.names[position]):
        return True
    first = pc.unique(pc.drop_null(column[:1000])) if not pa.types.is_nested(column.type) else []
    if is_text(column) and not table.names[position] and matches(first, r"^(18|19|20)\d\d$").all():
        return True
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


def refuse_undated_clock(table: Table, position: int, times: np.ndarray, options: Options) -> None:
    """Times of day that pass midnight are put in consecutive days, which a column of dates may contradict."""
    if times.dtype.kind != "m" or times.max() < np.timedelta64(1, "D") or options.row_order is not None:
        return
    if not is_text(clock := table.load(position)) or not matches(clock, r"^([01]?\d|2[0-4]):").all():
        return
    for other, name in enumerate(table.names[:_MOST_COLUMNS]):
        if other != position and holds_times(table, other, options):
            raise InputError(
                f"The times in {table.names[position]!r} span several days, and {name!r} seems to say which. "
                f'Pass time={[name, table.names[position]]}, or row_order="oldest_first" if it does not.'
            )


def _readings(column: pa.Array, owner: np.ndarray, options: Options) -> list[tuple[np.ndarray, np.ndarray]]:
    """The times and their owners in each reading of the column, without a few values that are no times."""
    keep = ~is_null(column)
    for _ in range(_MOST_FAULTS):
        if 2 * keep.sum() <= len(keep) - column.null_count:
            break
        cells = column.filter(keep)
        decimal = "," if is_text(cells) and matches(cells[:_FIRST], ",").any() else "."
        try:
            return [
                (times, owner[keep]) for times in read_times(cells, owner[keep], decimal, options).values()
            ]
        except BadCell as bad:
            keep[keep] = ~pc.equal(cells, cells[bad.row]).to_numpy(zero_copy_only=False)
    return []


def _verdict(column: pa.Array, owner: np.ndarray, options: Options) -> str | None:
    """None if the column says nothing, as one that is constant for each unit does."""
    ways = set()
    for times, units in _readings(column, owner, options):
        by_unit = np.argsort(units, kind="stable")
        is_inner = np.diff(units[by_unit]) == 0
        later, earlier = times[by_unit][1:][is_inner], times[by_unit][:-1][is_inner]
        rises, falls = int((later > earlier).sum()), int((later < earlier).sum())
        if rises or falls:  # one step in twenty may go the other way, as when the clocks are put back
            ways.add("forwards" if rises > 19 * falls else "backwards" if falls > 19 * rises else "neither")
    ordered = ways - {"neither"}
    return ordered.pop() if len(ordered) == 1 else "neither" if ways else None
