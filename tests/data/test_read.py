import bz2
import dataclasses
import gzip
import inspect
import io
import lzma
import re
import tarfile
import zipfile
from compression import zstd
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from omegaconf import OmegaConf
from pyarrow import csv

import deepkac as dk
from deepkac.data import files
from deepkac.data.text import fields as records
from deepkac.data.text import header
from deepkac.particles import catalogue

NAN = float("nan")
CLEAN = "t,unit,x\n0,a,1.5\n0,b,2.25\n0.5,a,1234.5\n0.5,b,\n2,b,-3\n"
VALUES = [[1.5, 2.25], [1234.5, NAN], [NAN, -3]]
LONG = {"time": "t", "id": "unit", "columns": ["x"]}


@pytest.fixture
def read(tmp_path):
    def read_text(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return dk.read_paths(tmp_path / name, **options)

    return read_text


def assert_holds(paths, values=VALUES, times=(0, 0.5, 2)):
    np.testing.assert_allclose(paths.times, times)
    np.testing.assert_array_equal(paths.values[..., 0], values)


SPELLINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "points between thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "commas between thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",\n", ",NA\n").replace(",", " "),
    "aligned": CLEAN.replace(",\n", ",NA\n").replace(",", "    ").replace("\n", "\n  "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Prices, by unit\n\nExported today\n" + CLEAN,
    "padded title": "x,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n0.5,a", "\n\n,,\n  \n0.5,a") + ",,\n\n",
    "letter case and padding": CLEAN.replace("t,unit,x", " T , Unit , X ").replace("5,a,", "5, A ,"),
    "missing marks and a minus sign": CLEAN.replace("b,\n", "b,N/A\n").replace("-3", "−3"),
    "unordered": "x,unit,t\n-3,b,2\n2.25,b,0.0\n1234.5,a,.5\n1.5,a,0\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("x,", "x"),
    "carriage returns alone": CLEAN.replace("\n", "\r"),
    "a separator's line": "sep=;\n" + CLEAN.replace(",", ";"),
    "quotes after spaces": re.sub("([ab])", r'"\1"', CLEAN).replace(",", ", "),
    "commented header": "# made by savetxt\n# " + CLEAN,
    "comments": CLEAN.replace("\n0.5,a", "\n# a, b, c\n#second day\n0.5,a"),
    "units under the header": CLEAN.replace("x\n", "x\n(s),,m2/s\n"),
    "longer names": CLEAN.replace("x\n", "x\nTime,Unit,Position\nT,Unit,Pos\n"),
    "total and source": CLEAN + "Total,,1235.25\n\nSource: our own,,\nAll rights reserved\n",
    "joined files": CLEAN.replace("\n0.5,a", "\nt,unit,x\n0.5,a"),
    "pasted from a chat": f"```csv\n{CLEAN}```\n",
    "row numbers": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.split())),
    "R's row names": '"t" "unit" "x"\n"1" 0 "a" 1.5\n"2" 0 "b" 2.25\n"3" .5 "a" 1234.5\n"4" 2 "b" -3\n',
    "remarks on two lines": CLEAN.replace("\n", ',"up,\nor ""down"""\n'),
    "accounts": CLEAN.replace("1234.5", '"$1,234.50"').replace("-3", "($3.00)"),
    "percentages": "t,unit,x\n0,a,150%\n0,b,225%\n0.5,a,123450 %\n0.5,b,..\n2,b,-300%\n",
    "Fortran, full width and a minus behind": CLEAN.replace("1.5", "0.15D+01")
    .replace("2.25", "２．２５")
    .replace("-3", "3-"),
    "a stray full stop and invisible marks": CLEAN.replace("2,b", "2,b.").replace("5,a", "5,a\u200b"),
}


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("columns", [["x"], None])
def test_every_spelling_gives_the_same_paths(read, name, columns):
    paths = read(SPELLINGS[name], **LONG | {"columns": columns})
    assert_holds(paths)
    assert paths.units == ["a", "b"]


def test_other_encodings(read):
    assert_holds(read(CLEAN.encode("utf-16"), **LONG, encoding="utf-16"))
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        with pytest.raises(dk.InputError, match="encoding="):
            read(CLEAN.replace("a", "é").encode(encoding), **LONG)


