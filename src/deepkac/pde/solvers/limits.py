"""What the published solvers refuse, before any training or memory is spent."""

from deepkac.core.errors import InputError
from deepkac.pde.networks.settings import Network

_MOST_NUMBERS = 2**28  # in one array of weights or paths; training holds several


def require_room(network: Network, dim: int, *, rows: int, lower: str, copies: int = 1) -> None:
    """For `copies` of the network, and `rows` points at once, which the settings named by `lower` decide."""
    width, depth = network.width or 0, network.depth or 0  # a factory's are not known
    sizes = {
        lower: rows * max(dim, width),
        "the network's `width` or `depth`" + ", or `dates`" * (copies > 1): copies
        * width
        * (2 * dim + depth * width),
    }
    for settings, numbers in sizes.items():
        if numbers > _MOST_NUMBERS:
            raise InputError(
                f"This needs arrays of {numbers:,} numbers, and the limit is {_MOST_NUMBERS:,}. "
                f"Lower {settings}."
            )
