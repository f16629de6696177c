"""Delimited text as records and fields. The csv module's limit on a field is shared by the whole process."""

import functools
import re
from collections.abc import Iterator
from typing import TextIO

from deepkac.core.errors import InputError

LONGEST_LINE = 2**24
_QUOTED = r'"((?:[^"]++|"")*+)"'
_OPENING = re.compile(r'(?:^|[,;\t|]) *+"(?:[^"]++|"")*+(")?')


def records(file: TextIO, name: str) -> Iterator[tuple[int, str]]:
    """Each record from the file's start, with the number of its first line. A quoted cell may span lines."""
    file.seek(0)
    lines = enumerate(iter(functools.partial(file.readline, LONGEST_LINE + 1), ""), 1)
    for number, line in lines:
        if len(line) > LONGEST_LINE:
            raise InputError(
                f"{name} line {number} is longer than the limit of {LONGEST_LINE:,} characters. Save the "
                "data with a row for each time and unit, or as npy."
            )
        if "\0" in line:
            raise UnicodeError(f"line {number} holds NUL bytes")
        if line.count('"') % 2 and any(match[1] is None for match in _OPENING.finditer(line)):
            line += _rest_of_cell(lines, f"{name} line {number}")
        yield number, line.removesuffix("\n")


def _rest_of_cell(lines: Iterator[tuple[int, str]], place: str) -> str:
    parts = []
    for _, (_, line) in zip(range(1000), lines, strict=False):
        parts.append(line)
        if line.count('"') % 2:
            return "".join(parts)
    raise InputError(f"{place} opens a quotation that is not closed. Add the closing mark, or delete it.")


def split(record: str, separator: str) -> list[str]:
    """The separator " " stands for any run of spaces and tabs."""
    if '"' not in record:
        return record.split() if separator == " " else [field.strip() for field in record.split(separator)]
    fields = _field(separator).findall(record.strip() + " " if separator == " " else record + separator)
    return [(quoted.replace('""', '"') + plain).strip() for quoted, plain in fields]


@functools.cache
def _field(separator: str) -> re.Pattern[str]:
    mark = r"\s" if separator == " " else re.escape(separator)
    return re.compile(rf" *+(?:{_QUOTED})?+([^{mark}]*+){mark}" + "+" * (separator == " "))


def join(fields: list[str], separator: str) -> str:
    return separator.join('"' + field.replace('"', '""') + '"' for field in fields)