def zipped(content, *names):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names or ("in/data.csv", "__MACOSX/in/._data.csv"):
            archive.writestr(name, content)
    return file.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        (entry := tarfile.TarInfo("data.csv")).size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


PACKERS = {
    "data.csv.gz": gzip.compress,
    "DATA.CSV.GZ": gzip.compress,
    "misnamed.csv": gzip.compress,
    "data.csv.bz2": bz2.compress,
    "data.csv.xz": lzma.compress,
    "data.csv.zst": zstd.compress,
    "data.csv.lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
    "data.csv.zip": zipped,
    "data.tar.gz": tarred,
}


@pytest.mark.parametrize("name", PACKERS)
def test_compressed_files_are_read_unless_cut_short_or_too_large(read, monkeypatch, name):
    packed = PACKERS[name](CLEAN.encode())
    assert_holds(read(packed, name, **LONG))
    with pytest.raises(dk.InputError, match="cut short or damaged"):
        read(packed[:-6], name, **LONG)
    monkeypatch.setattr(files, "FREE_BYTES", 2**10)
    with pytest.raises(dk.InputError, match="unpacks to more than"):
        read(PACKERS[name](b"0" * 2**20), name, **LONG)


def test_archives_and_compressed_arrays(read, tmp_path, monkeypatch):
    several = zipped(CLEAN, "a.csv", "b.csv")
    with pytest.raises(dk.InputError, match=r"member=.*'a\.csv', 'b\.csv'"):
        read(several, "data.zip", **LONG)
    assert_holds(read(several, "data.zip", **LONG, member="b.csv"))
    assert_holds(read(CLEAN, "unpacked_by_a_browser.csv.gz", **LONG))
    assert_holds(read(pd.read_csv(io.StringIO(CLEAN)).to_parquet(), "data.parquet.gzip", **LONG))
    np.save(array := io.BytesIO(), VALUES)
    assert_holds(read(gzip.compress(array.getvalue()), "data.npy.gz", time=[0, 0.5, 2]))
    monkeypatch.setattr(files, "FREE_BYTES", 2**10)
    np.savez_compressed(tmp_path / "zeros.npz", np.zeros(2**17))
    pd.DataFrame({"x": np.zeros(2**20)}).to_parquet(tmp_path / "zeros.parquet")
    for name in ("zeros.npz", "zeros.parquet"):
        with pytest.raises(dk.InputError, match="unpacks to more than"):
            dk.read_paths(tmp_path / name, dt=1)


def test_long_lines_are_read_up_to_the_limits(read, monkeypatch):
    values = np.random.default_rng(0).normal(size=(3, 7000))
    text = pd.DataFrame(values, index=pd.Index([0, 0.5, 2], name="t")).to_csv()
    assert len(text.split()[1]) > 2**17
    assert_holds(read(text, time="t"), values)
    for module, limit in ((files, "MOST_BYTES"), (records, "LONGEST_LINE"), (header, "MOST_COLUMNS")):
        with monkeypatch.context() as patch:
            patch.setattr(module, limit, 2)
            with pytest.raises(dk.InputError, match="limit"):
                read(CLEAN, **LONG)


def test_arrows_threads_are_given_no_python_object(read, monkeypatch):
    """They outlive a failed read, and one that then releases a Python object aborts the program's exit."""
    calls, read_csv = [], csv.read_csv
    monkeypatch.setattr(csv, "read_csv", lambda *given: calls.append(given) or read_csv(*given))
    with pytest.raises(dk.InputError, match="line 7 has 2 fields"):
        read((CLEAN + "3,a\n").encode("utf-16"), **LONG, encoding="utf-16")
    ((source, reading, parsing, _),) = calls
    assert (type(source), reading.encoding, parsing.invalid_row_handler) == (pa.BufferReader, "utf8", None)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("0,1.5,2.25\n0.5,1234.5,\n2,,-3\n", {"time": 0}),
        ("0,a,1.5\n0,b,2.25\n0.5,a,1234.5\n2,b,-3\n", {"time": 0, "id": 1}),
        ("2020-01-01,1.5,2.25\n2020-01-02,1234.5,\n2020-01-03,,-3\n", {"dt": 1}),
        (
            "Rows,3,\nVersion,1.2,\nt,10,20\n0,1.5,2.25\n1,1234.5,\n2,,-3\nExported,2020-01-05\n",
            {"dt": 1, "columns": [10, 20]},
        ),
        ("# a b\n1.5 2.25\n1234.5 nan\nnan -3\n", {"dt": 1}),
        ("0,1\n1.5,2.25\n1234.5,\n,-3\n", {"dt": 1}),
        ("Report,,\nt,0.25,0.5\n0,1.5,2.25\n0.5,1234.5,\n2,,-3\n", {"time": "t"}),
        ("7,8,9\nt,a,b\n0,1.5,2.25\n0.5,1234.5,\n2,,-3\n", {"time": "t", "header": 2}),
        (
            "t:a:b\n0:1.5:2.25\n0.5:1234.5:-999.0\n2:?:-3\n",
            {"time": "t", "separator": ":", "missing": [-999, "?"]},
        ),
        (
            "d,a,b\n,-,kg\nMon,1.5,2.25\nTue,1234.5,\nWed,,-3\nTotal,1236,-0.75\n",
            {"dt": 1, "columns": ["a", "b"]},
        ),
    ],
)
def test_the_header_is_told_from_the_data(read, text, options):
    np.testing.assert_array_equal(read(text, **options).values[..., 0], VALUES)


