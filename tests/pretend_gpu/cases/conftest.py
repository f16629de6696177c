import pytest
import torch

from . import backend

backend.install()


@pytest.fixture(scope="session")
def gpu():
    return torch.device(backend.NAME, 0)


@pytest.fixture
def allow_tf32():
    """A function that allows TF32 until the test ends."""
    yield lambda: torch.set_float32_matmul_precision("high")
    torch.set_float32_matmul_precision("highest")
