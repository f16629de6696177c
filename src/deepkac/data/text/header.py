"""Which separator a text file uses, and which of its first lines is the header."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from deepkac.core.errors import InputError
from deepkac.data.columns.numbers import MISSING, looks_like_data, may_be_value
from deepkac.data.options import Options
from deepkac.data.table import fold, name_key
from deepkac.data.text.fields import split

MOST_COLUMNS = 200_000
_SEPARATORS = "\t;|, "  # in order of preference, since the later ones also occur inside values
_HEAD_RECORDS, _HEAD_CHARACTERS, _FEWEST_RECORDS, _HEAD_COLUMNS = 1000, 2**17, 5, 100


@dataclass(frozen=True)
class Header:
    """The columns' `names`, the last `line` before the data, and the lines `above` the names."""

    separator: str
    names: list[str]
    line: int
    above: list[str]


def find_header(records: Iterable[tuple[int, str]], name: str, options: Options) -> Header:
    head = _head(records, options.header or 0)
    wanted = {name_key(own) for own in options.named}
    found = [_reading(head, mark, wanted, options.header) for mark in options.separator or _SEPARATORS]
    if not any(found):
        there = f" from line {options.header} on" if options.header else ""
        raise InputError(f"{name} is empty{there}. It needs a header and rows of data.")
    _, header = max(filter(None, found), key=lambda reading: reading[0])
    if len(header.names) > MOST_COLUMNS:
        raise InputError(
            f"{name} has {len(header.names):,} columns, and the limit is {MOST_COLUMNS:,}. Save the data "
            "with a row for each time and unit, or as npy."
        )
    return header


def is_comment(text: str) -> bool:
    """A spreadsheet's errors, such as #N/A and #DIV/0!, are cells."""
    return re.match(r"\s*#(?!N/A|[A-Z/0]+[!?])", text) is not None


def _head(records: Iterable[tuple[int, str]], start: int) -> dict[int, str]:
    head: dict[int, str] = {}
    sizes = []
    for number, text in records:
        if not text.strip():
            continue
        head[number] = text
        if number >= start:
            sizes.append(len(text))
            if len(sizes) >= _HEAD_RECORDS or sum(sizes[:-_FEWEST_RECORDS]) > _HEAD_CHARACTERS:
                break
    return head


def _reading(
    head: dict[int, str], separator: str, wanted: set[str], given: int | None
) -> tuple[tuple[int, bool], Header] | None:
    """The header under one separator, after its merit: the wanted names in it, and whether rows agree."""
    lines = {
        n: split(text.lstrip("#") if is_comment(text) else text, separator)
        for n, text in head.items()
        if n >= (given or 0)
    }
    lines = {n: fields for n, fields in lines.items() if any(fields)}
    rows = {n: fields for n, fields in lines.items() if not is_comment(head[n])} or lines
    if not rows:
        return None
    widths = Counter(len(fields) for fields in reversed(rows.values()) if any(map(looks_like_data, fields)))
    width = widths.most_common(1)[0][0] if widths else len(rows[max(rows)])
    words = {own for own in wanted if not own.isdigit()}  # a number may be a position, and may be in the data
    named = {n: len(words & set(map(name_key, fields))) for n, fields in lines.items()} if words else {}
    if given is not None:
        line = min(lines if given else rows)
    elif any(named.values()):
        line = max(named, key=lambda n: (named[n], _fits(lines[n], width), n in rows))
    else:
        line = _line_above_data(rows, width)
    names, below = lines[line], [fields for n, fields in rows.items() if n > line]
    is_table = (
        width > 1 and _fits(names, width) and sum(len(own) == width for own in below) >= 0.6 * len(below)
    )
    above = [text for n, text in head.items() if n < line]
    if given == 0 or (given is None and not named.get(line) and _is_data(names, below)):
        is_table &= not (separator == "," and width == 2 and _has_one_name(rows, line))  # x, then 1,5
        commented = lines.get(line - 1, []) if given is None and line - 1 not in rows else []
        is_named = len(commented) == len(names) > 1  # as numpy.savetxt writes a header
        names, line = commented if is_named else [str(i) for i in range(len(names))], line - 1
    elif _lacks_row_labels(head[line], names, below):
        names, is_table = ["", *names], True
    return (named.get(line, 0), is_table), Header(separator, names, line, above)


def _fits(fields: list[str], width: int) -> bool:
    return len(fields) >= width and not any(fields[width:])


def _has_one_name(rows: dict[int, list[str]], line: int) -> bool:
    above = [fields for n, fields in rows.items() if n < line]
    return bool(above) and len(above[-1]) == 1


def _lacks_row_labels(text: str, names: list[str], below: list[list[str]]) -> bool:
    """R's write.table quotes the names, and gives the row labels none."""
    is_longer = all(len(fields) == len(names) + 1 for fields in below) and any(own[-1] for own in below)
    return is_longer and len(names) > 1 and text.count('"') == 2 * len(names)


def _line_above_data(rows: dict[int, list[str]], width: int) -> int:
    """The header's line, or else the first row's. Lines of units or longer names may stand between."""
    usual = {n: fields[:width] for n, fields in rows.items() if _fits(fields, width)}
    if width == 1:
        words = list(itertools.takewhile(lambda n: not _is_value(rows[n][0]), rows))
        return next((n for n in reversed(words) if not may_be_value(rows[n][0])), min(rows))
    columns = list(itertools.islice(zip(*usual.values(), strict=True), _HEAD_COLUMNS))
    numeric = [i for i, cells in enumerate(columns) if 2 * sum(map(_is_value, cells)) >= len(cells)]
    in_use = [i for i, cells in enumerate(columns) if any(cells)]
    data = (
        n
        for n, own in usual.items()
        if any(cells := [own[i] for i in numeric]) and all(map(_is_value, filter(None, cells)))
    )
    first = next(data, max(usual))
    above = [n for n in rows if n < first]
    # A spreadsheet pads a title with empty cells. A header lacks only the name of the row labels.
    full = [n for n in above if n in usual and all(usual[n][i] for i in in_use[1:])]
    if not full:
        return above[-1] if above and len(rows[above[-1]]) == width - 1 > 1 else first
    worded = [n for n in full if not any(map(looks_like_data, usual[n]))]  # the others may be damaged rows
    line = (worded or full)[-1]
    while line - 1 in worded:
        line -= 1
    return line


def _is_value(field: str) -> bool:
    return looks_like_data(field) or fold(field) in MISSING


def _is_data(fields: list[str], below: list[list[str]]) -> bool:
    """A line is data if it has values where the next has, unless they count up as numbered units do."""
    values = [field for field in fields if _is_value(field)]
    if len(fields) == 1:
        return bool(values) and values != ["0"]
    following = below[0] if below and len(below[0]) == len(fields) else fields
    if not values or any(
        looks_like_data(b) and a and not _is_value(a) for a, b in zip(fields, following, strict=True)
    ):
        return False
    if not fields[0] and following[0]:
        return False
    if len(values) > 1 and all(re.fullmatch(r"[0-9]{1,18}", value) for value in values):
        steps = {int(b) - int(a) for a, b in itertools.pairwise(values)}
        is_whole = all(own.isdigit() for own in following if looks_like_data(own))
        return not (steps == {1} or (min(steps) > 0 and not is_whole))
    return True