def test_a_single_column_and_a_table_with_no_header(read):
    assert_holds(
        read('Report for 2020\n""\nx\n1.5\n  \nNA\n""\n3\n', dt=1), [[1.5], [NAN], [NAN], [3]], range(4)
    )
    assert_holds(read("x\n1\n\n3\n\n", dt=1, missing=[""]), [[1], [NAN], [3]], range(3))
    assert_holds(read("0,1\n0.5,1.25\n", time=0, header=0), [[1], [1.25]], [0, 0.5])


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%Y%m%d",
        "%d %B %Y",
        '"%b %d, %Y"',
        "%d-%b-%y",
        "%Y/%m/%d %H:%M",
        "%m/%d/%y %I:%M:%S %p",
        "%d%b%Y:%H:%M:%S",
        "%a %b %d %H:%M:%S UTC %Y",
        '"%A, %B %dth, %Y"',
        "%Y年%m月%d日",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d%H%M",
        "%Y%j",
        "%G-W%V-%u",
        "%d.%m.%Y %H.%M",
    ],
)
def test_dates_in_any_spelling(read, spelling):
    dates = pd.to_datetime(["2020-01-02", "2020-01-16", "2020-03-05"]).strftime(spelling)
    text = "day,a\n" + "".join(f"{date},{value}\n" for date, value in zip(dates, [1, 4, 2], strict=True))
    paths = read(text, time="day", time_unit="weeks")
    assert_holds(paths, [[1], [4], [2]], [0, 2, 9])
    assert (paths.time_unit, paths.place([1, 0])) == ("week", "2020-01-16, unit a")


def series(times):
    """A table whose value in each row is the square of the row's number."""
    return "when;x\n" + "".join(f"{time};{row * row},5\n" for row, time in enumerate(times.split("|")))


