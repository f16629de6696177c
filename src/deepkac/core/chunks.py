"""How much to work on at once: enough to hide Python's overhead, and little enough to bound memory."""

import torch

_IN_CACHE, _IN_MEMORY = 2**19, 2**24  # numbers, on a CPU
_OFF_THE_CPU = 32  # times as many keep a GPU busy


def rows_at_once(row_size: int, device: torch.device | str = "cpu") -> int:
    """For work that passes over each row's `row_size` numbers, and keeps none of them."""
    return _rows(_IN_CACHE, row_size, device)


def paths_at_once(path_size: int, device: torch.device | str = "cpu") -> int:
    """For work that keeps `path_size` numbers of each path until all have ended."""
    return _rows(_IN_MEMORY, path_size, device)


def _rows(budget: int, size: int, device: torch.device | str) -> int:
    return max(1, budget * (1 if torch.device(device).type == "cpu" else _OFF_THE_CPU) // max(size, 1))
