"""`read_paths`: one door for files, DataFrames and arrays."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from deepkac.core.checks import positive_number
from deepkac.core.errors import InputError, choose
from deepkac.core.spreadsheets import as_given
from deepkac.particles.observations.arrange import Layout, arrange
from deepkac.particles.observations.arrays import arrange_arrays, load_arrays
from deepkac.particles.observations.delimited import read_delimited
from deepkac.particles.observations.table import Table, fold, from_frame
from deepkac.particles.observations.times import TimeAxis, no_times
from deepkac.particles.paths import STAMP, Paths, read_stamp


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
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Paths:
    """Read a CSV, Parquet, npy or npz file, a DataFrame, or an array (T,), (T, N) or (T, N, d) with NaN.

    Give `time` (a column, an npz key, or for an array the times) or else `dt`, the step between rows.
    With `id` a table is long, and `columns` are the coordinates. Without it each of the `columns` is a
    unit, or with `layout="single"` a coordinate of the only unit. Dates need a `time_unit` such as "year".
    `date_format` and `decimal` settle spellings that are ambiguous. Files from `Paths.save` need nothing.
    """
    choose("layout", layout, dict.fromkeys(["wide", "single"]))
    choose("decimal mark", decimal or ".", dict.fromkeys(".,"))
    if time is not None and dt is not None:
        raise InputError("Give `time` or `dt`, not both. With `dt`, rows are taken in order, one step apart.")
    options = Layout(
        time=time,
        id=id,
        replicate=replicate,
        columns=[columns] if isinstance(columns, str | int) else columns,
        dt=None if dt is None else positive_number("dt", dt),
        layout=layout,
        time_unit=time_unit,
        date_format=date_format,
        decimal=decimal,
    )
    if isinstance(source, pd.DataFrame | pd.Series):
        return _from_table(from_frame(pd.DataFrame(source), "DataFrame", source.attrs.get(STAMP)), options)
    if not isinstance(source, str | os.PathLike):
        return _from_arrays({"values": source}, options)
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path.absolute()}. Check the path.")
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        return _from_arrays(load_arrays(path), options)
    if suffix in (".parquet", ".pq"):
        return _from_table(_load_parquet(path), options)
    if suffix in (".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".pt", ".json", ".h5", ".mat"):
        raise InputError(f"{suffix} files are not read. Save {path.name} as CSV, Parquet, npy or npz.")
    wanted = [name for name in (time, id, replicate, *(options.columns or ())) if name is not None]
    only_wanted = None not in (columns, time, id)
    return _from_table(read_delimited(path, wanted, encoding, only_wanted=only_wanted), options)


def _load_parquet(path: Path) -> Table:
    try:
        frame = pd.read_parquet(path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Write it again.") from error
    return from_frame(frame, path.name, frame.attrs.get(STAMP))


def _from_table(table: Table, options: Layout) -> Paths:
    stamp = read_stamp(table.stamp)
    if stamp and options.dt is None:
        names = [fold(name) for name in table.names]
        own: dict[str, Any] = {
            key: key for key in ("time", "id", "replicate") if key in names and getattr(options, key) is None
        }
        options = dataclasses.replace(options, **own, time_unit=options.time_unit or stamp["time_unit"])
    if options.time is None and options.dt is None:
        raise no_times(f"the column of times (there are: {', '.join(table.names[:20])})")
    if not isinstance(options.time, str | int | None):
        raise InputError("For a table, `time` is the name of a column. Add the times to the table as one.")
    axis, values, labels = arrange(table, options)
    if stamp and table.separator:
        labels = {key: [as_given(label) for label in given] for key, given in labels.items()}
    return _paths(axis, values, stamp, notes=table.notes, **labels)


def _from_arrays(arrays: dict[str, Any], options: Layout) -> Paths:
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