@pytest.mark.parametrize(
    ("times", "dates", "spelling"),
    [
        ("30/12/68|31/12/68|01/01/69", "1968-12-30|1968-12-31|1969-01-01", None),
        ("30/12/68|01/01/69", "1968-12-30|1969-01-01", "%d/%m/%y"),
        ("12/31/26|12/31/60|12/31/99|12/30/24", "1926-12-31|1960-12-31|1999-12-31|2024-12-30", None),
        ("Nov-68|Dec-68|Jan-69", "1968-11|1968-12|1969-01", None),
        ("Nov-20|Dec-20|Jan-21", "2020-11|2020-12|2021-01", None),
        ("99-12-31|00-01-01", "1999-12-31|2000-01-01", None),
        ("2020.11|2020.12|2021.01", "2020-11|2020-12|2021-01", None),
        ("2020.09|2020.1|2020.11", "2020-09|2020-10|2020-11", None),
        ("2020.1|2020.9|2020.10", "2020-01|2020-09|2020-10", None),
        ("2020.3|2020.4|2021.1", "2020-07|2020-10|2021-01", None),
        ("11.2020|12.2020|01.2021", "2020-11|2020-12|2021-01", None),
        ("11.202|12.202|1.2021", "2020-11|2020-12|2021-01", None),
        ("202012|202101", "2020-12|2021-01", None),
        ("201230|201231|210101", "2020-12-30|2020-12-31|2021-01-01", "%y-%m-%d"),
        ("201230|210101", "2020-12-30|2021-01-01", "%y%m%d"),
        ("30122020|31122020|1012021", "2020-12-30|2020-12-31|2021-01-01", None),
        ("2020010123|2020010124|2020010201", "2020-01-01T23|2020-01-02T00|2020-01-02T01", None),
        ("2020M11|2020:12|2021-m1", "2020-11|2020-12|2021-01", None),
        ("2020Q4|Q1 2021|2021-Q2|3Q2021", "2020-10|2021-01|2021-04|2021-07", None),
        ("2020 Dec|Januar 2021|März 2021", "2020-12|2021-01|2021-03", None),
        ("31. Dez. 2020|1 févr. 2021|2021-03-01", "2020-12-31|2021-02-01|2021-03-01", None),
        ("31-Dec|1-Jan", "2001-12-31|2002-01-01", None),
        ("30-Dec|31-Dec|01-Jan", "2001-12-30|2001-12-31|2002-01-01", None),
        ("Dec 30|Dec 31|Jan 01", "2001-12-30|2001-12-31|2002-01-01", None),
        ("31/12|29/02|01/03", "1999-12-31|2000-02-29|2000-03-01", None),
        ("31-Dec|1-Jan", "2001-12-31|2002-01-01", "%d-%b"),
        ("2020-01-01 12:00 UTC+0100|2020-01-01 12:00 GMT-1", "2020-01-01T11|2020-01-01T13", None),
        ("2020-01-01 12:00 GMT+5:30|2020-01-01T12:00Z", "2020-01-01T06:30|2020-01-01T12", None),
        ("2020-10-25 02:30 CEST|2020-10-25 02:30 CET", "2020-10-25T00:30|2020-10-25T01:30", None),
        ("1/2/2020 02:30 CEST|1/2/2020 02:30 CET", "2020-02-01T00:30|2020-02-01T01:30", "%d/%m/%Y"),
        ("2020-01-01 12:00 IST|2020-01-01 13:00 IST", "2020-01-01T12|2020-01-01T13", None),
        ("2020-01-01 12:00 Europe/Paris|2020-07-01 12:00 Europe/Paris", "2020-01-01T11|2020-07-01T10", None),
        ("Wed Jan 01 2020 12:00:00 GMT+0100 (CET)|1 Jan 2020 3 PM +00", "2020-01-01T11|2020-01-01T15", None),
        ("43831|43831,5", "2020-01-01|2020-01-01T12", "excel"),
        ("1577836800|1577836860", "2020-01-01|2020-01-01T00:01", "unix"),
    ],
)
def test_awkward_dates_are_read_rightly(read, times, dates, spelling):
    paths = read(series(times), time="when", time_unit="day", date_format=spelling)
    expected = np.array(dates.split("|"), "M8[s]")
    np.testing.assert_array_equal(paths.dates, expected)
    assert_holds(
        paths, np.arange(len(expected))[:, None] ** 2 + 0.5, (expected - expected[0]).astype(float) / 86400
    )


@pytest.mark.parametrize(
    "times", [[2020.09, 2020.1, 2020.11], [11.2020, 12.2020], [202012, 202101], [2020010123, 2020010200]]
)
def test_dates_that_look_like_numbers_are_never_taken_for_them_in_silence(times):
    frame = pd.DataFrame({"when": times, "x": np.arange(len(times)) ** 2})
    with pytest.raises(dk.InputError, match=r'time_unit=.*date_format="number"'):
        dk.read_paths(frame, time="when")
    assert dk.read_paths(frame, time="when", time_unit="hour").times[1] in (1, 30 * 24, 31 * 24)
    assert dk.read_paths(frame, time="when", date_format="number").times.tolist() == times


@pytest.mark.parametrize(
    "times",
    [
        "2020.0|2020.25|2020.5",
        "2020.1|2020.2|2020.3",
        "1.25|2.5|3.75",
        "100101|100102|100103",
        "1800000000|1800000060",
    ],
)
def test_numbers_stay_numbers(read, times):
    paths = read(series(times).replace(",", "."), time="when")
    assert paths.times.tolist() == [float(time) for time in times.split("|")]


