"""Times given as numbers or as dates."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from deepkac.core.errors import InputError, choose

_DAY_AND_MONTH = re.compile(r"(?<![\d:])\d{1,2}([-/. ])\d{1,2}(?![\d:])")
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
    distinct, positions = np.unique(given, return_inverse=True)
    if given.dtype.kind in "Mm":
        if unit is None:
            raise InputError(
                "The times are dates or durations, and every rate in a model depends on the unit of time. "
                f"Pass time_unit= as one of: {', '.join(SECONDS)}."
            )
        unit, dates = str(unit).lower().removesuffix("s"), distinct if given.dtype.kind == "M" else None
        spans = distinct if dates is None else pd.to_datetime(dates).to_numpy() - dates[0]
        return TimeAxis(
            spans / np.timedelta64(1, "s") / choose("time_unit", unit, SECONDS), positions, dates, unit
        )
    if unit is not None:
        raise InputError(
            f"time_unit={unit!r} is for dates, but the times are plain numbers such as {distinct[0]:g}, "
            "which are used as they are. Leave it out, or say how to read them as dates, as in "
            'date_format="%Y%m%d".'
        )
    distinct = distinct.astype(float)
    # 0.3 and 0.1 + 0.2 are one time.
    is_new = np.diff(distinct, prepend=-np.inf) > 1e-11 * (distinct[-1] - distinct[0])
    return TimeAxis(distinct[is_new], (is_new.cumsum() - 1)[positions])


def no_times(what: str) -> InputError:
    return InputError(f"There are no times. Pass `time` as {what}, or `dt` as the step between rows.")


def compact_date_format(times: np.ndarray) -> str | None:
    """The format in which whole numbers such as 19710201 are all dates, if there is one."""
    for digits, spelling in ((8, "%Y%m%d"), (6, "%Y%m")):
        years = times / 10 ** (digits - 4)
        if ((times % 1 == 0) & (years >= 1800) & (years < 2200)).all() and (len(times) > 12 or digits == 8):
            texts = times.astype(np.int64).astype(str)
            if pd.to_datetime(texts, format=spelling, errors="coerce").notna().all():
                return spelling
    return None


def parse_dates(texts: list[str], spelling: str | None) -> np.ndarray | int:
    """Dates in UTC; or else the position of the first text that is no date, or not spelt like the rest."""
    readings = {spelling: _read(texts, spelling)} if spelling else _guessed_readings(texts)
    whole = {guess: dates for guess, dates in readings.items() if not np.isnat(dates).any()}
    if not whole:
        return int(np.isnat(min(readings.values(), key=lambda dates: np.isnat(dates).sum())).argmax())
    (first, dates), *others = whole.items()
    for guess, other in others:
        if (other != dates).any():
            raise InputError(
                f"The date {texts[(other != dates).argmax()]!r} can be read with the day or the month first, "
                f'and no other date settles which. Pass date_format="{first}" or "{guess}".'
            )
    return dates


def _guessed_readings(texts: list[str]) -> dict[str, np.ndarray]:
    """The texts as read in each spelling that they may have."""
    iso = _read(texts, "ISO8601")
    if not np.isnat(iso[0]) or not texts[0][:4].strip("0123456789"):
        year_first = all(text[:4].isdigit() for text in texts)  # as in 2020Q1 and 2020 Jan 5
        return {"mixed": _read(texts, "mixed")} if year_first and np.isnat(iso).any() else {"ISO8601": iso}
    if all(":" in text[:3] for text in texts):
        return {"clock": pd.to_timedelta(texts, errors="coerce").to_numpy()}
    # pandas warns if a text rules out the order of day and month that it is asked for, so this one does not.
    sample = _DAY_AND_MONTH.sub(r"01\g<1>02", texts[0], count=1)
    guesses = {guess_datetime_format(sample, dayfirst=first) for first in (False, True)} - {None}
    guesses |= {shape.replace("/", mark) for shape in ("%d/%m/%y", "%m/%d/%y", "%m/%Y") for mark in "/.-"}
    readings = {guess: _read(texts, guess) for guess in sorted(guesses | {"%b-%y"})}
    has_named_months = all(any(letter.isalpha() for letter in text[:6]) for text in texts)
    if has_named_months and all(np.isnat(dates).any() for dates in readings.values()):
        return {"mixed": _read(texts, "mixed")}
    return readings


def _read(texts: list[str], spelling: str) -> np.ndarray:
    try:
        return pd.to_datetime(texts, format=spelling, errors="coerce", utc=True).tz_localize(None).to_numpy()
    except ValueError as error:
        raise InputError(f"date_format={spelling!r} cannot be used: {error}") from error
