"""Which rows belong to one unit, however its id is spelt."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from deepkac.data.table import BadCell, encode, fold, spelling


@dataclass(frozen=True)
class Ids:
    """The `labels` in sorted order, so that the order of the rows does not matter, and each row's code."""

    codes: np.ndarray
    labels: list[Any]


def distinct_ids(column: pa.Array, decimal: str) -> Ids:
    """Ids as a reader tells them apart. 7 and 7.0 are one."""
    codes, distinct = encode(column)
    given = distinct.to_pylist()
    if all(isinstance(label, str) for label in given):
        whole = re.compile(rf"[-+]?\d{{1,15}}[{decimal}](0*|\d+[eE]\+?\d\d?)")
        given = [_whole(label) if whole.fullmatch(label) else label for label in given]
    return _merged(Ids(codes, given), [spelling(label) for label in given])


def merge_alike(ids: Ids, moments: np.ndarray | None, exact: bool | None) -> Ids:
    """Ids that differ in letter case or a final full stop are one unit, unless two are seen at one moment."""
    groups, _ = pd.factorize(np.array([fold(label).removesuffix(".") for label in ids.labels], dtype=object))
    sizes = np.bincount(groups)
    if exact or sizes.max() == 1:
        return ids
    apart = np.zeros(len(sizes), dtype=bool)
    if exact is None and moments is None:
        _refuse_rivals(ids, groups)
    elif exact is None:
        rows = pd.DataFrame({"group": groups[ids.codes], "code": ids.codes, "moment": moments})
        rows = rows[sizes[rows.group] > 1].drop_duplicates()
        apart[rows.group[rows.duplicated(["group", "moment"])]] = True
    keys = np.where(apart[groups], len(sizes) + np.arange(len(groups)), groups)
    return _merged(ids, keys.tolist())


def _refuse_rivals(ids: Ids, groups: np.ndarray) -> None:
    """With no times, a second spelling may be a unit of its own if the two have more rows than any other."""
    counts = np.bincount(ids.codes)
    totals, is_alone = np.bincount(groups, counts), np.bincount(groups)[groups] == 1
    is_rival = ~is_alone & (counts > 1) & (totals[groups] > counts[is_alone].max(initial=0))
    is_rival &= np.bincount(groups, is_rival)[groups] > 1
    if is_rival.any():
        raise BadCell(
            is_rival[ids.codes].argmax(),
            "which differs from another id only in letter case, and there are no times to tell if they are "
            "one unit. Pass exact_ids=True if they are two, or exact_ids=False if they are one.",
        )


def _whole(label: str) -> str:
    value = float(label.replace(",", "."))
    return str(int(value)) if value.is_integer() and abs(value) < 2**53 else label


def _merged(ids: Ids, keys: list[Any]) -> Ids:
    """One unit for each key, under the label that most of its rows have."""
    by_use = pd.Series(ids.codes).value_counts(sort=False).sort_values(ascending=False, kind="stable").index
    labels = {keys[i]: ids.labels[i] for i in by_use[::-1]}
    positions = {key: i for i, key in enumerate(sorted(labels, key=lambda key: _sort_key(labels[key])))}
    return Ids(np.array([positions[key] for key in keys])[ids.codes], [labels[key] for key in positions])


def _sort_key(label: Any) -> tuple[float, str, str]:
    digits = re.sub(r"[., ](?=\d{3}\b)|\.0$", "", folded := fold(label))
    return (len(digits), digits, str(label)) if digits.isdigit() else (math.inf, folded, str(label))