@pytest.mark.parametrize(
    ("times", "minutes", "options"),
    [
        ("09:58|09:59|10:01", [598, 599, 601], {}),
        ("11:58:00 AM|12:00:30 PM|1:00 p.m.", [718, 720.5, 780], {}),
        ("23:59:00|00:00:00", [1439, 1440], {}),
        ("23:59|00:00", [1439, 1440], {"date_format": "%H:%M"}),
        ("11:59 PM|12:00 AM", [1439, 1440], {"date_format": "%I:%M %p"}),
        ("00:01|00:00|23:59", [1441, 1440, 1439], {}),
        ("00:00|12:00|00:00|12:00|24:00", [0, 720, 1440, 2160, 2880], {}),
        ("08:00|22:00", [480, 1320], {}),
        ("11:00|09:00|10:00", [660, 540, 600], {}),
        ("00:01|23:58|23:59|23:57|00:00", [1441, 1438, 1439, 1437, 1440], {}),
        ("09:00|12:00|17:00|09:30|13:00", [540, 720, 1020, 2010, 2220], {"row_order": "oldest_first"}),
        ("09:00|12:00|17:00|09:30|13:00", [540, 720, 1020, 570, 780], {"row_order": "any"}),
        ("23:00:00|25:00:00", [1380, 1500], {}),
        ("0 days 23:00:00|1 days 01:00:00", [1380, 1500], {}),
        ("00:30|58:30", [0.5, 58.5], {"date_format": "%M:%S"}),
        ("00:01.5|58:30.0", [0.025, 58.5], {}),
    ],
)
def test_times_of_day_go_on_past_midnight(read, times, minutes, options):
    paths = read(series(times), time="when", time_unit="minute", **options)
    assert_holds(paths, np.argsort(minutes)[:, None] ** 2 + 0.5, sorted(minutes))


@pytest.mark.parametrize("by", [["t", "unit"], ["unit", "t"]])
@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize(("start", "hours", "late"), [(22, 5, 3), (0, 24, 15), (12, 60, 0)])
def test_units_pass_midnight_together_however_rows_are_sorted(by, ascending, start, hours, late):
    rows = [
        (t, unit, t * t)
        for t in range(start, start + hours)
        for unit in "ab"
        if unit == "a" or t >= start + late
    ]
    frame = pd.DataFrame(rows, columns=["t", "unit", "x"]).sort_values(by, ascending=ascending)
    clean = dk.read_paths(frame, **LONG)
    paths = dk.read_paths(frame.assign(t=[f"{t % 24}:00" for t in frame.t]), **LONG, time_unit="hour")
    assert_holds(paths, clean.values[..., 0], clean.times)


@pytest.mark.parametrize(
    "days",
    [
        "2020-01-03|2020-01-02|2020-01-01",
        "03/01/2020|02/01/2020|01/01/2020",
        "202101|202012|202011",
        "2-Jan|1-Jan|31-Dec",
        "2020-01-03|unknown|2020-01-01",
    ],
)
def test_with_dt_the_newest_row_may_come_first(read, days):
    assert_holds(read(series(days), columns="x", dt=1), [[4.5], [1.5], [0.5]], range(3))
    assert_holds(
        read(series(days), columns="x", dt=1, row_order="oldest_first"), [[0.5], [1.5], [4.5]], range(3)
    )


def test_columns_of_dates_and_times_are_joined(read):
    text = "x,Date,Time\n1,2020-01-03,23:00\n4,2020-01-06,00:00\n"
    assert_holds(read(text, time=["date", "time"], time_unit="hour"), [[1], [4]], [0, 49])
    with pytest.raises(dk.InputError, match=re.escape("time=['Date', 'Time']")):
        read(text, time="time", columns="x", time_unit="hour")
    frame = pd.DataFrame({"year": [2020, 2021], "month": [12, 1], "x": [1, 4]})
    assert_holds(dk.read_paths(frame, time=["year", "month"], time_unit="day"), [[1], [4]], [0, 31])


def test_with_dt_only_times_reverse_the_rows(read):
    assert_holds(
        read(",T,time left,x\n2,9,3,1\n1,8,2,4\n0,5,1,2\n", columns="x", dt=1), [[1], [4], [2]], range(3)
    )
    assert_holds(read(",x\n2002,1\n2001,4\n2000,2\n", dt=1), [[2], [4], [1]], range(3))


