"""`read_paths`: one door for files, DataFrames and arrays."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow import parquet

from deepkac.core.checks import positive_number
from deepkac.core.errors import InputError
from deepkac.core.storage.spreadsheets import as_given
from deepkac.data.arrange import arrange
from deepkac.data.arrays import arrange_arrays, load_arrays
from deepkac.data.columns.times import TimeAxis, no_times
from deepkac.data.files import CHUNK, arrow_copy, refuse_large, signature, unpacked
from deepkac.data.options import Options
from deepkac.data.paths import STAMP, Paths, read_stamp
from deepkac.data.table import Table, fold, from_frame
from deepkac.data.text.delimited import read_delimited

_UNREAD = {".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".pt", ".json", ".h5", ".mat", ".7z", ".rar"}


def read_paths(
    source: Any,
    *,
    time: Any = None,
    id: Any = None,
    columns: Sequence[Any] | str | None = None,
    dt: float | None = None,
    time_unit: str | None = None,
    replicate: Any = None,
    layout: str = "wide",
    date_format: str | None = None,
    row_order: str | None = None,
    exact_ids: bool | None = None,
    decimal: str | None = None,
    missing: Sequence[str | float] | str | float = (),
    separator: str | None = None,
    header: int | None = None,
    encoding: str = "utf-8",
    member: str | None = None,
) -> Paths:
    """Read a CSV, Parquet, npy or npz file, a DataFrame, or an array (T,), (T, N) or (T, N, d) with NaN.

    Give `time` (a column, an npz key, or for an array the times) or else `dt`, the step between rows.
    A list such as ["date", "time"] joins columns.
    With `id` a table is long, and `columns` are the coordinates. Without it each of the `columns` is a
    unit, or with `layout="single"` a coordinate of the only unit. Dates need a `time_unit` such as "year".
    A file may be compressed, and one from `Paths.save` needs no options.

    The other options settle what a file leaves open, and an error names the one that is needed:

    - `date_format`: strftime's codes, or "excel", "unix", "unix_ms" or "number".
    - `row_order`: "oldest_first", "newest_first" or "any", for `dt` and for times without a day or a year.
    - `exact_ids`: whether ids that differ in letter case are always (True) or never (False) two units.
    - `decimal`, `separator`, `encoding`: how the text is written. `missing`: more marks for no value.
    - `header`: the line of the names, counted from 1, or 0 for none. `member`: the file in an archive.
    """
    options = Options(
        time=time,
        id=id,
        replicate=replicate,
        columns=[columns] if isinstance(columns, str | int) else None if columns is None else list(columns),
        dt=None if dt is None else positive_number("dt", dt),
        layout=layout,
        time_unit=time_unit,
        date_format=date_format,
        row_order=row_order,
        exact_ids=exact_ids,
        decimal=decimal,
        missing=[missing] if isinstance(missing, str | int | float) else list(missing),
        separator="\t" if separator == r"\t" else separator,
        header=header,
        encoding=encoding,
    )
    if isinstance(source, pd.DataFrame | pd.Series):
        return _from_table(from_frame(pd.DataFrame(source), "DataFrame", source.attrs.get(STAMP)), options)
    if not isinstance(source, str | os.PathLike):
        return _from_arrays({"values": source}, options)
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path.absolute()}. Check the path.")
    if (suffix := path.suffix.lower()) in _UNREAD:
        raise InputError(f"{suffix} files are not read. Save {path.name} as CSV, Parquet, npy or npz.")
    with unpacked(path, member) as content:
        start = signature(content)
        if start.startswith((b"\x93NUMPY", b"PK\x03\x04")) or suffix in (".npy", ".npz"):
            return _from_arrays(load_arrays(content, path), options)
        is_parquet = start.startswith(b"PAR1\x15") or suffix in (".parquet", ".pq")
        table = _load_parquet(content, path) if is_parquet else read_delimited(content, path.name, options)
    return _from_table(table, options)


def _load_parquet(content: IO[bytes], path: Path) -> Table:
    try:
        file = arrow_copy(iter(lambda: content.read(CHUNK), b""))
        about = parquet.read_metadata(file)
        refuse_large(path, about.num_rows * about.num_columns)  # at a byte for each cell
        frame = pd.read_parquet(file)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Write it again.") from error
    return from_frame(frame, path.name, frame.attrs.get(STAMP))


def _from_table(table: Table, options: Options) -> Paths:
    stamp = read_stamp(table.stamp)
    if stamp and options.dt is None:
        names = [fold(name) for name in table.names]
        own: dict[str, Any] = {
            key: key for key in ("time", "id", "replicate") if key in names and getattr(options, key) is None
        }
        own["time_unit"] = options.time_unit or stamp["time_unit"]
        own["date_format"] = options.date_format or (None if own["time_unit"] else "number")
        options = dataclasses.replace(options, **own, exact_ids=options.exact_ids is not False)
    if options.time is None and options.dt is None:
        raise no_times(f"the column of times (there are: {', '.join(table.names[:20])})")
    if isinstance(options.time, list | tuple) and {type(name) for name in options.time} == {str}:
        table = table.joined([table.find(name, "time") for name in options.time])
        options = dataclasses.replace(options, time=table.names[-1])
    if not isinstance(options.time, str | int | None):
        raise InputError("For a table, `time` is the name of a column. Add the times to the table as one.")
    axis, values, labels = arrange(table, options)
    if stamp and table.separator:
        labels = {key: [as_given(label) for label in given] for key, given in labels.items()}
    return _paths(axis, values, stamp, notes=table.notes, **labels)


def _from_arrays(arrays: dict[str, Any], options: Options) -> Paths:
    stamp = read_stamp(str(arrays.pop(STAMP)) if STAMP in arrays else None)
    axis, values, fields = arrange_arrays(arrays, options, stamp)
    return _paths(axis, values, stamp, **fields)


def _paths(axis: TimeAxis, values: np.ndarray, stamp: dict[str, Any], **fields: Any) -> Paths:
    return Paths(
        times=torch.tensor(axis.times, dtype=torch.float64, device="cpu"),
        values=torch.from_numpy(np.require(values, requirements=["C", "W"])),
        dates=axis.dates,
        time_unit=axis.unit,
        scheme=stamp.get("scheme"),
        **fields,
    )
