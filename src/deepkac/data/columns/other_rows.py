"""Rows of a table that are no observations: empty ones, units under the header, totals and remarks."""

import re

import numpy as np
import pyarrow.compute as pc

from deepkac.core.errors import InputError
from deepkac.data.columns.numbers import MISSING, looks_like_data, may_be_value
from deepkac.data.table import Table, fold, is_null

_DEEPEST = 20  # rows that are looked at from either end
_WIDEST = 50  # and columns, beside the keys
_LABEL = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|median|min|max)\W*"
    r"|(sources?|notes?|generated|exported|created|(last )?updated)\b.*"
)


def without_margins(table: Table, keys: dict[str, int], states: list[int]) -> Table:
    """With `dt` an empty row among the data stays, since it may stand for a time with nothing observed."""
    others = [i for i, name in enumerate(table.names) if name] if not keys else []
    used = sorted({*keys.values(), *states, *others})
    keep = np.zeros(table.height, dtype=bool)
    for position in used:
        if (keep := keep | ~is_null(table.load(position))).all():
            break
    filled, is_bare = np.flatnonzero(keep), len(used) == len(states)
    if is_bare and len(filled):
        keep[filled[0] : filled[-1]] = True
    dropped = {"empty row(s)": table.height - int(keep.sum())}
    if table.separator:
        seen = sorted({0, *keys.values(), *used[:_WIDEST]})
        for what, rows, is_margin in (
            ("row(s) of text under the header", filled[:_DEEPEST].tolist(), _is_heading),
            ("row(s) of totals or remarks at the end", filled[::-1][:_DEEPEST].tolist(), _is_footing),
        ):
            count = next(
                (n for n, row in enumerate(rows) if not is_margin(table, row, seen, keys, is_bare)), 0
            )
            keep[rows[:count]], dropped[what] = False, count
        if "time" in keys and not looks_like_data(table.names[keys["time"]]):
            repeats = keep & _holds_name(table, keys["time"]) & _holds_name(table, states[0])
            keep[repeats], dropped["repeat(s) of the header"] = False, int(repeats.sum())
    if not keep.any():
        raise InputError("The table has no rows of data. Check that this is the right file.")
    table.notes += [f"Ignored {count:,} {what}." for what, count in dropped.items() if count]
    table = table if keep.all() else table.take(np.flatnonzero(keep))
    for role, position in keys.items():
        if (lacking := is_null(table.load(position))).any():
            raise InputError(
                f"{table.cell(position, int(lacking.argmax()))} has no {role}. Fill it in, or delete the row."
            )
    return table


def labels_footing(text: str) -> bool:
    return _LABEL.fullmatch(fold(text)) is not None


def _cells(table: Table, row: int, positions: list[int]) -> dict[int, str]:
    return {i: text for i in positions if (text := table.load(i)[row].as_py()) is not None}


def _recurs(table: Table, position: int | None, cells: dict[int, str]) -> bool:
    return position in cells and pc.sum(pc.equal(table.load(position), cells[position])).as_py() > 1


def _is_heading(table: Table, row: int, seen: list[int], keys: dict[str, int], is_bare: bool) -> bool:
    """Whether a row holds units or longer names."""
    cells = _cells(table, row, seen)
    if any(map(may_be_value, cells.values())):
        return False
    if is_bare and all(fold(text) in MISSING for text in cells.values()):
        return False
    return "time" in keys or not _recurs(table, keys.get("id"), cells)


def _is_footing(table: Table, row: int, seen: list[int], keys: dict[str, int], is_bare: bool) -> bool:
    """Whether a row is a total or a remark, and not the last row of a unit that is called Total."""
    cells = _cells(table, row, seen)
    first = min(cells, default=None)
    if first is None or looks_like_data(cells[first]) or fold(cells[first]) in MISSING:
        return False
    if (keys.get("time") in cells and first != keys["time"]) or _recurs(table, first, cells):
        return False
    return labels_footing(cells[first]) or (len(cells) == 1 < len(seen) and first == 0)


def _holds_name(table: Table, position: int) -> np.ndarray:
    column = table.load(position)
    return pc.equal(column, table.names[position]).fill_null(False).to_numpy(zero_copy_only=False)