def test_with_dt_each_unit_is_reversed_and_so_is_a_frame(read):
    text = "year,born,u,x\n2001,1/1/1970,a,1\n2000,1/1/1970,a,2\n2001,2/1/1970,b,3\n2000,2/1/1970,b,5\n"
    assert_holds(read(text, id="u", columns="x", dt=1), [[2, 5], [1, 3]], [0, 1])
    frame = pd.DataFrame(VALUES, index=pd.date_range("2020", periods=3))[::-1]
    assert_holds(dk.read_paths(frame, dt=1), times=range(3))
    assert_holds(dk.read_paths(frame.to_numpy(), dt=1, row_order="newest_first"), times=range(3))


def test_ids_that_differ_in_case_are_two_units_only_if_they_share_a_time(read, tmp_path):
    text = "t,unit,x\n0,aB,1\n0,Ab,2\n1,aB,3\n0,c,4\n1,C,5\n0,7,6\n1,7.0,7\n"
    paths = read(text, **LONG)
    assert paths.units == ["7", "Ab", "aB", "c"]
    assert_holds(paths, [[6, 2, 1, 4], [7, NAN, 3, 5]], [0, 1])
    read(text, **LONG, exact_ids=True).save(tmp_path / "saved.csv")
    assert dk.read_paths(tmp_path / "saved.csv").units == ["7", "Ab", "aB", "C", "c"]
    assert read("t,unit,x\n0,1.1,1\n1,1.10,2\n0,007,3\n1,7,4\n", **LONG).units == ["7", "007", "1.1", "1.10"]
    assert read("t,unit,x\n0,a,1\n1,Total,2\n", **LONG).units == ["a", "Total"]


def test_wide_tables_and_rows_in_file_order(read):
    wide = "t,a,b\n0,1.5,2.25\n0.5,1234.5,\n2,,-3\n"
    assert_holds(read(wide, time="t"))
    assert_holds(read(wide + ",,\n", columns=["a", "b"], dt=2), times=[0, 2, 4])
    assert read(wide, time="t", layout="single").values.shape == (3, 1, 2)
    assert_holds(read("1.5,2.25\n1234.5,nan\nnan,-3\n", dt=1), times=[0, 1, 2])
    assert_holds(read("x\n1,5\n2,25\n3\n", dt=1), [[1.5], [2.25], [3]], [0, 1, 2])
    assert_holds(read("a,b\n1,2\n,\n5,3\n,\n", dt=1), [[1, 2], [NAN, NAN], [5, 3]], [0, 1, 2])
    assert_holds(read("u,x\n2,5\n10,6\n2,7\n10,8\n", id="u", columns="x", dt=1), [[5, 6], [7, 8]], [0, 1])


def test_ids_match_however_accents_are_encoded_and_a_lone_row_is_noted(read):
    paths = read("t,unit,x\n0,\u00e9,1\n1,e\u0301,2\n1,e.,3\n", **LONG)
    assert_holds(paths, [[NAN, 1], [3, 2]], [0, 1])
    assert "1 unit(s) have one row only" in paths.notes[-1]


def test_frames_and_arrays(tmp_path):
    frame = pd.DataFrame(VALUES, index=pd.date_range("2020-01-01", periods=3, freq="12h", tz="Asia/Tokyo"))
    assert_holds(dk.read_paths(frame, time="time", time_unit="day"), times=[0, 0.5, 1])
    assert_holds(dk.read_paths(np.array(VALUES)[::-1], time=[2, 0.5, 0]))
    assert_holds(dk.read_paths(np.ma.masked_equal([[1, 9], [2, 3]], 9), dt=1), [[1, NAN], [2, 3]], [0, 1])
    np.savez(tmp_path / "a.npz", t=[0, 0.5, 2], x=VALUES)
    assert_holds(dk.read_paths(tmp_path / "a.npz"))
    rounded = pd.DataFrame({"t": [0, 0, 0.3, 0.1 + 0.2], "unit": [1, 2, 1, 2], "x": [1, 2, 3, 4]})
    assert_holds(dk.read_paths(rounded, **LONG), [[1, 2], [3, 4]], [0, 0.3])


@pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])
@pytest.mark.parametrize("replicates", [None, 2])
def test_what_simulate_writes_fit_reads(tmp_path, suffix, replicates):
    model = catalogue.delay(dim=2)
    paths = dk.simulate(model, particles=12, steps=40, horizon=2, keep=2, replicates=replicates)
    paths.save(tmp_path / f"paths.{suffix}")
    again = dk.read_paths(tmp_path / f"paths.{suffix}")
    torch.testing.assert_close(again.values.float(), paths.values, rtol=0, atol=0)
    assert (again.scheme, again.names) == (paths.scheme, paths.names)
    assert dk.fit(model, again).log_likelihood == pytest.approx(dk.fit(model, paths).log_likelihood, abs=1e-3)


@pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])
def test_dates_and_ids_survive_saving(read, tmp_path, suffix):
    paths = read(
        "d,u,x\n2020-01-01,NA,1\n2020-01-03,NA,2\n2020-01-03,007,5\n", time="d", id="u", time_unit="day"
    )
    paths.save(tmp_path / f"saved.{suffix}")
    again = dk.read_paths(tmp_path / f"saved.{suffix}")
    assert_holds(again, [[NAN, 1], [5, 2]], [0, 2])
    assert (again.units, again.time_unit) == (["007", "NA"], "day")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, LONG | {"columns": ["y"]}, "no column 'y'.*'t', 'unit', 'x'"),
        (CLEAN.replace("\n2,b,-3", "\n\n2,b,oops"), LONG, "line 7, column 'x' holds 'oops'"),
        (CLEAN.replace("-3", '"3,5"'), LONG, "line 6, column 'x' holds '3,5'"),
        (CLEAN + "0.50,a,7\n", LONG, r"line 4 and data.csv line 7 are duplicates.*id a"),
        (CLEAN, {"time": "t", "columns": "x"}, "name their column as `id`"),
        (CLEAN, {"id": "unit"}, "no times"),
        (CLEAN, LONG | {"dt": 1}, "not both"),
        (CLEAN + "3,a\n", LONG, "line 7 has 2 fields"),
        (CLEAN + ",a,1\n", LONG, "line 7, column 't' has no time"),
        (CLEAN + "soon,a,1\n", LONG, "line 7, column 't' holds 'soon'"),
        (CLEAN + "3,7,1\n3,7.0,2\n", LONG, "line 7 and data.csv line 8 are duplicates"),
        (CLEAN.replace("\n2,b", "\nPart two\n2,b"), LONG, "line 6 has 1 fields"),
        (CLEAN.replace("-3", "3%"), LONG, "line 6.*percentages"),
        (CLEAN.replace("-3", "$3").replace("1.5", "€1"), LONG, "line 6.*another currency"),
        (CLEAN.replace("-3", "2²"), LONG, "line 6.*not a number"),
        ('t,x,note\n0,1,"a\n1,2,b\n2,3,c\n', {"time": "t", "columns": "x"}, "line 2 opens a quotation"),
        ('t,x,note\n0,1,"\n1,2,b\n2,3,"\n', {"time": "t", "columns": "x"}, "line 2 opens a quotation"),
        ('t,x,note\n0,1,"a\nb"\n1,?,c\n', {"time": "t"}, "line 4.*`missing`"),
        ("x\n#DIV/0!\n1\n5\n", {"dt": 1}, "line 2.*not a number"),
        ("a,b\n?,1\n?,2\n3,7\n9,4\n5,5\n", {"dt": 1}, "line 2.*not a number"),
        ("x\nabout 1.5\n1\n5\n", {"dt": 1}, "line 2.*not a number"),
        ("t,u,x\n0,a,1\n1,a,2\n2,b,5\n3,b,1\n", {"time": "t"}, "column 'u'.*`id`"),
        ("u,x\naB,1\nAb,2\naB,5\nAb,3\n", {"id": "u", "dt": 1}, "exact_ids=True"),
        (series("2020-01-02|2020-01-01|2020-01-03"), {"dt": 1}, "by 'when'.*row_order="),
        *(
            (series(times), {"time": "when", "time_unit": "day"}, message)
            for times, message in [
                ("09:00|12:00|17:00|09:30|13:00", "line 5.*another day.*row_order="),
                ("00:30|58:30", 'line 3.*"%H:%M" or "%M:%S"'),
                ("Dec-19|Dec-20|Dec-21", 'date_format="%b-%d" or "%b-%y"'),
                ("20-01-13|20-01-14|20-02-01", 'date_format="%d-%m-%y" or "%y-%m-%d"'),
                ("2020-02-28|2020-02-30", "line 3.*not a time"),
                ("2020-02-28|today", "line 3.*not a time"),
                ("2020-01-01 12:00 IST|2020-01-01 13:00 CET", "line 2.*IST is not known"),
                ("43831|43832", 'date_format="excel"'),
            ]
        ),
        (CLEAN, LONG | {"time_unit": "year"}, "plain numbers"),
        ("t,x,x\n0,1,2\n", {"time": "t", "columns": "x"}, "2 columns are called"),
        ("t;x\n0;1,234\n1;2,500\n", {"time": "t"}, "decimal="),
        ("t,x\n01/02/2020,1\n01/03/2020,2\n", {"time": "t", "time_unit": "day"}, "read in two ways"),
        ("t,x\n2020-01-01,1\n2020-01-02,2\n", {"time": "t"}, "time_unit="),
        ("t,x\n2020-01-01,1\n02/01/2020,2\n", {"time": "t", "time_unit": "day"}, "line 3"),
        ("t,x\n20200131,1\n20200201,2\n", {"time": "t"}, "time_unit="),
        ("n,x\n1,5\n2,3\n3,4\n4,9\n", {"dt": 1}, "Column 'n' looks like"),
        ("t,unit,x\n", LONG, "no rows"),
        ("", LONG, "empty"),
        ('# deepkac_paths {"format": 99}\n' + CLEAN, LONG, "Upgrade"),
    ],
)
def test_bad_files_name_the_place_and_the_remedy(read, text, options, message):
    with pytest.raises(dk.InputError, match=message):
        read(text, **options)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{"x": 1}]), allow_pickle=True)
    with pytest.raises(dk.InputError, match="pickled"):
        dk.read_paths(tmp_path / "objects.npy", dt=1)


