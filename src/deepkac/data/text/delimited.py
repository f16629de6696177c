"""Delimited text as people save it: any usual separator, titles above the header, empty rows."""

import array
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TextIO

import pyarrow as pa
from pyarrow import csv

from deepkac.core.errors import InputError
from deepkac.data.columns.numbers import looks_like_data
from deepkac.data.columns.other_rows import labels_footing
from deepkac.data.files import CHUNK, arrow_copy
from deepkac.data.options import Options
from deepkac.data.paths import STAMP
from deepkac.data.table import Table, name_key, trimmed
from deepkac.data.text.fields import LONGEST_LINE, join, records, split
from deepkac.data.text.header import Header, find_header, is_comment


def read_delimited(content: IO[bytes], name: str, options: Options) -> Table:
    """All cells are read as text, so that nothing is converted by a guess."""
    try:
        encoding = "utf-8-sig" if options.encoding.lower() in ("utf-8", "utf8") else options.encoding
        with io.TextIOWrapper(content, encoding) as file:
            return _read(file, name, options)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{name} is not text in {options.encoding} ({error}). Save it as CSV in UTF-8, or name its "
            'encoding, as in encoding="cp1252" or "utf-16".'
        ) from error


def _read(file: TextIO, name: str, options: Options) -> Table:
    header = find_header(records(file, name), name, options)
    used = list(range(len(header.names)))
    if None not in (options.columns, options.time):
        wanted = set(map(name_key, options.named))
        wanted |= {name_key(header.names[0]), "date", "day"}  # these may label a total, or date a clock
        used = [i for i in used if name_key(header.names[i]) in wanted]
    titles = sum(any(split(text, header.separator)) and not is_comment(text) for text in header.above)
    notes = [f"Ignored {titles} line(s) above the header."] if titles else []
    rows = _whole_rows(
        file, name, header, notes, keeps_blanks=len(header.names) == 1 and "" in options.missing
    )
    cells, lines = _read_regular(file, name, header, used) or _read_irregular(rows, name, header, used)
    columns = {i: trimmed(cells[str(i)]) for i in used}
    stamps = (text.partition(STAMP)[2].strip() for text in header.above if text.startswith(f"# {STAMP}"))
    return Table(
        header.names,
        len(lines),
        lambda i: columns[i] if i in columns else pa.nulls(len(lines)),
        lambda row: f"{name} line {lines[row]}",
        header.separator,
        next(stamps, None),
        notes,
    )


def _read_regular(
    file: TextIO, name: str, header: Header, used: list[int]
) -> tuple[pa.Table, Sequence[int]] | None:
    """The cells and each row's line, at Arrow's speed, if every line below the header is a whole row."""
    first = next(((n, text) for n, text in records(file, name) if n > header.line), None)
    if first is None or header.separator == " " or len(header.names) == 1:
        return None
    lines, empty_at_end, is_plain = 0, 0, True

    def chunks() -> Iterator[bytes]:
        nonlocal lines, empty_at_end, is_plain
        for chunk in itertools.chain([first[1] + "\n"], iter(lambda: file.read(CHUNK) + file.readline(), "")):
            lines += chunk.count("\n") + (chunk[-1] != "\n")
            empty_at_end = chunk.endswith("\n\n") or chunk == "\n"
            is_plain &= chunk[0] != "#" and not any(
                s in chunk for s in ("\0", "\n#", f'{header.separator} "')
            )
            yield chunk.encode()

    try:
        cells = _parse(chunks(), header, used)
    except pa.ArrowInvalid:
        return None
    is_regular = is_plain and 0 < cells.num_rows == lines - empty_at_end
    return (cells, range(first[0], first[0] + cells.num_rows)) if is_regular else None


def _read_irregular(
    rows: Iterable[tuple[int, str]], name: str, header: Header, used: list[int]
) -> tuple[pa.Table, Sequence[int]]:
    lines = array.array("q")

    def chunks() -> Iterator[bytes]:
        for batch in itertools.batched(rows, 4096, strict=False):
            lines.extend(number for number, _ in batch)
            yield "".join(f"{text}\n" for _, text in batch).encode()
        if not lines:
            raise InputError(f"{name} has a header but no rows of data. Check that this is the right file.")

    return _parse(chunks(), header, used), lines


def _whole_rows(
    file: TextIO, name: str, header: Header, notes: list[str], *, keeps_blanks: bool
) -> Iterator[tuple[int, str]]:
    """The rows below the header, without empty lines, comments and remarks at the end."""
    separator, width = header.separator, len(header.names)
    remarks: list[tuple[int, str]] = []
    blanks = gaps = 0
    for number, text in itertools.dropwhile(lambda record: record[0] <= header.line, records(file, name)):
        if separator == " " or width == 1 or '"' in text or "#" in text or text.count(separator) != width - 1:
            fields = split(text, separator)
            if not (keeps_blanks or text.strip(" \x1a")) or text.startswith("```"):
                blanks += not text.strip()
                continue
            if text.startswith("# ") or (len(fields) != width and (is_comment(text) or not any(fields))):
                continue
            if len(fields) != width and (labels_footing(fields[0]) or not any(map(looks_like_data, fields))):
                remarks.append((number, text))
                continue
            if len(fields) < width or any(fields[width:]) or _swallows_rows(text, separator, width):
                raise _uneven(f"{name} line {number}", text, header)
            text = join(fields[:width], separator)
        if remarks:
            raise _uneven(f"{name} line {remarks[0][0]}", remarks[0][1], header)
        gaps = blanks
        yield number, text
    if gaps and width == 1:
        notes.append(f'Ignored {gaps:,} empty line(s). If they are missing values, pass missing=[""].')
    if remarks:
        notes.append(f"Ignored {len(remarks):,} line(s) of text below the data.")


def _swallows_rows(text: str, separator: str, width: int) -> bool:
    """Whether a cell that spans lines is in truth the rows between two stray quotation marks."""
    return "\n" in text and width > 2 and all(line.count(separator) == width - 1 for line in text.split("\n"))


def _uneven(place: str, text: str, header: Header) -> InputError:
    fields, width = split(text, header.separator), len(header.names)
    if _swallows_rows(text, header.separator, width):
        return InputError(f"{place} opens a quotation that takes in the rows below it. Delete the mark.")
    return InputError(
        f"{place} has {len(fields)} fields split by {header.separator!r}, but the header has {width}: "
        f"{text[:80]!r}. Correct or delete that line. If the separator or the header's line was mistaken, "
        "pass separator= or header=."
    )


def _parse(chunks: Iterable[bytes], header: Header, used: list[int]) -> pa.Table:
    keys = [str(position) for position in range(len(header.names))]
    return csv.read_csv(
        arrow_copy(chunks),
        csv.ReadOptions(column_names=keys, block_size=4 * LONGEST_LINE),
        csv.ParseOptions(delimiter=header.separator, newlines_in_values=True),
        csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()), include_columns=[keys[i] for i in used]
        ),
    )
