"""Times that lack their day, or dates that lack their year: how often the cycle has turned at each row."""

import numpy as np

from deepkac.data.table import BadCell


def count_turns(phase: np.ndarray, owner: np.ndarray, row_order: str | None, cycle: str) -> np.ndarray:
    """`phase` is each row's place in the `cycle`, from 0 to 1, and `owner` is its unit."""
    if row_order == "any":
        return np.zeros(len(phase), dtype=int)
    by_unit = np.argsort(owner, kind="stable")
    is_first = np.diff(owner[by_unit], prepend=-1) != 0
    steps = np.where(is_first, 0, np.diff(phase[by_unit], prepend=0))
    direction = row_order or _direction(steps)
    if direction is None:
        if (restarts := _restarts(steps, np.ptp(phase))).any():
            raise BadCell(
                by_unit[restarts.argmax()],
                f"which breaks the order of the rows, and may or may not be in another {cycle}. Pass "
                f'row_order="oldest_first" or "newest_first" if it is, or "any" if all rows share a {cycle}.',
            )
        return _begins_later(phase, np.zeros(len(phase)))
    sign = 1 if direction == "oldest_first" else -1
    is_interleaved = np.count_nonzero(np.diff(owner)) >= is_first.sum()
    if is_interleaved and _is_orderly(sign * np.diff(phase)):
        turns = sign * np.cumsum(sign * np.diff(phase, prepend=phase[0]) < 0)
        return turns - turns.min()

    unit, firsts = is_first.cumsum() - 1, np.flatnonzero(is_first)
    turns = sign * np.cumsum(sign * steps < 0)
    turns -= np.minimum.reduceat(turns, firsts)[unit]
    starts, ends = (extreme.reduceat(phase[by_unit] + turns, firsts) for extreme in (np.minimum, np.maximum))
    if (ends - starts).max() < 1:
        turns += _begins_later(starts, ends - starts)[unit]
    elif row_order is None and np.ptp(starts) > 0:
        raise BadCell(
            by_unit[firsts[starts.argmax()]],
            f"whose unit begins later than another, in a {cycle} that the file does not tell. Sort all rows "
            f'by time, or pass row_order="{direction}" if all units begin in the same {cycle}.',
        )
    return turns[np.argsort(by_unit)]


def _is_orderly(steps: np.ndarray) -> bool:
    """Whether every step back is a short one forward across the cycle's end, and most others are short."""
    is_long = steps % 1 > 0.5 + 1e-9
    return not (steps < 0).any() or (
        not is_long[steps < 0].any() and 2 * is_long.sum() <= np.count_nonzero(steps)
    )


def _direction(steps: np.ndarray) -> str | None:
    forward, backward = _is_orderly(steps), _is_orderly(-steps)
    if forward and backward:
        forward = (steps % 1).sum() <= 5 * (-steps % 1).sum()
    return "oldest_first" if forward else "newest_first" if backward else None


def _restarts(steps: np.ndarray, extent: float) -> np.ndarray:
    """The long steps against rows that otherwise run one way, as from one day's close to the next opening."""
    signs = np.sign(steps[steps != 0])
    return (abs(signs.mean()) >= 0.5) & (np.sign(signs.sum()) * steps < -extent / 2)


def _begins_later(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Which stretches lie in the second turn, if that packs them all into a clearly shorter span."""
    order = np.argsort(starts)
    ends = (starts + lengths)[order]
    moved = np.concatenate([[0], np.maximum.accumulate(ends)[:-1] + 1])
    spans = np.maximum(moved, np.maximum.accumulate(ends[::-1])[::-1]) - starts[order]
    best = spans.argmin() if spans.min() < spans[0] - 0.25 else 0
    return (starts < starts[order[best]]).astype(int)
