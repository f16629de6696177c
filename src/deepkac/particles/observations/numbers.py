"""Columns of numbers, written with a decimal point or a decimal comma."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepkac.core.errors import InputError
from deepkac.particles.observations.table import Table, is_text

_MISSING = pa.array(["na", "n/a", "#n/a", "nan", "null", "none", "<na>", ".", "-", "–", "—"])
_SAMPLE = 10_000


def _pattern(decimal: str) -> str:
    group = {".": "[, ]", ",": "[. ]"}[decimal]
    whole = rf"(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"^[-+]?({whole}[{decimal}]\d+|{whole.replace('*', '+')}[{decimal}]?)(e[-+]?\d+)?$"


def _tidy(column: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(pc.utf8_lower(column), "[\u00a0\u202f\u2009'’]", " ")
    text = pc.replace_substring(text, "−", "-")
    return pc.if_else(pc.is_in(text, _MISSING.cast(text.type)), None, text)


def decimal_mark(table: Table, columns: dict[int, pa.Array]) -> str:
    """The mark that the first values call for. Where 1,234 or 1.234 could be either, that is an error."""
    texts = {i: column for i, column in columns.items() if is_text(column)}
    if not texts:
        return "."
    size = max(100, _SAMPLE // len(texts))
    marked = [pc.drop_null(column)[:size] for column in texts.values()]
    sample = _tidy(pa.concat_arrays([pa.array(part.to_pylist(), pa.string()) for part in marked]))
    point, comma = (pc.match_substring_regex(sample, _pattern(mark)) for mark in ".,")
    points, commas = (pc.sum(pc.and_not(a, b)).as_py() or 0 for a, b in ((point, comma), (comma, point)))
    if points or commas:
        return "." if points >= commas else ","
    doubtful = "[.,]" if table.separator == ";" else ","
    for position, column in texts.items():
        row = pc.index(
            pc.match_substring_regex(column, rf"^[-+]?[1-9]\d?\d?{doubtful}\d{{3}}$"), True
        ).as_py()
        if row >= 0:
            raise InputError(
                f"{table.cell(position, row)} holds {column[row].as_py()!r}, whose mark may stand before "
                'decimals or between thousands. Name the decimal mark: decimal="," or decimal=".".'
            )
    return "."


def parse_numbers(column: pa.Array, decimal: str) -> np.ndarray | int:
    """The values, with NaN for missing ones; or else the first row that is not a number."""
    if pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
        return 0
    if is_text(column):
        if decimal == "." or not pc.any(pc.match_substring(column, ".")).as_py():
            with contextlib.suppress(pa.ArrowInvalid):  # plain numbers need none of the slower work below
                return _floats(column if decimal == "." else pc.replace_substring(column, ",", "."))
        column = _tidy(column)
        wrong = pc.index(pc.match_substring_regex(column, _pattern(decimal)), False).as_py()
        if wrong >= 0:
            return int(wrong)
        for mark in (" ", "," if decimal == "." else "."):
            column = pc.replace_substring(column, mark, "")
        column = pc.replace_substring(column, decimal, ".")
    return _floats(column)


def _floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def numbers(table: Table, position: int, column: pa.Array, decimal: str) -> np.ndarray:
    values = parse_numbers(column, decimal)
    if isinstance(values, int):
        raise InputError(
            f"{table.cell(position, values)} holds {column[values].as_py()!r}, which is not a number with "
            f"the decimal mark {decimal!r}. Correct it, or leave the cell empty if the value is missing. If "
            "this column is no coordinate, name it as `time` or `id`, or list the right ones in `columns`."
        )
    return values
