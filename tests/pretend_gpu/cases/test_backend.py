"""The pretend GPU itself: the other cases prove nothing unless it refuses what CUDA refuses."""

import pytest
import torch

from .backend import Work, counting

MISTAKES = {
    "a sum": lambda x: x + torch.ones(3),
    "a product": lambda x: x @ torch.ones(3),
    "a list of tensors": lambda x: torch.cat([x, torch.ones(3)]),
    "a stack of single numbers": lambda x: torch.stack([x[0], torch.tensor(1.0)]),
    "a comparison": lambda x: torch.equal(x, torch.ones(3)),
    "a CPU total": lambda x: torch.tensor(0.0).add_(x.sum()),
    "an index into the CPU": lambda x: torch.ones(3)[x.long()],
    "a CPU index to add at": lambda x: x.index_add(0, torch.arange(3), x),
    "a layer left behind": lambda x: torch.nn.Linear(3, 1)(x),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mixed_devices_are_refused(gpu, mistake):
    with pytest.raises(RuntimeError, match="same device"):
        MISTAKES[mistake](torch.ones(3, device=gpu))


def test_a_generator_serves_its_own_device_only(gpu):
    for device, other in [(gpu, "cpu"), ("cpu", gpu)]:
        with pytest.raises(RuntimeError, match="device type for generator"):
            torch.randn(3, device=device, generator=torch.Generator(other))
    first, again = (torch.rand(3, device=gpu, generator=torch.Generator(gpu).manual_seed(1)) for _ in "12")
    assert torch.equal(first, again)


def test_numpy_is_refused(gpu):
    with pytest.raises(TypeError, match="to numpy"):
        torch.ones(3, device=gpu).numpy()


def test_views_cpu_numbers_and_cpu_indices_work_as_on_cuda(gpu):
    x = torch.zeros(2, 2, device=gpu)
    x.T[0] += torch.tensor(2.0)
    assert x[torch.tensor([1])].tolist() == [[2, 0]]


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (lambda x: x[1:].view(2, 1), Work(kernels=0, waits=0)),
        (lambda x: (x * 2).sum(), Work(kernels=2, waits=0)),
        (lambda x: float(x[0]), Work(kernels=1, waits=1)),
        (lambda x: x.cpu(), Work(kernels=1, waits=1)),
        (lambda x: torch.ones(3).to(x), Work(kernels=1, waits=1)),
        (lambda x: x[x > 0], Work(kernels=2, waits=1)),
        (lambda x: torch.accelerator.synchronize(), Work(kernels=0, waits=1)),
    ],
)
def test_kernels_and_waits_are_counted(gpu, action, expected):
    x = torch.ones(3, device=gpu)
    with counting() as work:
        action(x)
    assert work == expected


def test_products_are_rounded_once_tf32_is_allowed(gpu, allow_tf32):
    x, identity = torch.full((256, 256), 1 + 2.0**-15, device=gpu), torch.eye(256, device=gpu)
    assert torch.equal(x @ identity, x)
    allow_tf32()
    with counting() as work:
        assert (x @ identity == 1).all()
    assert work.rounded == 1
