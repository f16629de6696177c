"""Leaving the program that calls deepkac as it was."""

import os
import random
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def tidy_import() -> Iterator[None]:
    """Take back the environment variables and warning settings that the imports in the block add."""
    variables, filters, formatter = set(os.environ), list(warnings.filters), warnings.formatwarning
    try:
        with _private_random_bits():
            yield
    finally:
        for name in os.environ.keys() - variables:
            del os.environ[name]
        warnings.filters[:] = filters  # type: ignore[index]
        warnings.formatwarning = formatter


@contextmanager
def _private_random_bits() -> Iterator[None]:
    """Rich, which Lightning imports, draws as it loads. Putting the state back would repeat others' draws."""
    shared, sources = random.getrandbits, {threading.get_ident(): random.Random().getrandbits}
    random.getrandbits = lambda bits: sources.get(threading.get_ident(), shared)(bits)
    try:
        yield
    finally:
        random.getrandbits = shared
        sources.clear()
