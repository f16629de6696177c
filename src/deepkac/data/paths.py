"""Trajectories, simulated or observed, and how they are saved."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
lazy import pandas as pd
lazy import pyarrow as pa
lazy from pyarrow import csv

from deepkac.core.errors import InputError, choose
from deepkac.core.storage.envelope import Format
from deepkac.core.storage.files import atomic_path
from deepkac.core.storage.spreadsheets import as_text

STAMP = "deepkac_paths"  # the key under which a file holds `Paths.stamp()`
FORMAT = Format("stamp of deepkac's paths", f"Restore or delete its line that begins with {STAMP}.")


@dataclass(frozen=True)
class Scheme:
    """How simulated paths were made: by the scheme `name`, with steps of length `step`."""

    name: str
    step: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Paths:
    """`values` (T, N, d) at `times` (T,), with NaN where a unit was not observed.

    Independent replicates add an axis: (T, R, N, d). `records` holds what `simulate` was asked to record.
    """

    times: Tensor
    values: Tensor
    units: Sequence[Any] | None = None
    coordinates: Sequence[str] | None = None
    dates: np.ndarray | None = None
    time_unit: str | None = None
    scheme: Scheme | None = None
    records: Mapping[str, Tensor] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.values.ndim not in (3, 4) or self.times.shape != self.values.shape[:1]:
            raise InputError(
                f"Paths need times (T,) and values (T, N, d); got {tuple(self.times.shape)} and "
                f"{tuple(self.values.shape)}."
            )
        if not (self.times.isfinite().all() and (self.times.diff() > 0).all()):
            raise InputError("The times of paths must be finite and increasing; dk.read_paths sorts them.")

    def __repr__(self) -> str:
        axes = ["times", *["replicates"] * (self.values.ndim - 3), "particles", "coordinates"]
        sizes = ", ".join(f"{axis}={size}" for axis, size in zip(axes, self.values.shape, strict=True))
        return f"Paths({sizes})"

    @property
    def names(self) -> list[str]:
        return coordinate_names(self.coordinates, self.values.shape[-1])

    def replicate(self, index: int) -> Paths:
        if self.values.ndim == 3:
            raise InputError("These paths have no replicates; pass replicates= to dk.simulate.")
        records = {name: values[:, index] for name, values in self.records.items()}
        return dataclasses.replace(self, values=self.values[:, index], records=records)

    def place(self, index: Sequence[int]) -> str:
        """An index (time, [replicate,] unit) in the user's own terms."""
        time, *replicate, unit = (int(i) for i in index)
        when = f"time {float(self.times[time]):.8g}" if self.dates is None else date_text(self.dates[time])
        who = f"unit {unit if self.units is None else self.units[unit]}"
        return ", ".join([when, who, *(f"replicate {i}" for i in replicate)])

    def stamp(self) -> str:
        """What a file needs beside the numbers to give the same fit as these paths."""
        scheme = self.scheme and dataclasses.asdict(self.scheme)
        unit = None if self.dates is None else self.time_unit
        return json.dumps({"format": FORMAT.version, "scheme": scheme, "time_unit": unit})

    def to_frame(self) -> pd.DataFrame:
        """A long table with columns time, id (and replicate), and one for each coordinate."""
        values = self.values.cpu().numpy()
        times = self.times.cpu().numpy() if self.dates is None else self.dates
        axes = {
            "time": times,
            **({"replicate": range(values.shape[1])} if values.ndim == 4 else {}),
            "id": range(values.shape[-2]) if self.units is None else self.units,
        }
        index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
        frame = pd.DataFrame(values.reshape(len(index), -1), index=index, columns=self.names)
        frame = frame.dropna(how="all").reset_index()
        frame.attrs[STAMP] = self.stamp()
        return frame

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .npz, .parquet or .csv, each of which `read_paths` opens without further options."""
        writers = {".npz": self._write_npz, ".parquet": self._write_parquet, ".csv": self._write_csv}
        write = choose("file type", Path(path).suffix.lower(), writers)
        with atomic_path(path) as scratch:
            write(scratch)

    def _write_npz(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            "times": self.times.cpu().numpy() if self.dates is None else self.dates,
            "values": self.values.cpu().numpy(),
            "coordinates": self.names,
            **({} if self.units is None else {"units": [str(unit) for unit in self.units]}),
            **{f"record_{name}": values.cpu().numpy() for name, values in self.records.items()},
            STAMP: self.stamp(),
        }
        with path.open("wb") as file:
            np.savez(file, **arrays)

    def _write_parquet(self, path: Path) -> None:
        self.to_frame().to_parquet(path, index=False)

    def _write_csv(self, path: Path) -> None:
        units = None if self.units is None else [as_text(unit) for unit in self.units]
        frame = dataclasses.replace(self, units=units, coordinates=list(map(as_text, self.names))).to_frame()
        with path.open("wb") as file:
            file.write(f"# {STAMP} {self.stamp()}\n".encode())
            csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), file)


def coordinate_names(given: Sequence[str] | None, dim: int) -> list[str]:
    return list(given or (["x"] if dim == 1 else [f"x{i}" for i in range(dim)]))


def read_stamp(text: str | None) -> dict[str, Any]:
    """The fields of `Paths` that a stamp holds."""
    if text is None:
        return {}
    try:
        stamp = json.loads(text)
        stamp = FORMAT.upgraded("This file", stamp["format"], stamp)
        return {"scheme": stamp["scheme"] and Scheme(**stamp["scheme"]), "time_unit": stamp["time_unit"]}
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise FORMAT.damaged(f"The line {text!r}") from error


def date_text(date: np.datetime64) -> str:
    return str(np.datetime_as_string(date, unit="auto"))


def first_true(mask: Tensor) -> list[int]:
    return [int(i) for i in np.unravel_index(int(mask.flatten().byte().argmax()), mask.shape)]