def test_units_with_times_of_their_own_are_refused_before_they_fill_the_memory():
    frame = pd.DataFrame({"t": np.arange(30_000.0), "unit": np.arange(30_000) // 2, "x": 1.0})
    with pytest.raises(dk.InputError, match="common grid"):
        dk.read_paths(frame, **LONG)


def test_a_thinned_frame_gets_the_correction_for_its_new_step():
    paths = dk.simulate(catalogue.linear(), particles=20, steps=40, horizon=4)
    frame = paths.to_frame()
    thinned = dk.read_paths(frame[frame.time.isin(frame.time.unique()[::4])])
    expected = dataclasses.replace(paths, times=paths.times[::4], values=paths.values[::4])
    assert dk.fit(catalogue.linear(), thinned).parameters == dk.fit(catalogue.linear(), expected).parameters
    assert "with 4 euler step" in str(dk.fit(catalogue.linear(), thinned))


def test_the_formats_that_an_ambiguous_date_suggests_can_be_used():
    frame = pd.DataFrame({"day": ["01.01.2015", "01.02.2015", "01.03.2015"], "x": [1.0, 3.0, 2.0]})
    with pytest.raises(dk.InputError, match=re.escape('date_format="%d.%m.%Y" or "%m.%d.%Y"')):
        dk.read_paths(frame, time="day", time_unit="day")
    with pytest.raises(dk.InputError, match="does not match date_format"):
        dk.read_paths(frame, time="day", time_unit="day", date_format="DD.MM.YYYY")
    months = frame.assign(day=["01/2015", "02/2015", "03/2015"])
    assert dk.read_paths(months, time="day", time_unit="day").times.tolist() == [0, 31, 59]


def test_labels_that_look_like_formulas_are_saved_as_text_and_read_back(tmp_path):
    units = ["=1+1", "@home"]
    paths = dk.Paths(times=torch.arange(3.0), values=torch.rand(3, 2, 1), units=units, coordinates=["+x"])
    paths.save(tmp_path / "paths.csv")
    assert not re.search('"[=+@]', (tmp_path / "paths.csv").read_text())
    again = dk.read_paths(tmp_path / "paths.csv")
    assert (again.units, again.names) == (units, ["+x"])


def test_the_command_line_has_every_option():
    config = OmegaConf.load(Path(__file__).parents[2] / "conf/task/estimate.yaml")
    assert {*config.data} - {"path"} == {*inspect.signature(dk.read_paths).parameters} - {"source"}
