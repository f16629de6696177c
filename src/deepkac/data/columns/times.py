"""Times given as numbers or as dates."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from deepkac.core.errors import InputError, choose
from deepkac.data.columns.numbers import parse_numbers
from deepkac.data.dates.digits import EPOCHS, since_epoch, spelt_out
from deepkac.data.dates.parse import read_dates
from deepkac.data.options import Options
from deepkac.data.table import BadCell, encode, is_text

_DAY = 86400.0
SECONDS = {
    "millisecond": 1e-3,
    "second": 1.0,
    "minute": 60.0,
    "hour": 3600.0,
    "day": _DAY,
    "week": 7 * _DAY,
    "month": 365.25 / 12 * _DAY,
    "quarter": 365.25 / 4 * _DAY,
    "year": 365.25 * _DAY,
}


@dataclass(frozen=True)
class TimeAxis:
    """The distinct `times` in order, their `dates` if any, and the position of each given time."""

    times: np.ndarray
    positions: np.ndarray
    dates: np.ndarray | None = None
    unit: str | None = None


def time_axis(given: np.ndarray, unit: str | None) -> TimeAxis:
    """Dates and durations are counted in `unit`, and dates from the first."""
    distinct = np.unique(given)
    positions = np.searchsorted(distinct, given)
    if given.dtype.kind in "Mm":
        if unit is None:
            raise InputError(
                "The times are dates or durations, and every rate in a model depends on the unit of time. "
                f"Pass time_unit= as one of: {', '.join(SECONDS)}. If they are numbers that only look like "
                'dates, pass date_format="number".'
            )
        unit, dates = str(unit).lower().removesuffix("s"), distinct if given.dtype.kind == "M" else None
        days = distinct.astype(np.result_type(distinct, "M8[D]")) if dates is not None else distinct
        spans = days if dates is None else days - days[0]
        return TimeAxis(
            spans / np.timedelta64(1, "s") / choose("time_unit", unit, SECONDS), positions, dates, unit
        )
    if unit is not None:
        raise InputError(
            f"time_unit={unit!r} is for dates, but the times are plain numbers such as {distinct[0]:g}, "
            "which are used as they are. Leave it out, or say how to read them as dates: "
            'date_format="excel" for a spreadsheet\'s serial days, "unix", "unix_ms", or codes such as "%Y".'
        )
    distinct = distinct.astype(float)
    # 0.3 and 0.1 + 0.2 are one time.
    is_new = np.diff(distinct, prepend=-np.inf) > 1e-11 * (distinct[-1] - distinct[0])
    return TimeAxis(distinct[is_new], (is_new.cumsum() - 1)[positions])


def no_times(what: str) -> InputError:
    return InputError(f"There are no times. Pass `time` as {what}, or `dt` as the step between rows.")


def is_temporal(column: pa.Array) -> bool:
    return pa.types.is_temporal(column.type) and not pa.types.is_time(column.type)


def date_texts(distinct: pa.Array, options: Options) -> pa.Array | None:
    """The distinct values of a column as the text of dates, or None if they are to be read as numbers."""
    if options.date_format in ("number", *EPOCHS):
        return None
    is_given = options.date_format is not None
    if options.date_format is None or {"/", "-"} & {*options.date_format}:  # digits alone cannot fit those
        texts = spelt_out(distinct, expected=is_given or options.time_unit is not None)
        if texts is not None:
            return texts
    if (
        is_given
        or pa.types.is_time(distinct.type)
        or (is_text(distinct) and not _begins_with_numbers(distinct))
    ):
        return distinct.cast(pa.string())
    return None


def _begins_with_numbers(texts: pa.Array) -> bool:
    """Whether most of the first values are numbers, with either decimal mark."""
    count = 0
    for row in range(size := min(len(texts), 3)):
        for decimal in ".,":
            with contextlib.suppress(BadCell):
                parse_numbers(texts[row : row + 1], decimal)
                count += 1
                break
    return 2 * count >= size


def read_times(column: pa.Array, owner: np.ndarray, decimal: str, options: Options) -> dict[str, np.ndarray]:
    """Each row's time as a number, date or duration, in every `date_format` that fits."""
    if is_temporal(column):
        return {"": column.to_numpy(zero_copy_only=False)}
    codes, distinct = encode(column)
    if (texts := date_texts(distinct, options)) is not None:
        return read_dates(codes, texts, owner, options)
    try:
        times = parse_numbers(distinct, decimal)
        if (wrong := ~(np.abs(times) < (1e15 if options.date_format in EPOCHS else np.inf))).any():
            raise BadCell(wrong.argmax(), "which is no time.")
    except BadCell as bad:
        raise BadCell((codes == bad.row).argmax(), f"{bad.fault} Correct it, or delete the row.") from None
    return {"": (since_epoch(times, options.date_format) if options.date_format in EPOCHS else times)[codes]}
