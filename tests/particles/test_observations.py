import dataclasses
import gzip
import re

import numpy as np
import pandas as pd
import pytest
import torch

import deepkac as dk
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
}


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("columns", [["x"], None])
def test_every_spelling_gives_the_same_paths(read, name, columns):
    paths = read(SPELLINGS[name], **LONG | {"columns": columns})
    assert_holds(paths)
    assert paths.units == ["a", "b"]


def test_other_encodings_and_compression(read):
    assert_holds(read(CLEAN.encode("utf-16"), **LONG, encoding="utf-16"))
    assert_holds(read(gzip.compress(CLEAN.encode()), "data.csv.gz", **LONG))
    with pytest.raises(dk.InputError, match="encoding="):
        read(CLEAN.replace("a", "é").encode("cp1252"), **LONG)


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
    ],
)
def test_dates_in_any_spelling(read, spelling):
    dates = pd.to_datetime(["2020-01-02", "2020-01-16", "2020-03-05"]).strftime(spelling)
    text = "day,a\n" + "".join(f"{date},{value}\n" for date, value in zip(dates, [1, 4, 2], strict=True))
    paths = read(text, time="day", time_unit="weeks")
    assert_holds(paths, [[1], [4], [2]], [0, 2, 9])
    assert (paths.time_unit, paths.place([1, 0])) == ("week", "2020-01-16, unit a")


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
        (CLEAN + "Total,a,1\n", LONG, "line 7, column 't' holds 'Total'"),
        (CLEAN, LONG | {"time_unit": "year"}, "plain numbers"),
        ("t,x,x\n0,1,2\n", {"time": "t", "columns": "x"}, "2 columns are called"),
        ("t;x\n0;1,234\n1;2,500\n", {"time": "t"}, "decimal="),
        ("t,x\n01/02/2020,1\n01/03/2020,2\n", {"time": "t", "time_unit": "day"}, "day or the month"),
        ("t,x\n2020-01-01,1\n2020-01-02,2\n", {"time": "t"}, "time_unit="),
        ("t,x\n2020-01-01,1\n02/01/2020,2\n", {"time": "t", "time_unit": "day"}, "line 3"),
        ("t,x\n20200131,1\n20200201,2\n", {"time": "t"}, "time_unit="),
        ("n,x\n1,5\n2,3\n3,4\n4,9\n", {"dt": 1}, "Column 'n' looks like"),
        ("t,unit,x\n", LONG, "no rows"),
        ("", LONG, "empty"),
        ('# deepkac_paths {"format": 99}\n' + CLEAN, LONG, "upgrade"),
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
