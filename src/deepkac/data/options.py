"""The options of `read_paths`, checked once."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from deepkac.core.errors import InputError, choose


@dataclass(frozen=True, kw_only=True)
class Options:
    time: Any
    id: Any
    replicate: Any
    columns: Sequence[Any] | None
    dt: float | None
    layout: str
    time_unit: str | None
    date_format: str | None
    row_order: str | None
    exact_ids: bool | None
    decimal: str | None
    missing: Sequence[Any]
    separator: str | None
    header: int | None
    encoding: str

    def __post_init__(self) -> None:
        choose("layout", self.layout, dict.fromkeys(["wide", "single"]))
        choose("decimal mark", self.decimal or ".", dict.fromkeys(".,"))
        choose("row_order", self.row_order or "any", dict.fromkeys(["oldest_first", "newest_first", "any"]))
        if self.time is not None and self.dt is not None:
            raise InputError("Give `time` or `dt`, not both. With `dt`, rows are taken one step apart.")
        if self.dt is not None and self.row_order == "any":
            raise InputError('With `dt`, rows need an order: row_order="oldest_first" or "newest_first".')
        if not isinstance(self.date_format, str | None):
            raise InputError(f"`date_format` must be text, such as '%d.%m.%Y'; got {self.date_format!r}.")
        if not isinstance(self.exact_ids, bool | None):
            raise InputError(f"`exact_ids` must be True or False; got {self.exact_ids!r}.")
        if self.separator is not None and not _is_separator(self.separator):
            raise InputError(f"`separator` must be one ASCII character, such as ';'; got {self.separator!r}.")
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise InputError(f"`header` must be a line number, or 0 for no header; got {self.header!r}.")

    @property
    def keys(self) -> dict[str, Any]:
        """The columns that say whose a row is and when, by their role."""
        roles = {"time": self.time, "replicate": self.replicate, "id": self.id}
        return {role: name for role, name in roles.items() if name is not None}

    @property
    def named(self) -> list[Any]:
        keys = [key if isinstance(key, list | tuple) else [key] for key in self.keys.values()]
        return [*itertools.chain(*keys), *(self.columns or ())]


def _is_separator(given: Any) -> bool:
    return isinstance(given, str) and len(given) == 1 and given.isascii() and given not in '"\r\n\0'
