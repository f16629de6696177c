"""Times of day and time zones, which are split from the dates that they follow."""

import re
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deepkac.data.table import BadCell, encode, matches

_WITH_COLONS = {
    "[\u00a0\u202f]": " ",
    "−": "-",
    r"^(\d{8})[t _-]?(\d\d)(\d\d)(\d\d)": r"\1 \2:\3:\4",
    r"(^\d{8}[ _]|\dt)(\d\d)(\d\d)\b": r"\1\2:\3",
    r"^(\d{4})(\d\d)(\d\d)([t ,_]|$)": r"\1-\2-\3\4",
    r"^((?:18|19|20)\d\d):(0[1-9]|1[0-2])$": r"\1-\2",
    r"(\d)t(\d\d)($|[z+])": r"\1 \2:00\3",
    r"(\d)t(\d)": r"\1 \2",
    r"(\d[ _]\d\d?)[.-](\d\d)[.-](\d\d)$": r"\1:\2:\3",
    r"(\d \d\d?)\.(\d\d)$": r"\1:\2",
    r"(^| )(\d\d?)h(\d\d)$": r"\1\2:\3",
    r"(^| )(\d\d?) ?([ap]\.?m)\b": r"\1\2:00 \3",
    r"^(\d{4}-\d\d-\d\d \d\d)$": r"\1:00",
}
_STAMP = (
    r"(?s)^(?P<date>.*?)(?:(?:^|[ ,_:-]+)(?P<hour>\d{1,6}):(?P<minute>[0-5]?\d)"
    r"(?::(?P<second>[0-5]?\d|60))?(?:[.,:](?P<fraction>\d+))? *(?:(?P<half>[ap])\.?m\.?)?"
    r" *(?P<zone>(?:utc|gmt)? ?[+-]\d\d?(?::?\d\d)?|[a-z]{1,5}|[a-z]+/[a-z_/-]+)?"
    r"(?: ?\(.*\)| ?\[.*\]| [a-z]{3,5})?(?P<year> \d{4})?)?$"
)
_OFFSET = re.compile(r"(?:utc|gmt)? ?([+-])(\d\d??)(?::?(\d\d))?")
_HOURS_EAST = {
    **{"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "msk": 3},
    **{"cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2, "eest": 3, "sast": 2},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"akst": -9, "akdt": -8, "hst": -10, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9},
    **{"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
}
_SHARED = {"cst", "bst"}  # also China and Bangladesh, so they are known only beside their other season


def split_clock(texts: pa.Array) -> dict[str, pa.Array]:
    """Each text's date, hour, minute, second, fraction, half of the day and zone; "" for what it lacks."""
    texts = pc.utf8_lower(texts.cast(pa.string()))
    for pattern, replacement in _WITH_COLONS.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    found = pc.extract_regex(texts, _STAMP)
    parts = {field.name: found.field(field.name) for field in found.type}
    return parts | {"date": pc.binary_join_element_wise(parts["date"], parts["year"], "")}


def time_of_day(parts: dict[str, pa.Array], *, minutes_first: bool = False) -> np.ndarray:
    """The time since midnight. 58:30.5 is minutes and seconds, as 58:30 is with `minutes_first`."""
    hour, minute, second = (_whole(parts[key]) for key in ("hour", "minute", "second"))
    is_half = matches(parts["half"], ".")
    if (wrong := is_half & (hour > 12) & matches(parts["half"], "a")).any():
        raise BadCell(wrong.argmax(), "which is no time of the morning. Correct it.")
    hour = np.where(is_half, hour % 12 + 12 * matches(parts["half"], "p"), hour)
    is_short = ~matches(parts["second"], ".") & (minutes_first | matches(parts["fraction"], "."))
    seconds = np.where(is_short, 60 * hour + minute, 3600 * hour + 60 * minute + second)
    unit, digits = ("ns", 9) if matches(parts["fraction"], r"\d{7}").any() else ("us", 6)
    fraction = _whole(pc.utf8_slice_codeunits(pc.utf8_rpad(parts["fraction"], digits, "0"), 0, digits))
    return (seconds * 10**digits + fraction).astype(f"m8[{unit}]")


def _whole(digits: pa.Array) -> np.ndarray:
    return pc.utf8_lpad(digits, 1, "0").cast(pa.int64()).to_numpy()


def utc_offsets(zones: pa.Array, local: np.ndarray | None) -> np.ndarray:
    """How far each zone is ahead of UTC. If all times have one zone, it need not be known."""
    codes, distinct = encode(zones)
    names, seconds = distinct.to_pylist(), np.zeros(len(codes))
    for code, name in enumerate(names):
        if offset := _OFFSET.fullmatch(name):
            seconds[codes == code] = int(offset[1] + "1") * (3600 * int(offset[2]) + 60 * int(offset[3] or 0))
        elif name in _HOURS_EAST and (len(names) > 1 or name not in _SHARED):
            seconds[codes == code] = 3600 * _HOURS_EAST[name]
        elif "/" in name and local is not None and (zone := _place(name)):
            seconds[codes == code] = _offsets_at(local[codes == code], zone)
        elif len(names) > 1:
            fault = f"whose zone {name.upper()} is not known" if name else "which has no zone, as others have"
            raise BadCell((codes == code).argmax(), f"{fault}. Write its offset from UTC, as in +01:00.")
        if np.isnan(seconds).any():
            fault = "which a change of the clocks skips or repeats. Write its offset from UTC, as in +01:00."
            raise BadCell(np.isnan(seconds).argmax(), fault)
    return seconds.astype("m8[s]")


def _place(name: str) -> str | None:
    return next((zone for zone in zoneinfo.available_timezones() if zone.lower() == name), None)


def _offsets_at(local: np.ndarray, zone: str) -> np.ndarray:
    times = pd.DatetimeIndex(local)
    universal = times.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").tz_convert(None)
    return (times - universal).total_seconds().to_numpy()
