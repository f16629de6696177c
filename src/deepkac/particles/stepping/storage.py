"""Room for what a simulation keeps, within one limit."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from deepkac.core.errors import InputError, written_above

MOST_BYTES = 16 * 2**30
_REMEDIES = {
    "particles": "Use fewer particles or replicates.",
    "paths": 'Pass keep="last" or keep=k for every k-th step, or use fewer particles.',
    "records": "A record is stored at every step: record a statistic of the particles, or take fewer steps.",
    "memories": "A delay holds every step of its lag, and a stopped path all: use fewer steps or particles.",
}


def check_size(sizes: Mapping[str, int]) -> None:
    """`sizes` are bytes by what they hold."""
    if (total := sum(sizes.values())) > MOST_BYTES:
        largest, limit = max(sizes, key=sizes.__getitem__), MOST_BYTES / 2**30
        raise InputError(
            f"This simulation would take {written_above(total / 2**30, limit)} GiB, mostly for its "
            f"{largest}, and the limit is {limit:g} GiB. {_REMEDIES[largest]}"
        )


def allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    space = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)  # in huge pages: fewer faults
    return torch.from_numpy(space).view(dtype).view(shape)
