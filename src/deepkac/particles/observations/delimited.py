"""Delimited text as people save it: any usual separator, titles above the header, empty rows."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
from pyarrow import csv as arrow_csv

from deepkac.core.errors import InputError
from deepkac.particles.observations.table import Table, fold
from deepkac.particles.paths import STAMP

_SEPARATORS = "\t;|, "  # in order of preference, since the later ones also occur inside values
_HEAD_LINES = 200
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d[.,]?([eE][-+]?\d+)?|nan", re.IGNORECASE)


def read_delimited(path: Path, wanted: Sequence[Any], encoding: str, *, only_wanted: bool) -> Table:
    """All cells are read as text, so that nothing is converted by a guess."""
    try:
        with _open(path, encoding) as file:
            head = list(itertools.islice(file, _HEAD_LINES))
        if any("\0" in line for line in head):
            raise UnicodeError("it holds NUL bytes")
        return _read(path, head, {fold(name) for name in wanted}, encoding, only_wanted)
    except (UnicodeError, LookupError, csv.Error, pa.ArrowInvalid) as error:
        raise InputError(
            f"{path} cannot be read as a table in {encoding} ({error}). Save it as CSV in UTF-8, or name its "
            'encoding, as in encoding="cp1252" or "utf-16".'
        ) from error


def _open(path: Path, encoding: str) -> TextIO:
    return io.TextIOWrapper(pa.input_stream(path), "utf-8-sig" if encoding == "utf-8" else encoding)


def _read(path: Path, head: list[str], wanted: set[str], encoding: str, only_wanted: bool) -> Table:
    separator, line, names = _header(path, head, wanted)
    if not wanted & set(map(fold, names)) and _is_data(names):
        line, names = line - 1, [str(position) for position in range(len(names))]
    used = [i for i, name in enumerate(names) if not only_wanted or fold(name) in wanted]
    keys, uneven = [str(position) for position in range(len(names))], []

    def is_content(text: str) -> bool:
        """Whether pyarrow makes a row of a line."""
        fields = _split(text, separator)
        return len(fields) == len(names) or not _is_filler(fields)

    def on_uneven_row(row: Any) -> str:
        if is_content(row.text):
            uneven.append(row.text)
        return "error" if uneven else "skip"

    def where(row: int, text: str | None = None) -> str:
        with _open(path, encoding) as file:
            lines = ((n, own.rstrip("\n")) for n, own in enumerate(file, 1) if n > line + 1)
            matches = (
                n
                for n, own in lines
                if (
                    own and is_content(own)
                    if text is None
                    else _split(own, separator) == _split(text, separator)
                )
            )
            return f"{path.name} line {next(itertools.islice(matches, row, None), '?')}"

    source, coding, notes = path, encoding, []
    if separator == " " or len(names) == 1:
        with _open(path, encoding) as file:
            text = file.read()
        source, coding = (
            pa.BufferReader((_single_spaced(text) if separator == " " else text).encode()),
            "utf-8",
        )
        if len(names) == 1 and (blank := text.split("\n", line + 1)[-1].strip().split("\n").count("")):
            notes.append(f"Ignored {blank:,} empty line(s). To mark a value as missing, write NA.")
    try:
        table = arrow_csv.read_csv(
            source,
            arrow_csv.ReadOptions(skip_rows=line + 1, column_names=keys, encoding=coding, block_size=2**24),
            arrow_csv.ParseOptions(delimiter=separator, invalid_row_handler=on_uneven_row),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()), include_columns=[keys[i] for i in used]
            ),
        )
    except pa.ArrowInvalid as error:
        if not uneven:
            raise
        raise InputError(
            f"{where(0, uneven[0])} has {len(_split(uneven[0], separator))} fields split by {separator!r}, "
            f"but the header has {len(names)}: {uneven[0][:80]!r}. Correct or delete that line."
        ) from error
    stamps = [text.partition(STAMP)[2].strip() for text in head[: line + 1] if text.startswith(f"# {STAMP}")]
    titles = sum(not _is_filler(_split(text, separator)) for text in head[: max(line, 0)])
    notes += [f"Ignored {titles} line(s) above the header."] if titles else []
    return Table(names, lambda i: table[keys[i]], where, separator, stamps[0] if stamps else None, notes)


def _single_spaced(text: str) -> str:
    return re.sub(r"(?m)^ +| +(?= |$)", "", text)


def _split(line: str, separator: str) -> list[str]:
    line = _single_spaced(line) if separator == " " else line
    return [field.strip() for field in next(csv.reader([line.rstrip("\n")], delimiter=separator), [])]


def _is_filler(fields: list[str]) -> bool:
    return not any(fields) or fields[0].startswith("#")


def _is_data(fields: list[str]) -> bool:
    """Numbers are data, unless they are whole and increasing, as the names of numbered units are."""
    if all(field.isdigit() for field in fields) and sorted(set(map(int, fields))) == list(map(int, fields)):
        return len(fields) == 1 and fields != ["0"]
    return all(_NUMBER.fullmatch(field) for field in fields)


def _header(path: Path, head: list[str], wanted: set[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's line, and its names."""
    candidates = []
    for preference, separator in enumerate(_SEPARATORS):
        rows = {n: fields for n, text in enumerate(head) if not _is_filler(fields := _split(text, separator))}
        if not rows:
            continue
        width, count = Counter(len(fields) for fields in reversed(rows.values())).most_common(1)[0]
        named = {n: len(wanted & set(map(fold, fields))) for n, fields in rows.items()}
        line = max(named, key=named.__getitem__) if any(named.values()) else _first_full_line(rows, width)
        above = [fields for n, fields in rows.items() if n < line]
        is_table = len(rows[line]) == width > 1 and count > 0.6 * (len(rows) - len(above))
        is_table &= not (separator == "," and above and width == 2 and _is_data(rows[line]))  # x, then 1,5
        candidates.append((named[line], is_table, -preference, separator, line, rows[line]))
    if not candidates:
        raise InputError(f"{path} is empty. It needs a header and rows of data.")
    return max(candidates)[3:]


def _first_full_line(rows: dict[int, list[str]], width: int) -> int:
    """A spreadsheet pads a title with empty cells. A header lacks only the name of the row labels."""
    usual = {n: fields for n, fields in rows.items() if len(fields) == width}
    in_use = [i for i in range(width) if any(fields[i] for fields in usual.values())]
    return next((n for n, fields in usual.items() if all(fields[i] for i in in_use[1:])), min(usual))
