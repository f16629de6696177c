"""Users' text in CSV files, which a spreadsheet would run if it looked like a formula."""

import re
from typing import Any

_FORMULA = re.compile(r"'*[=+@\t\r-](?![\d.]+(e[+-]?\d+)?$)")


def as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def as_given(cell: Any) -> Any:
    """Undoes `as_text`."""
    return cell.removeprefix("'") if isinstance(cell, str) and _FORMULA.match(cell) else cell
