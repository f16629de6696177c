"""Days of the calendar, from text in any usual order of day, month and year."""

import datetime
import re
from dataclasses import dataclass

import numpy as np

LEAP_YEAR = 2000  # holds dates that have no year, until their order gives them one
_LAST_SHORT_YEAR = 2039
_MONTHS = [  # English, German, French and Spanish
    re.compile(pattern)
    for pattern in (
        "jan(uary?|v|vier)?|jän(ner)?|ene(ro)?",
        "feb(ruary?|rero)?|f[eé]v(r|rier)?",
        "mar(ch|s|zo)?|märz?|mrz",
        "apr(il)?|a[bv]r(il)?",
        "mayo?|mai",
        "jun(e|io?)?|juin",
        "jul(y|io?)?|juil(l|let)?",
        "aug(ust)?|ao[uû]t|ago(sto)?",
        "sep(t|tember|ti?embre)?",
        "o[ck]t(ober|[ou]bre)?",
        "nov(ember|i?embre)?",
        "d[eé][cz](ember|embre)?|dic(iembre)?",
    )
]
_TOKEN = re.compile(r"[0-9]+|[^\W\d_]+")
_FILLER = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|er|of|at|de|[年月日]"
)
_PERIOD = re.compile(r"(?P<year>\d{4})\W?(?P<kind>[mqhswd])(?P<count>\d{1,3})(-(?P<weekday>\d))?")
_PERIOD_FIRST = re.compile(r"^(?:([qhw]\d\d?)|(\d)(q))\W*(\d{4})$")
_MONTHS_IN = {"m": 1, "q": 3, "h": 6, "s": 6}
ORDERS = {3: ("dmy", "mdy", "ymd"), 2: ("dm", "md", "my", "ym")}


@dataclass(frozen=True)
class Days:
    """One reading of some texts, with NaT where it fails."""

    dates: np.ndarray
    has_year: bool

    @property
    def failures(self) -> np.ndarray:
        return np.isnat(self.dates)

    @property
    def length(self) -> int:
        """The days from each date to the next, added up."""
        return int(np.abs(np.diff(self.dates).astype(int)).sum())


def read_days(texts: list[str], order: str | None = None) -> dict[str, Days]:
    """The readings of texts in lower case, by their format. If none fits all, the one that fits most."""
    tokens = [_tokens(text) for text in texts]
    orders = [order] if order else ORDERS.get(len(tokens[0]), ORDERS[3])
    readings = {own: days_from([_fields(parts, own) for parts in tokens]) for own in orders}
    whole = {own: days for own, days in readings.items() if not days.failures.any()}
    if not whole:
        return {"": min(readings.values(), key=lambda days: days.failures.sum())}
    return {_format(texts[0], own): whole[own] for own in _usual(whole, tokens[0])}


def days_from(fields: list[tuple[int, int, int, int] | None]) -> Days:
    """From the year, month, day and number of digits in the year."""
    year, month, day, digits = np.array([own or (LEAP_YEAR, 0, 0, -1) for own in fields]).T
    if (short := digits == 2).any():
        year[short] = _with_centuries(year[short] % 100)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    dates = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    has_year = bool((digits > 0).any())
    is_valid = (month >= 1) & (month <= 12) & (dates.astype("M8[M]") == months) & ((digits > 0) == has_year)
    return Days(np.where(is_valid, dates, np.datetime64("NaT", "D")), has_year)


def _with_centuries(years: np.ndarray) -> np.ndarray:
    """Years of two digits follow the rows' order, or else take the shortest span that holds them all."""
    steps = (np.diff(years, prepend=years[0]) + 50) % 100 - 50
    if steps.min() == 0 or steps.max() == 0:
        years = years[0] + steps.cumsum()
    else:
        distinct = np.unique(years)
        years = years + 100 * (years < distinct[np.diff(distinct, prepend=distinct[-1] - 100).argmax()])
    return years + (_LAST_SHORT_YEAR - years.max()) // 100 * 100


