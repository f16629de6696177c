"""`read_paths`: one door for files, DataFrames and arrays."""

import dataclasses
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from deepkac.core.checks import positive_number
from deepkac.core.errors import InputError, choose
from deepkac.particles.observations.arrange import Layout, arrange
from deepkac.particles.observations.delimited import read_delimited
from deepkac.particles.observations.table import Table, fold, from_frame
from deepkac.particles.observations.times import TimeAxis, time_axis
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
        return _from_arrays(_load_arrays(path), options)
    if suffix in (".parquet", ".pq"):
        return _from_table(_load_parquet(path), options)
    if suffix in (".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".pt", ".json", ".h5", ".mat"):
        raise InputError(f"{suffix} files are not read. Save {path.name} as CSV, Parquet, npy or npz.")
    wanted = [name for name in (time, id, replicate, *(options.columns or ())) if name is not None]
    only_wanted = None not in (columns, time, id)
    return _from_table(read_delimited(path, wanted, encoding, only_wanted=only_wanted), options)


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"values": loaded}
        with loaded:
            return dict(loaded)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged or holds pickled objects, which are never loaded because they can run code. "
            "Save a plain array of numbers with numpy.save."
        ) from error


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
        raise _no_times(f"the column of times (there are: {', '.join(table.names[:20])})")
    if not isinstance(options.time, str | int | None):
        raise InputError("For a table, `time` is the name of a column. Add the times to the table as one.")
    axis, values, labels = arrange(table, options)
    return _paths(axis, values, stamp, notes=table.notes, **labels)


def _from_arrays(arrays: dict[str, Any], options: Layout) -> Paths:
    stamp = read_stamp(str(arrays.pop(STAMP)) if STAMP in arrays else None)
    labels: dict[str, Any] = {
        key: arrays.pop(key).tolist() for key in ("units", "coordinates") if stamp and key in arrays
    }
    records = {
        key[7:]: torch.as_tensor(arrays.pop(key)) for key in list(arrays) if stamp and key[:7] == "record_"
    }
    given = options.time
    if given is None and options.dt is None:
        given = next((key for key in arrays if fold(key) in ("times", "time", "t")), None)
    if isinstance(given, str):
        given = choose("array of times", given, arrays)
        arrays = {key: array for key, array in arrays.items() if array is not given}
    values = _values(arrays, options, labels)
    if given is None and options.dt is None:
        raise _no_times("the times, as an array or as the name of one in an npz file")
    given = np.arange(len(values)) * options.dt if options.dt else np.asarray(given)
    if given.shape != values.shape[:1] or given.dtype.kind not in "iufMm" or not np.isfinite(given).all():
        raise InputError(
            f"`time` must be {len(values):,} finite numbers or dates, one for each row of values "
            f"{values.shape}; got {given.dtype} of shape {given.shape}. Time is the first axis."
        )
    if options.dt:
        axis = TimeAxis(given, np.arange(len(given)), unit=options.time_unit)
    else:
        axis = time_axis(given, options.time_unit or stamp.get("time_unit"))
    if len(axis.times) < len(given):
        twice = given[np.bincount(axis.positions)[axis.positions] > 1][0]
        raise InputError(f"The time {twice} is duplicated. Keep one of its rows, or average them.")
    if (np.diff(axis.positions) < 0).any():
        values = values[np.argsort(axis.positions)]
    return _paths(axis, values, stamp, records=records, **labels)


def _values(arrays: dict[str, Any], options: Layout, labels: dict[str, Any]) -> np.ndarray:
    """The state as (T, [R,] N, d). In an npz file, `columns` may name one array for each coordinate."""
    if options.id is not None or options.replicate is not None:
        raise InputError("`id` is for tables. In an array the axes are time, unit and coordinate.")
    columns = list(options.columns or ())
    keys = columns if columns and all(name in arrays for name in columns) else []
    if not keys and len(arrays) != 1:
        raise InputError(
            f"Name the array or arrays of the state in `columns`. There are: {', '.join(arrays)}."
        )
    try:
        parts = [_numeric(arrays[key]) for key in keys or arrays]
        values = (
            parts[0] if len(parts) == 1 else np.stack([part.reshape(len(part), -1) for part in parts], -1)
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"The data must be an array of real numbers, with NaN for gaps: {error}") from error
    if not 1 <= values.ndim <= 4 or not values.size:
        raise InputError(f"The data must be (T,), (T, N), (T, N, d) or (T, R, N, d); got {values.shape}.")
    if columns and not keys:
        names = labels.get("coordinates") or [
            str(i) for i in range(values.shape[-1] if values.ndim > 1 else 0)
        ]
        values = values[
            ..., [choose("column", str(name), {k: i for i, k in enumerate(names)}) for name in columns]
        ]
        labels["coordinates"] = [str(name) for name in columns] if values.ndim > 2 else None
    if values.ndim < 3:
        values = values.reshape(len(values), 1, -1)
        return values if options.layout == "single" else values.swapaxes(1, 2)
    return values


def _numeric(array: Any) -> np.ndarray:
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().numpy()
    array = np.ma.asarray(array)
    return (array if array.dtype == np.float32 else array.astype(float, casting="same_kind")).filled(np.nan)


def _paths(axis: TimeAxis, values: np.ndarray, stamp: dict[str, Any], **fields: Any) -> Paths:
    return Paths(
        times=torch.tensor(axis.times, dtype=torch.float64),
        values=torch.from_numpy(np.require(values, requirements=["C", "W"])),
        dates=axis.dates,
        time_unit=axis.unit,
        scheme=stamp.get("scheme"),
        **fields,
    )


def _no_times(what: str) -> InputError:
    return InputError(f"There are no times. Pass `time` as {what}, or `dt` as the step between rows.")
