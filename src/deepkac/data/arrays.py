"""From arrays, given as such or in an npy or npz file, to an array of times, units and coordinates."""

from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from deepkac.core.errors import InputError, choose
from deepkac.data.columns.numbers import without
from deepkac.data.columns.times import TimeAxis, no_times, time_axis
from deepkac.data.files import DAMAGE
from deepkac.data.options import Options
from deepkac.data.table import fold


def load_arrays(content: IO[bytes], path: Path) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(content, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"values": loaded}
        with loaded:
            return dict(loaded)
    except (ValueError, MemoryError, *DAMAGE) as error:
        raise InputError(
            f"{path} is damaged or holds pickled objects, which are never loaded because they can run code. "
            "Save a plain array of numbers with numpy.save."
        ) from error


def arrange_arrays(
    arrays: dict[str, Any], options: Options, stamp: dict[str, Any]
) -> tuple[TimeAxis, np.ndarray, dict[str, Any]]:
    """The time axis, the values, and any labels and records that a file with a `stamp` holds."""
    labels: dict[str, Any] = {
        key: arrays.pop(key).tolist() for key in ("units", "coordinates") if stamp and key in arrays
    }
    records = {
        key[7:]: torch.from_numpy(arrays.pop(key)) for key in list(arrays) if stamp and key[:7] == "record_"
    }
    given = options.time
    if given is None and options.dt is None:
        given = next((key for key in arrays if fold(key) in ("times", "time", "t")), None)
    if isinstance(given, str):
        given = choose("array of times", given, arrays)
        arrays = {key: array for key, array in arrays.items() if array is not given}
    values = without(_values(arrays, options, labels), options.missing)
    if given is None and options.dt is None:
        raise no_times("the times, as an array or as the name of one in an npz file")
    given = np.arange(len(values)) * options.dt if options.dt else np.asarray(_on_host(given))
    if given.shape != values.shape[:1] or given.dtype.kind not in "iufMm" or not np.isfinite(given).all():
        raise InputError(
            f"`time` must be {len(values):,} finite numbers or dates, one for each row of values "
            f"{values.shape}; got {given.dtype} of shape {given.shape}. Time is the first axis."
        )
    if options.dt:
        steps = np.arange(len(given))
        axis = TimeAxis(
            given, steps[::-1] if options.row_order == "newest_first" else steps, unit=options.time_unit
        )
    else:
        axis = time_axis(given, options.time_unit or stamp.get("time_unit"))
    if len(axis.times) < len(given):
        twice = given[np.bincount(axis.positions)[axis.positions] > 1][0]
        raise InputError(f"The time {twice} is duplicated. Keep one of its rows, or average them.")
    if (np.diff(axis.positions) < 0).any():
        values = values[np.argsort(axis.positions)]
    return axis, values, labels | {"records": records}


def _values(arrays: dict[str, Any], options: Options, labels: dict[str, Any]) -> np.ndarray:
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
    array = np.ma.asarray(_on_host(array))
    return (array if array.dtype == np.float32 else array.astype(float, casting="same_kind")).filled(np.nan)


def _on_host(given: Any) -> Any:
    """A tensor, or a list of them, as NumPy takes it: on the CPU, with no graph and in a dtype of its own."""
    if isinstance(given, list | tuple) and given and isinstance(given[0], torch.Tensor | list | tuple):
        return [_on_host(part) for part in given]
    if not isinstance(given, torch.Tensor):
        return given
    return (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
