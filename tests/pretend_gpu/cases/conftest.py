from contextlib import nullcontext

import pytest
import torch

from . import backend, cuda


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="use a real GPU instead of the pretend one")


def pytest_configure(config):
    (cuda if config.getoption("cuda") else backend).install()


@pytest.fixture(scope="session")
def gpu(pytestconfig):
    return torch.device(cuda.NAME if pytestconfig.getoption("cuda") else backend.NAME, 0)


@pytest.fixture(scope="session")
def named(gpu):
    """The device for each name that a parametrized case uses."""
    return {"cpu": "cpu", "gpu": gpu.type}


@pytest.fixture
def shared_draws(gpu):
    """A seed gives the same numbers on both devices, as it always does on the pretend one."""
    with cuda.SharedDraws() if gpu.type == cuda.NAME else nullcontext():
        yield


@pytest.fixture
def allow_tf32():
    """A function that allows TF32 until the test ends."""
    yield lambda: torch.set_float32_matmul_precision("high")
    torch.set_float32_matmul_precision("highest")
