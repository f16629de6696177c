"""Columns of numbers, written with a decimal point or a decimal comma."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepkac.core.errors import InputError
from deepkac.data.table import BadCell, Table, encode, fold, is_null, is_text, matches

MISSING = frozenset(
    {"na", "n/a", "n.a.", "#n/a", "nan", "-nan", "null", "\\n", "none", "<na>", "missing"}
    | {".", "..", "...", ":", "-", "--", "–", "—"}
)
_SAMPLE = 10_000
_DATA = re.compile(
    r"[-+−($€£ ]*[.,]?\d[\d.,:/+\- \u00a0\u202f'’]*([a-z]\d[\d.:+-]*z?|[ed][-+]\d+)?\)?( ?([%$€£]|[ap]m))?"
    r"|(\d\d?\W*)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d[\d ,:-]*",
)
_REWRITES = {
    "[\u00a0\u202f\u2009'’]": " ",
    "[−–]([\\d.,])": "-\\1",
    r" *\p{Sc} *| *%$|^ +": "",
    r"^\((.*)\)$": "-\\1",
    r"^([\d.,][\d., ]*)-$": "-\\1",
    r"(\d)d([-+]\d+)$": "\\1e\\2",
}


def looks_like_data(text: str) -> bool:
    """Whether a cell is a number or a date, rather than a name or a remark."""
    return len(text) < 50 and _DATA.fullmatch(fold(text)) is not None


def may_be_value(text: str) -> bool:
    """Whether a cell is data or damaged data, which must not be passed over as a heading."""
    return (
        looks_like_data(text)
        or re.search(r"(?<![\w.])\d+[.,]?\d|(?i:^[-+]?inf(inity)?$)|^#.*[!?]$", text) is not None
    )


def _pattern(decimal: str) -> str:
    group = {".": "[, ]", ",": "[. ]"}[decimal]
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if decimal == "." else ""
    whole = rf"(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+{lakhs})"
    return rf"^[-+]?({whole}[{decimal}]\d+|{whole.replace('*', '+')}[{decimal}]?)(e[-+]?\d+)?$"


def _tidy(column: pa.Array) -> pa.Array:
    """Text without what a spreadsheet dresses a number in, and with null for a missing one."""
    text = pc.utf8_lower(column)
    if (
        full_width := matches(text, "^[ -~！-～]*[！-～][ -~！-～]*$")
    ).any():  # NFKC would also make 22 of 2²
        text = pc.if_else(full_width, pc.utf8_normalize(text, "NFKC"), text)
    text = pc.if_else(pc.is_in(text, pa.array(MISSING, text.type)), None, text)
    if matches(text, r"[^\d.,e+-]|-$").any():
        for pattern, replacement in _REWRITES.items():
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def decimal_mark(table: Table, positions: Sequence[int]) -> str:
    """The mark that the first values call for. Where 1,234 or 1.234 could be either, that is an error."""
    texts = {i: column for i in positions if is_text(column := table.load(i))}
    if not texts:
        return "."
    chunks = (column.chunks if isinstance(column, pa.ChunkedArray) else [column] for column in texts.values())
    cells = pa.chunked_array([chunk.cast(pa.large_string()) for parts in chunks for chunk in parts])
    for sample in (cells[:: max(1, len(cells) // _SAMPLE)], cells):
        marked = _tidy(sample.filter(matches(sample, "[.,．，]")))
        point, comma = (matches(marked, _pattern(mark)) for mark in ".,")
        if (point != comma).any():
            return "." if (point & ~comma).sum() >= (comma & ~point).sum() else ","
    doubtful = rf"^[-+]?[1-9]\d?\d?{'[.,]' if table.separator == ';' else ','}\d{{3}}$"
    for position, column in texts.items() if matches(marked, doubtful).any() else ():
        if (rows := matches(_tidy(column), doubtful)).any():
            fault = (
                "whose mark may stand before decimals or between thousands. Name the decimal mark: "
                'decimal="," or decimal=".".'
            )
            raise table.refusal(position, BadCell(rows.argmax(), fault))
    return "."


def parse_numbers(column: pa.Array, decimal: str) -> np.ndarray:
    """The values, with NaN for missing ones."""
    fault = f"which is not a number with the decimal mark {decimal!r}."
    if is_text(column):
        if decimal == "." or not pc.any(pc.match_substring(column, ".")).as_py():
            with contextlib.suppress(pa.ArrowInvalid):  # plain numbers need none of the slower work below
                return _floats(column if decimal == "." else pc.replace_substring(column, ",", "."))
        text = _tidy(column)
        if (wrong := ~matches(text, _pattern(decimal)) & ~is_null(text)).any():
            raise BadCell(wrong.argmax(), fault)
        _refuse_mixed_units(column, ~is_null(text))
        for mark in (" ", "," if decimal == "." else "."):
            text = pc.replace_substring(text, mark, "")
        return _floats(pc.replace_substring(text, decimal, ".")) / np.where(matches(column, "%"), 100, 1)
    try:
        return _floats(column)
    except pa.ArrowException:
        raise BadCell(is_null(column).argmin(), fault) from None


def _refuse_mixed_units(column: pa.Array, present: np.ndarray) -> None:
    """5% beside 5 may mean either, and so may two currencies. A currency on only some cells is usual."""
    if (shares := matches(column, "%")).any() and (
        odd := present & (shares != shares[present.argmax()])
    ).any():
        raise BadCell(odd.argmax(), "but only some of that column's numbers are percentages.")
    priced = np.flatnonzero(matches(column, r"\p{Sc}"))
    signs, distinct = encode(pc.replace_substring_regex(column.take(priced), r"\P{Sc}", ""))
    if len(distinct) > 1:
        raise BadCell(priced[signs.argmax()], "which is in another currency than those above it.")


def _floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def numbers(table: Table, position: int, decimal: str, missing: Sequence[Any]) -> np.ndarray:
    """A column's values. Those in `missing`, which are texts or numbers, become NaN."""
    column = table.load(position)
    if missing and is_text(column):
        column = pc.if_else(pc.is_in(column, pa.array(map(str, missing), column.type)), None, column)
    try:
        return without(parse_numbers(column, decimal), missing)
    except BadCell as bad:
        raise InputError(
            f"{table.refusal(position, bad)} Correct it, name the other mark as `decimal`, or list it in "
            "`missing` if it stands for no value. If this column is no coordinate, name it as `time` or "
            "`id`, or list the right ones in `columns`."
        ) from None


def without(values: np.ndarray, missing: Sequence[Any]) -> np.ndarray:
    marks = [mark for mark in missing if not isinstance(mark, str)]
    return np.where(np.isin(values, np.array(marks, values.dtype)), np.nan, values) if marks else values
