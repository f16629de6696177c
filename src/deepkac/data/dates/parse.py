"""A column of text as dates in UTC, or as durations."""

import contextlib
import re

import numpy as np
import pandas as pd
import pyarrow as pa

from deepkac.core.errors import InputError
from deepkac.data.dates.calendar import LEAP_YEAR, ORDERS, Days, days_from, read_days
from deepkac.data.dates.clock import split_clock, time_of_day, utc_offsets
from deepkac.data.dates.cycles import count_turns
from deepkac.data.options import Options
from deepkac.data.table import BadCell, encode, matches

_DAY = np.timedelta64(1, "D")
_ROLES = {"d": "d", "m": "m", "b": "m", "B": "m", "y": "y", "Y": "y"}
# The values of the distinct texts, and the "day" or "year" that they lack, if any.
type Reading = tuple[np.ndarray, str | None]


def read_dates(
    codes: np.ndarray, texts: pa.Array, owner: np.ndarray, options: Options
) -> dict[str, np.ndarray]:
    """Each row's time in every `date_format` that fits. Row i holds `texts[codes[i]]`, of unit `owner[i]`."""
    try:
        readings = _readings(texts, options.date_format)
    except BadCell as bad:
        raise BadCell((codes == bad.row).argmax(), bad.fault) from None
    return {
        spelling: _completed(values[codes], lacking, owner, options.row_order)
        for spelling, (values, lacking) in readings.items()
    }


def only_reading(readings: dict[str, np.ndarray]) -> np.ndarray:
    (first, dates), *others = readings.items()
    for spelling, other in others:
        if (other != dates).any():
            raise BadCell(
                (other != dates).argmax(),
                "whose day, month and year can be read in two ways, and no other date settles which. "
                f'Pass date_format="{first}" or "{spelling}".',
            )
    return dates


def _readings(texts: pa.Array, spelling: str | None) -> dict[str, Reading]:
    if spelling is None:
        for kind in (pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")):
            with contextlib.suppress(pa.ArrowInvalid):  # ISO 8601 needs none of the slower work below
                return {"": (texts.cast(kind).to_numpy(zero_copy_only=False), None)}
        if matches(texts, r"^-?\d+ days?,? |^-?P(T?[\d.]+[DHMS])+$").any():
            spans = pd.to_timedelta(texts.to_pylist(), errors="coerce").to_numpy()
            _refuse(np.isnat(spans), spelling)
            return {"": (spans, None)}
        return _by_parts(texts, spelling, None)
    if spelling in ("%H:%M", "%M:%S"):  # strptime stops at 23 hours and 59 minutes
        return _by_parts(texts, spelling, None)
    values, lacking = _by_format(texts.to_pylist(), spelling)
    order = "".join(_ROLES.get(code, "") for code in re.findall("%-?(.)", spelling))
    if np.isnat(values).any() and order in ORDERS.get(len(order), ()):
        return _by_parts(texts, spelling, order)  # the format then settles the order alone
    _refuse(np.isnat(values), spelling)
    return {spelling: (values, lacking)}


def _by_format(texts: list[str], spelling: str) -> Reading:
    has_date, has_year = (bool(re.search(f"%[{codes}]", spelling)) for codes in ("dmbBjyYGcx", "yYGcx"))
    has_year |= "%" not in spelling  # pandas knows "ISO8601"
    texts = texts if has_year else [f"{LEAP_YEAR} {text}" for text in texts]
    try:
        read = pd.to_datetime(
            texts, format=spelling if has_year else f"%Y {spelling}", errors="coerce", utc=True
        )
    except (ValueError, re.error) as error:
        raise InputError(f"date_format={spelling!r} cannot be used: {error}") from error
    values = read.tz_localize(None).to_numpy()
    clock = values - values.astype("M8[D]")
    if "%y" in spelling and read.notna().all():
        short = zip(read.year, read.month, read.day, [2] * len(read), strict=True)
        return days_from(list(short)).dates + clock, None
    return (values, None) if has_year else (values, "year") if has_date else (clock, "day")


def _by_parts(texts: pa.Array, spelling: str | None, order: str | None) -> dict[str, Reading]:
    parts = split_clock(texts)
    clock = time_of_day(parts, minutes_first=spelling == "%M:%S")
    if not parts["date"][0].as_py():
        _refuse(matches(parts["date"], "."), spelling)
        if not (is_long := clock > _DAY).any():
            is_of_day = spelling != "%M:%S" and not matches(texts, r"^\d+:\d+[.,]").any()
            return {
                "": ((clock - utc_offsets(parts["zone"], None)) % _DAY, "day") if is_of_day else (clock, None)
            }
        if spelling is None and not matches(parts["second"], ".").any():
            fault = 'which may be hours or minutes. Pass date_format="%H:%M" or "%M:%S".'
            raise BadCell(is_long.argmax(), fault)
        return {"": (clock, None)}
    codes, distinct = encode(parts["date"])

    def reading(days: Days) -> Reading:
        _refuse(days.failures[codes] | (clock > _DAY), spelling)
        local = days.dates[codes] + clock
        return local - utc_offsets(parts["zone"], local), None if days.has_year else "year"

    return {own: reading(days) for own, days in read_days(distinct.to_pylist(), order).items()}


def _refuse(failures: np.ndarray, spelling: str | None) -> None:
    if failures.any():
        fault = f'does not match date_format="{spelling}"' if spelling else "is not a time like the others"
        raise BadCell(
            failures.argmax(),
            f"which {fault}. Correct it, or give the dates' spelling in strftime's codes, as in "
            "date_format='%d.%m.%Y' for 31.12.2020.",
        )


def _completed(values: np.ndarray, lacking: str | None, owner: np.ndarray, order: str | None) -> np.ndarray:
    """Times with the day or the year that the order of the rows gives them."""
    if lacking is None:
        return values
    if lacking == "day":
        return values + count_turns(values / _DAY, owner, order, lacking) * _DAY
    phase = (values - np.datetime64(f"{LEAP_YEAR}-01-01")) / (366 * _DAY)
    turns, months = count_turns(phase, owner, order, lacking), values.astype("M8[M]")
    is_leap_day = values.astype("M8[D]") == np.datetime64(f"{LEAP_YEAR}-02-29")
    years = turns - turns[is_leap_day.argmax()] if is_leap_day.any() else turns + 1
    return (months + (12 * years).astype("m8[M]")).astype(values.dtype) + (values - months.astype("M8[D]"))
