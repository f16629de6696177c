"""Devices that cannot be used, and precision that the calling program has lowered. See also pretend_gpu/."""

from contextlib import contextmanager, nullcontext

import pytest
import torch

import deepkac as dk
from deepkac.core.noise import Noise
from deepkac.core.precision import full_precision
from deepkac.particles.catalogue import linear
from deepkac.pde.catalogue import hjb

SIZES = {"particles": 20, "steps": 10, "horizon": 1.0}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("devices") / "solution.pt"
    dk.solve(hjb(dim=2, horizon=0.1), solver=dk.MultilevelPicard(levels=3, replicates=8)).save(path)
    return path


CALLS = {
    "solve": lambda device, saved: dk.solve(hjb(dim=2), device=device),
    "solve with a runtime": lambda device, saved: dk.solve(hjb(dim=2), runtime=dk.Runtime(device=device)),
    "load": lambda device, saved: dk.load(saved, device=device),
    "simulate": lambda device, saved: dk.simulate(linear(), **SIZES, device=device),
    "fit": lambda device, saved: dk.fit(linear(), dk.simulate(linear(), **SIZES), device=device),
    "fit with a runtime": lambda device, saved: dk.fit(
        linear(), dk.simulate(linear(), **SIZES), runtime=dk.Runtime(device=device)
    ),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("device", "cause"),
    [
        *((device, "MPS device has no float64") for device in ("mps", torch.device("mps", 0))),
        *((device, f"{device!r} cannot be used here") for device in ("gpu", "cuda:99", "meta", "hpu", 1.5)),
    ],
)
def test_an_unusable_device_is_refused_by_name(call, device, cause, saved):
    with pytest.raises(dk.InputError, match=f"{cause}.*device='cpu'"):
        CALLS[call](device, saved)


@contextmanager
def bfloat16_products():
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("around", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: a @ b,
        lambda a, b: a @ b[0],
        lambda a, b: torch.nn.functional.linear(a, b, b[0]),
        lambda a, b: torch.einsum("ij,kj->ik", a, b),
        lambda a, b: a.clone().addmm_(a, b, alpha=2),
        lambda a, b: torch.mm(a, b, out=a.new_empty(0)),
        lambda a, b: torch.baddbmm(a, a[None], b[None], beta=3),
    ],
)
def test_products_are_made_in_float64_and_the_setting_is_left_alone(product, around):
    a, b = Noise(0).normal(2, 64, 64)
    with bfloat16_products(), around(), full_precision():
        found = product(a, b)
        assert torch.get_float32_matmul_precision() == "medium"
    assert torch.equal(found, product(a.double(), b.double()).float())


def test_so_are_the_products_of_a_gradient():
    a, b = Noise(0).normal(2, 64, 64)
    with bfloat16_products(), full_precision():
        (gradient,) = torch.autograd.grad(a.requires_grad_() @ b, a, b)
    assert torch.equal(gradient, (b.double() @ b.double().T).float())


def test_an_enclosing_autocast_changes_no_bit(tmp_path):
    mixing = torch.tensor([[-1.1, 0.3], [0.2, -0.7]])
    model = dk.MeanFieldSDE(
        drift=lambda s, p: p.speed * s.x @ (mixing @ mixing.abs()).to(s.x),
        diffusion=lambda s, p: 1.0,
        parameters={"speed": 1.0},
        initial=[1, 1],
    )

    def results():
        solver, x = dk.FixedPoint(steps=2, paths=64), torch.full((2,), 0.3)
        dk.solve(hjb(dim=2, horizon=0.1), solver=solver, effort="quick").save(tmp_path / "solution.pt")
        solution, fit = dk.load(tmp_path / "solution.pt"), dk.fit(model, dk.simulate(model, **SIZES))
        return solution.value, solution.z(0.05, x).tolist(), solution.estimate(0.05, x), fit.parameters

    with torch.autocast("cpu"):
        found = results()
        assert torch.is_autocast_enabled("cpu")
    assert found == results()
