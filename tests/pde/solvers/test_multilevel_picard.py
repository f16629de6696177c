import math

import pytest
import torch

import deepkac as dk
from deepkac.pde import catalogue
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.solvers.job import Job


def test_default_risk_is_within_its_target():
    pde = catalogue.default_risk()
    value = dk.solve(pde, solver="multilevel_picard", effort="quick").value
    assert value.stderr < 2e-3 * pde.reference.value.mean / 4
    assert value.mean == pytest.approx(pde.reference.value.mean, rel=2e-3)


def test_the_interval_allows_for_the_time_step():
    pde = dk.PDE(
        process=dk.Diffusion(lambda t, x: x, lambda t, x: torch.full_like(x, 0.5)),
        terminal=lambda x: x[:, 0],
        x0=[1.0],
        horizon=1.0,
    )
    value = dk.solve(pde, solver=dk.MultilevelPicard(levels=3, replicates=16)).value
    assert 10 * value.stderr < abs(value.mean - torch.e) < value.half_width < 4 * abs(value.mean - torch.e)


def test_errors_are_as_large_as_the_intervals_say(assert_calibrated):
    pde = dk.PDE(
        process=dk.Brownian(),
        driver=lambda t, x, y, z: x[:, 0].cos(),
        terminal=lambda x: x[:, 0].cos(),
        x0=[0.0],
        horizon=1.0,
    )
    equation, solver = Equation(pde), dk.MultilevelPicard(levels=3, samples=2, replicates=64)
    pilot = run_pilot(equation, 0)
    answers = [solver.run(Job(equation, pilot, "quick", seed, dk.Runtime())) for seed in range(64)]
    assert_calibrated([answer.estimate for answer in answers], 2 - math.exp(-0.5))


def test_a_jump_in_g_reaches_a_driver_that_only_compares_z():
    pde = dk.PDE(
        process=dk.Brownian(),
        driver=lambda t, x, y, z: (z[:, 0] > 0).float(),
        terminal=lambda x: (x[:, 0] > 0).float(),
        x0=[0.0],
        horizon=0.1,
    )
    assert dk.solve(pde, solver="multilevel_picard", effort="quick").value.mean > 0.55  # 0.5 if z were 0


def test_levels_that_do_not_shrink_are_an_error():
    with pytest.raises(dk.NumericalError, match="has not converged"):
        dk.solve(catalogue.riccati(dim=20), solver=dk.MultilevelPicard(levels=3, replicates=16))


def test_a_driver_that_is_singular_at_zero_starts_from_g():
    pde = catalogue.oscillating_inverse(dim=2, horizon=0.1)
    value = dk.solve(pde, solver="multilevel_picard", effort="quick").value
    assert abs(value.mean - pde.reference.value.mean) < 2.5 * value.half_width < 0.02 * value.mean
