import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import deepkac as dk
from deepkac.pde import catalogue


@pytest.fixture(scope="module")
def pde():
    return catalogue.hjb(dim=30)


@pytest.fixture(scope="module")
def solution(pde):
    return dk.solve(pde, effort="quick", solver=dk.FixedPoint(steps=8))


@pytest.fixture
def saved(solution, tmp_path):
    solution.save(tmp_path / "solution.pt")
    return tmp_path / "solution.pt"


def test_points_may_be_tensors_arrays_lists_or_numbers(solution):
    x = torch.ones(4, 30)
    batch = solution.u(torch.full((4,), 0.5), x)
    assert batch.shape == (4,)
    assert torch.equal(solution.u(0.5, np.ones((4, 30))), batch)
    assert torch.equal(solution.u([0.5] * 4, x[0]), batch)
    assert solution.u(0.5, [1] * 30).shape == ()
    assert solution.z(0.5, x[0]) == pytest.approx(2**0.5 * solution.grad(0.5, x)[0], rel=1e-4)
    assert solution.z(0.5, x[:0]).shape == (0, 30)


def test_one_dimension_takes_plain_numbers_and_a_kink_is_exact_at_the_horizon():
    call = dk.solve(catalogue.basket_call(dim=1), effort="quick", solver=dk.FixedPoint(steps=2))
    assert call.u(1.0, [90.0, 110.0]) == pytest.approx([0, 10], abs=1e-4)
    assert call.grad(1.0, 110.0).shape == (1,)
    with pytest.raises(dk.InputError, match="must be positive"):
        call.u(0.5, -1.0)


@pytest.mark.parametrize(
    ("t", "x", "message"),
    [
        (0.5, torch.ones(3), r"one point \(30,\)"),
        (torch.zeros(2), torch.ones(3, 30), "t has shape"),
        (1.5, torch.ones(30), "between 0 and the horizon"),
        (0.5, torch.full((30,), torch.nan), "NaN"),
    ],
)
def test_bad_points_are_refused(solution, t, x, message):
    with pytest.raises(dk.InputError, match=message):
        solution.u(t, x)


@pytest.mark.parametrize(("t", "level"), [(0.0, 1.0), (0.5, 10.0), (0.9, 0.0)])
@pytest.mark.parametrize("name", ["u", "grad", "z"])
def test_points_where_no_path_goes_are_refused(solution, name, t, level):
    function, x = getattr(solution, name), torch.full((30,), level)
    with pytest.raises(dk.ExtrapolationError, match=r"1 of 1 points.*`region`"):
        function(t, x)
    assert function(t, x, extrapolate=True).isfinite().all()
    assert not solution.covers(t, x)


def test_points_on_paths_are_covered(solution):
    generator = torch.Generator().manual_seed(0)
    t = torch.linspace(0, 1, 5000)
    assert solution.covers(t, (2 * t[:, None]).sqrt() * torch.randn(5000, 30, generator=generator)).all()


@pytest.mark.parametrize(("t", "level"), [(0.5, 1.0), (0.0, 4.0), (1.0, 1.0)])
def test_estimate_is_true_near_the_paths_and_far_from_them(solution, pde, t, level):
    x = torch.full((30,), level)
    estimate = solution.estimate(t, x)
    assert abs(estimate.mean - pde.reference.u(t, x[None]).item()) <= 2 * estimate.half_width + 1e-6 < 0.3


def test_a_new_process_gets_the_same_bits_without_hydra_or_mlflow(solution, saved):
    code = (
        "import sys, torch, deepkac as dk; torch.set_num_threads(int(sys.argv[2])); s = dk.load(sys.argv[1]);"
        "x = torch.ones(30); print(s.value, s.u(0.5, x).item(), s.z(0.5, x).tolist()); dk.solve;"
        "assert not {'hydra', 'mlflow', 'omegaconf'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", code, saved, str(torch.get_num_threads())]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    x = torch.ones(30)
    assert printed == f"{solution.value} {solution.u(0.5, x).item()} {solution.z(0.5, x).tolist()}\n"


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"x0": torch.zeros(3)}, "dimension"),
        ({"x0": torch.ones(30)}, "x0"),
        ({"horizon": 2.0}, "horizon"),
        ({"process": dk.Brownian(0.0, 1.0)}, "diffusion"),
        ({"process": dk.Brownian(0.1, 2**0.5)}, "drift"),
        ({"driver": None}, "driver"),
        ({"region": dk.Box(low=-1, high=1)}, "region"),
        ({"terminal": lambda x: x.sum(-1)}, "terminal function"),
    ],
)
def test_another_equation_is_refused(saved, pde, changes, part):
    with pytest.raises(dk.InputError, match=f"its {part} differs"):
        dk.load(saved, replace(pde, **changes))


