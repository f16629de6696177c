"""float64 is used where float32 would lose the step, and only there."""

import math

import pytest
import torch

import deepkac as dk
from deepkac.pde.pilot.precision import equation_for


def problem(**changes):
    settings = {"process": dk.Brownian(), "terminal": lambda x: x[:, 0], "x0": [1.0, 1.0], "horizon": 1.0}
    return dk.PDE(**settings | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"x0": [0.0, 1e7]},
        {"process": dk.Brownian(0.0, [1.0, 1e-7])},
        {"process": dk.Brownian([0.0, 1e-6], [1.0, 0.0])},
        {"process": dk.Brownian(1e7, 1.0)},
        {"horizon": 1e-12},
        {"process": dk.GeometricBrownian(0.0, 1e-6)},
        {"process": dk.Diffusion(lambda t, x: 1e7 - x, lambda t, x: 0 * x + 1), "x0": [1e7]},
        {"terminal": lambda x: 1e9 + x[:, 0]},
        {"terminal": lambda x: 1e6 + (x[:, 0] > 1)},
    ],
)
def test_what_float32_would_lose_is_solved_in_float64(changes):
    assert equation_for(problem(**changes)).dtype == torch.float64


@pytest.mark.parametrize(
    "changes",
    [
        {"x0": [1e7, 1e-7], "process": dk.GeometricBrownian(0.0, 0.2), "horizon": 1 / 365},
        {"x0": [0.0, 1e7], "process": dk.Brownian(0.0, [1.0, 0.0])},
        {"x0": [0.0, 0.0], "process": dk.Brownian(0.0, 1e-9)},
        {"terminal": lambda x: 0 * x[:, 0] + 1e7},
        {"x0": [1e3, 0.0], "terminal": lambda x: x @ torch.ones(2)},  # little is lost, and float64 fails
    ],
)
def test_other_equations_keep_their_dtype(changes):
    assert equation_for(problem(**changes)).dtype == torch.float32


@pytest.mark.parametrize("terminal", [lambda x: x @ torch.ones(2), lambda x: x.float()[:, 0] - 1e7])
def test_functions_that_need_float32_are_refused(terminal):
    with pytest.raises(dk.InputError, match=r"x\[:, 0\] is about 1e\+07 .* Give x0 as float64"):
        dk.solve(problem(x0=[1e7, 0.0], terminal=terminal))


def test_digits_of_x0_that_float32_drops_are_kept():
    assert equation_for(problem(x0=[1e7 + 0.3])).x0.item() == 1e7 + 0.3


def test_a_far_origin_is_solved_saved_and_loaded(tmp_path):
    pde = problem(x0=[1e7], terminal=lambda x: (x[:, 0] - 1e7).relu())
    solution = dk.solve(pde, effort="quick")
    assert abs(solution.value.mean - (2 * math.pi) ** -0.5) < 2.3 * solution.value.half_width < 0.01
    solution.save(tmp_path / "solution.pt")
    u = dk.load(tmp_path / "solution.pt", pde).u(0.5, [1e7 + 0.25])
    assert u == solution.u(0.5, [1e7 + 0.25])
    assert u.item() == pytest.approx(0.4245, abs=0.02)
