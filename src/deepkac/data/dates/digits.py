"""Dates that look like numbers: 202012, 2020010123, 2020.11, 11.2020, and counts since an epoch."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepkac.data.table import is_text, matches

EPOCHS = {  # the origin, and the microseconds in one count
    "excel": (np.datetime64("1899-12-30", "us"), 86_400e6),
    "unix": (np.datetime64("1970-01-01", "us"), 1e6),
    "unix_ms": (np.datetime64("1970-01-01", "us"), 1e3),
}
_YEAR, _RECENT = r"((?:18|19|20|21)\d\d)", r"((?:19|20)\d\d)"  # 18 also begins ten digits of Unix time
_MONTH, _DAY = r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_HOUR, _MINUTE = r"([01]\d|2[0-4])", r"([0-5]\d)"
_ANY = r"^(\d{6,14}(\.\d*)?|\d{4}[.,]\d\d?|\d\d?[.,](1[89]|2)\d{0,3})$"
_EVIDENT = {
    _YEAR + _MONTH: r"\1-\2",
    _YEAR + _MONTH + _DAY: r"\1-\2-\3",
    _RECENT + _MONTH + _DAY + _HOUR: r"\1-\2-\3 \4:00",
    _RECENT + _MONTH + _DAY + _HOUR + _MINUTE: r"\1-\2-\3 \4:\5",
    _RECENT + _MONTH + _DAY + _HOUR + _MINUTE + _MINUTE + r"(\.\d+)?": r"\1-\2-\3 \4:\5:\6\7",
    _YEAR + "[.,]" + _MONTH: r"\1-\2",
    r"(0?[1-9]|1[0-2])[.,]" + _YEAR: r"\2-\1",
}
# Counters can look like these, but step evenly, where such dates jump at the end of a month or year.
_LIKELY = {
    _YEAR + r"[.,]([1-4])": r"\1q\2",
    _YEAR + r"[.,]([1-9]|1[0-2])": r"\1-\2",
    _RECENT + r"(00[1-9]|0[1-9]\d|[12]\d\d|3[0-5]\d|36[0-6])": r"\1d\2",
    r"(\d\d)" + _MONTH + _DAY: r"\1-\2-\3",
    r"([0-3]?\d)([0-3]\d)" + _RECENT: r"\1/\2/\3",
}


def spelt_out(distinct: pa.Array, *, expected: bool) -> pa.Array | None:
    """The numbers as dates with separators, if all are dates. `expected` says that the caller wants dates."""
    if not matches(_digits(distinct[:100]), _ANY).all():
        return None
    texts = _with_lost_zeros(pc.replace_substring_regex(_digits(distinct), r"^(\d{6,})\.0*$", r"\1"))
    for pattern, template in (_EVIDENT | _LIKELY).items():
        is_trusted = pattern in _EVIDENT or (expected and "q" not in template)  # 2020.1 may also be January
        if matches(texts, f"^{pattern}$").all() and (is_trusted or _jumps(texts)):
            return pc.replace_substring_regex(texts, f"^{pattern}$", template)
    return None


def _digits(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        return pa.array([f"{value:.15g}" for value in values.drop_null().to_pylist()], pa.string())
    return values if is_text(values) else pa.array(map(str, values.to_pylist()), pa.string())


def _with_lost_zeros(texts: pa.Array) -> pa.Array:
    """A program that took 2020.10 and 11.2020 for numbers wrote 2020.1 and 11.202."""
    if matches(texts, r"^\d{4}[.,](0\d|1[12])$").any() and not matches(texts, r"[.,]([2-9]|10)$").any():
        return pc.replace_substring_regex(texts, r"^(\d{4}[.,]1)$", r"\10")
    if matches(texts, r"^\d\d?[.,](19|20)\d\d?$").any():
        return pc.replace_substring_regex(
            pc.replace_substring_regex(texts, r"[.,]\d+$", r"\0000"), r"([.,]\d{4})0*$", r"\1"
        )
    return texts


def _jumps(texts: pa.Array) -> bool:
    steps = np.diff(np.unique(pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy()))
    return len(steps) > 1 and steps.max() > 2.5 * steps.min()


def since_epoch(counts: np.ndarray, epoch: str) -> np.ndarray:
    origin, scale = EPOCHS[epoch]
    grain = 1000 if epoch == "excel" else 1  # a day's fraction holds no more than milliseconds
    return origin + (np.round(counts * scale / grain) * grain).astype("m8[us]")