HIDDEN = {
    "a cap": lambda g, f: {"terminal": lambda x: g(x).clamp(max=6.0)},
    "one coordinate's tail": lambda g, f: {"terminal": lambda x: g(x) + 0.1 * (x[:, 17] < -10)},
    "a sum's tail": lambda g, f: {"terminal": lambda x: g(x) + 0.1 * (x.sum(-1) > 50)},
    "a cap on z": lambda g, f: {"driver": lambda t, x, y, z: f(t, x, y, z.clamp(-3, 3))},
    "a brief window": lambda g, f: {"driver": lambda t, x, y, z: f(t, x, y, z) + ((t - 0.3).abs() < 1e-5)},
    "a brief drift": lambda g, f: {
        "process": dk.Diffusion(
            lambda t, x: 0 * x + ((t[:, None] - 0.7).abs() < 1e-5), lambda t, x: 0 * x + 2**0.5
        )
    },
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_difference_that_few_paths_meet_is_refused(saved, pde, name):
    with pytest.raises(dk.InputError, match=r"\((far from the paths|at some times)\) differs"):
        dk.load(saved, replace(pde, **HIDDEN[name](pde.terminal, pde.driver)))


def test_other_rounding_is_the_same_equation(saved, pde, solution):
    def in_float64(function):
        return lambda *arguments: function(*(part.double() for part in arguments))

    loaded = dk.load(saved, replace(pde, terminal=in_float64(pde.terminal), driver=in_float64(pde.driver)))
    assert loaded.accuracy == solution.accuracy
    assert str(solution.accuracy) in repr(loaded)


@pytest.mark.parametrize("t", [0.5, 1.0])
def test_the_functions_are_differentiable(solution, pde, t):
    time, x = torch.tensor(t, requires_grad=True), torch.linspace(-1, 2, 60).view(2, 30).requires_grad_()
    by_time, by_place = torch.autograd.grad(solution.u(time, x).sum(), (time, x))
    assert by_place == pytest.approx(solution.grad(t, x.detach()), abs=1e-5)
    step = torch.full_like(x, 0.02)
    with torch.no_grad():
        bend = solution.z(t, x + step) - solution.z(t, x - step)
        assert not solution.z(time, x).requires_grad
        if t < 1:
            rate = (solution.u(t + 0.02, x) - solution.u(t - 0.02, x)).sum() / 0.04
            assert by_time.item() == pytest.approx(rate.item(), rel=0.02)
    solution.z(t, x).sum().backward()
    assert x.grad == pytest.approx(bend / 0.04, abs=2e-3 * x.grad.abs().max().item())
    assert all(weight.grad is None for weight in solution.answer.parameters())


def test_an_equation_that_cannot_be_called_is_a_short_error(saved, pde):
    with pytest.raises(dk.InputError, match="raised IndexError"):
        dk.load(saved, replace(pde, terminal=lambda x: x[:, 99]))


def test_negative_rates_are_outside_the_domain_of_cir():
    rates = dk.solve(catalogue.cir(dim=2), effort="quick", solver=dk.FixedPoint(steps=2))
    with pytest.raises(dk.InputError, match="must be positive"):
        rates.estimate(0, [-1.0, 0.3])


def test_an_equation_of_ones_own_must_be_given_again(solution, pde, tmp_path):
    replace(solution, recipe=None).save(tmp_path / "own.pt")
    with pytest.raises(dk.InputError, match=r"load\(path, pde\)"):
        dk.load(tmp_path / "own.pt")
    assert dk.load(tmp_path / "own.pt", pde).value == solution.value


def test_damage_anywhere_is_noticed(solution, saved):
    whole = saved.read_bytes()
    inside_weights = whole.index(solution.answer.network.first.detach().numpy().tobytes()) + 5
    flipped = whole[:inside_weights] + bytes([whole[inside_weights] ^ 1]) + whole[inside_weights + 1 :]
    for content in (b"", b"text", whole[: len(whole) // 2], flipped):
        saved.write_bytes(content)
        with pytest.raises(dk.InputError, match="damaged"):
            dk.load(saved)


def test_a_missing_file_and_a_newer_format_are_named(saved):
    with pytest.raises(dk.InputError, match="no file"):
        dk.load(saved.with_name("other.pt"))
    torch.save(torch.load(saved, weights_only=True) | {"version": 3}, saved)
    with pytest.raises(dk.InputError, match="Upgrade"):
        dk.load(saved)