def _tokens(text: str) -> list[str]:
    """Numbers and words. A month's name is given as its number after an @."""
    if period := _PERIOD.fullmatch(_PERIOD_FIRST.sub(r"\4\1\3\2", text)):
        text = _first_day(int(period["year"]), period["kind"], int(period["count"]), period["weekday"])
    return [
        token if token.isdigit() else _month(token)
        for token in _TOKEN.findall(text)
        if not _FILLER.fullmatch(token)
    ]


def _month(word: str) -> str:
    return next((f"@{n}" for n, name in enumerate(_MONTHS, 1) if name.fullmatch(word)), "@0")


def _first_day(year: int, kind: str, count: int, weekday: str | None) -> str:
    """Of a month, quarter, half-year, ISO week or day of the year."""
    if kind in _MONTHS_IN:
        return f"{year} {(count - 1) * _MONTHS_IN[kind] + 1} 1" if count else ""
    try:
        if kind == "w":
            return str(datetime.date.fromisocalendar(year, count, int(weekday or 1)))
        date = datetime.date(year, 1, 1) + datetime.timedelta(count - 1)
    except ValueError, OverflowError:
        return ""
    return str(date) if date.year == year else ""


def _fields(tokens: list[str], order: str) -> tuple[int, int, int, int] | None:
    """`order` applies only where a year of four digits or a month's name does not settle it."""
    is_year = [len(token) == 4 for token in tokens]
    if len(tokens) == 2 and any(is_year):
        order = "ym" if is_year[0] else "my"
    elif len(tokens) == 3 and (is_year[0] or tokens[0][0] == "@"):
        order = "ymd" if is_year[0] else "mdy"
    elif len(tokens) == 3 and tokens[1][0] == "@" and (is_year[2] or order == "mdy"):
        order = "dmy"
    if len(order) != len(tokens):
        return None
    parts = dict(zip(order, tokens, strict=True))
    year, month, day = parts.get("y", ""), parts["m"].removeprefix("@"), parts.get("d", "1")
    if not (year + day).isdecimal() or len(year) not in (0, 2, 4) or len(month) > 2 or len(day) > 2:
        return None
    return int(year or LEAP_YEAR), int(month), int(day), len(year)


def _usual(whole: dict[str, Days], sample: list[str]) -> list[str]:
    """The orders without those that custom or the dates' spacing rules out."""
    orders, is_named = list(whole), any(token[0] == "@" for token in sample)
    for rare in ("ymd", "ym"):  # a year of two digits seldom comes first
        if rare in orders and len(orders) > 1:
            shortest = min(whole[own].length for own in orders if own != rare)
            if is_named or rare == "ym" or whole[rare].length >= shortest:
                orders.remove(rare)
    if "my" in orders and len(orders) > 1 and not whole[orders[0]].has_year:  # Dec-20 is a month or a day
        daily = [own for own in orders if own != "my" and _runs_by_days(whole[own], whole["my"])]
        is_one_month = len(set(whole["my"].dates.astype("M8[M]").astype(int) % 12)) == 1
        orders = daily + ["my"] * (is_one_month or not daily or "dm" in daily)
    return orders


def _runs_by_days(days: Days, months: Days) -> bool:
    steps = (np.diff(days.dates).astype(int) + 183) % 366 - 183
    return abs(steps.sum()) == np.abs(steps).sum() < months.length / 2


def _format(text: str, order: str) -> str:
    """The `date_format` that asks for this order."""
    roles = iter(order)

    def code(match: re.Match[str]) -> str:
        role = "" if _FILLER.fullmatch(match[0]) else next(roles, "")
        if role == "m" and not match[0].isdigit():
            return "%b"
        return "%Y" if role == "y" and len(match[0]) == 4 else f"%{role}" if role else match[0]

    return _TOKEN.sub(code, text)
