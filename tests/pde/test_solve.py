"""`solve` on small equations of the kinds that users bring, each with a known solution."""

import math
from dataclasses import replace

import pytest
import torch
from torch.special import ndtr

import deepkac as dk
from deepkac.pde import catalogue
from deepkac.pde.accuracy import Scorer
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import run_pilot


def quick(pde, **options):
    return dk.solve(pde, effort="quick", **options)


def assert_true(estimate, truth, *, width):
    """Within two half-widths, which is at least 3.9 standard errors, and not needlessly wide."""
    assert abs(estimate.mean - truth) <= 2 * estimate.half_width
    assert 1.95 * estimate.stderr <= estimate.half_width <= width * abs(truth)


def heat(**changes):
    settings = {"process": dk.Brownian(), "terminal": lambda x: x.square().sum(-1), "horizon": 1.0}
    return dk.PDE(**settings | {"x0": torch.zeros(2)} | changes)


def test_hjb_in_a_hundred_dimensions():
    pde = catalogue.hjb()
    solution = quick(pde)
    assert_true(solution.value, 4.590161725, width=2e-4)
    errors = Scorer(pde).errors(solution.answer)
    assert errors["u"] < 1e-3
    assert errors["z"] < 3e-2
    assert 1 / 3 < solution.accuracy.u / errors["u"] < 3
    assert 1 / 3 < solution.accuracy.z / errors["z"] < 3
    assert solution.driverless_value.stderr < 1e-3
    assert solution.driverless_value.mean - solution.value.mean == pytest.approx(
        0.0100, abs=4 * solution.driverless_value.stderr + 1e-4
    )


CASES = {
    "no driver": (heat(), 2.0, 1e-3),
    "float64": (heat(x0=torch.ones(2, dtype=torch.float64)), 4.0, 1e-3),
    "a constant": (heat(terminal=lambda x: torch.full_like(x[:, 0], 3.0)), 3.0, 1e-5),
    "a running cost alone": (
        heat(terminal=lambda x: 0 * x[:, 0], driver=lambda t, x, y, z: x.square().sum(-1)),
        1.0,
        3e-3,
    ),
    "a level far above the spread": (
        heat(terminal=lambda x: 1e3 + x[:, 0].sin(), driver=lambda t, x, y, z: -0.5 * y),
        1e3 * math.exp(-0.5),
        1e-3,
    ),
    "a start far from zero": (
        heat(x0=torch.full((2,), 1e3), terminal=lambda x: (x - 1e3).square().sum(-1)),
        2.0,
        1e-2,
    ),
    "a stiff driver": (heat(driver=lambda t, x, y, z: 30 * (1 - y)), 1.0, 1e-2),
    "a cone at the start": (heat(terminal=lambda x: x.square().sum(-1).sqrt()), math.sqrt(math.pi / 2), 1e-2),
    "a small jump on a smooth payoff": (
        heat(terminal=lambda x: x.square().sum(-1) + 0.1 * (x[:, 0] > 1)),
        2.0158655,
        3e-3,
    ),
    "a jump that paths cross half way": (
        heat(process=dk.Brownian(5.0, 0.2), terminal=lambda x: (x[:, 0] > 2.5).to(x)),
        1.0,
        0.2,
    ),
    "a payoff in NumPy": (
        heat(terminal=lambda x: torch.from_numpy(x.detach().numpy()[:, 0] ** 2)),
        1.0,
        1e-2,
    ),
    "a driver that jumps": (
        heat(terminal=lambda x: x[:, 0], driver=lambda t, x, y, z: (x[:, 0] > 0).to(y)),
        0.5,
        2e-2,
    ),
    "a driver in the gradient": (
        heat(
            process=dk.Brownian(0.0, [2.0, 0.5], correlation=0.6), gradient_driver=lambda t, x, y, p: p[:, 0]
        ),
        5.25,
        3e-3,
    ),
    "correlated assets": (
        heat(
            process=dk.GeometricBrownian(0.1, [0.2, 0.4], correlation=-0.5),
            terminal=lambda x: x.prod(-1),
            x0=torch.ones(2),
        ),
        math.exp(0.2 - 0.04),
        1e-3,
    ),
    "fast mean reversion": (
        heat(process=dk.Diffusion(lambda t, x: -20 * x, lambda t, x: torch.ones_like(x)), x0=torch.ones(2)),
        0.05,
        0.15,
    ),
    "an integral with no noise of its own": (
        heat(
            process=dk.Diffusion(
                lambda t, x: torch.stack([0 * t, x[:, 0]], -1),
                lambda t, x: x.new_tensor([[1.0], [0.0]]).expand(len(x), 2, 1),
            ),
            terminal=lambda x: x[:, 1].square(),
        ),
        1 / 3,
        3e-3,
    ),
    "a coordinate that is a clock": (heat(process=dk.Brownian([0.0, 2.0], [1.0, 0.0])), 5.0, 5e-3),
    "a payoff with a heavy tail": (
        heat(x0=torch.zeros(10), terminal=lambda x: x.sum(-1).exp()),
        math.exp(5),
        2e-3,
    ),
    "a potential that kills nearly all paths": (
        heat(
            x0=torch.zeros(20),
            terminal=lambda x: 0 * x[:, 0] - 1,
            driver=lambda t, x, y, z: -0.5 * x.square().sum(-1) * y,
        ),
        -(math.cosh(1) ** -10),
        2e-3,
    ),
    "rates that reach zero": (
        heat(process=dk.CIR(1.0, 0.04, 0.5), terminal=lambda x: x.sum(-1), x0=torch.full((2,), 0.04)),
        0.08,
        1e-2,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_interval_is_true_and_narrow(case):
    pde, truth, width = CASES[case]
    assert_true(quick(pde).value, truth, width=width)


def test_a_solution_found_in_logs_is_used_and_saved_like_any_other(tmp_path):
    pde = heat(terminal=lambda x: -(2 * x[:, 0]).exp(), driver=lambda t, x, y, z: -y * y.abs().log())
    solution, x = quick(pde), torch.tensor([[-1.0, 0.0], [1.0, 0.5]])
    assert solution.diagnostics["in_logs"]
    fade = math.exp(-0.5)
    truth = -(2 * fade * x[:, 0] + 2 * fade * (1 - fade)).exp()
    assert solution.u(0.5, x) == pytest.approx(truth, rel=2e-2)
    assert solution.z(0.5, x)[:, 0] == pytest.approx(2 * fade * truth, rel=5e-2)
    assert abs(solution.driverless_value.mean + math.exp(2)) < 6 * solution.driverless_value.stderr < 3
    solution.save(tmp_path / "solution.pt")
    loaded = dk.load(tmp_path / "solution.pt", pde)
    assert torch.equal(loaded.z(0.5, x), solution.z(0.5, x))
    assert_true(loaded.estimate(0.5, x[1]), truth[1].item(), width=1e-2)


def test_a_positive_payoff_whose_solution_turns_negative():
    pde = heat(terminal=lambda x: (1.5 * x[:, 0]).exp(), driver=lambda t, x, y, z: 0 * y - 10)
    assert_true(quick(pde).value, math.exp(1.125) - 10, width=2e-2)


def test_a_strong_control_problem():
    pde = catalogue.hjb(dim=20, strength=10.0)
    assert_true(quick(pde).value, pde.reference.value.mean, width=1e-2)


def test_estimate_searches_from_its_own_point():
    pde = heat(terminal=lambda x: 1000.0 * (x[:, 0] > 34.2))
    solution = quick(pde, solver=dk.FixedPoint(steps=2))
    assert_true(
        solution.estimate(0, [30.0, 0.0]), 1000 * ndtr(torch.tensor(-4.2).double()).item(), width=0.05
    )


def test_estimate_sees_a_jump_that_training_never_came_near():
    pde = heat(process=dk.Brownian(0.0, 0.1), terminal=lambda x: x[:, 0] + 10 * (x[:, 0] > 5))
    solution = quick(pde, solver=dk.FixedPoint(steps=2))
    assert_true(solution.estimate(0, [5.0, 0.0]), 10.0, width=0.1)


@pytest.mark.parametrize(("length", "size", "time"), [(1e-4, 1e4, 1e4), (1e4, 1e-4, 1e-4), (1e-4, 1e-4, 1e4)])
def test_errors_do_not_depend_on_units(length, size, time):
    base = catalogue.hjb(dim=5)
    scaled = dk.PDE(
        process=dk.Brownian(0.0, math.sqrt(2 / time) * length),
        driver=lambda t, x, y, z: (
            size / time * base.driver(t / time, x / length, y / size, z * time**0.5 / size)
        ),
        terminal=lambda x: size * base.terminal(x / length),
        x0=base.x0,
        horizon=time,
    )
    solver = dk.FixedPoint(steps=6)
    first, second = quick(base, solver=solver), quick(scaled, solver=solver)
    assert_true(first.value, base.reference.value.mean, width=1e-2)
    assert second.value.mean / size == pytest.approx(first.value.mean, abs=first.value.half_width)
    assert second.value.half_width / size == pytest.approx(first.value.half_width, rel=0.5)
    x = torch.linspace(-1.5, 1.5, 40).view(8, 5).cos()
    truth = math.sqrt(2) * base.reference.grad(0.5, x)
    errors = [
        (z - truth).norm() for z in (first.z(0.5, x), second.z(time / 2, x * length) * time**0.5 / size)
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.5)


def test_a_solution_that_blows_up_is_refused_before_training(monkeypatch):
    monkeypatch.delattr(dk.FixedPoint, "prepare")
    with pytest.raises(dk.NumericalError, match="blows up"):
        quick(heat(terminal=lambda x: 2 + x[:, 0].sin() / 10, driver=lambda t, x, y, z: y.square()))


def test_a_population_that_grows_from_zero_stays_positive():
    pde = heat(terminal=lambda x: x[:, 0].relu(), driver=lambda t, x, y, z: 8 * y * (1 - y))
    run_pilot(equation := Equation(pde), 0)
    assert equation.f.bounds == (0, math.inf)


def test_a_process_that_explodes_is_an_error():
    process = dk.Diffusion(lambda t, x: 1 + x.square(), lambda t, x: torch.ones_like(x))
    with pytest.raises(dk.NumericalError, match="shorten the horizon"):
        quick(heat(process=process, horizon=3.0))


def test_the_seed_decides_every_bit_and_global_randomness_is_left_alone():
    pde, solver, x = catalogue.hjb(dim=3), dk.FixedPoint(steps=3), torch.ones(3)
    state = torch.random.get_rng_state()
    first, other = quick(pde, solver=solver, seed=1), quick(pde, solver=solver, seed=2)
    assert torch.equal(state, torch.random.get_rng_state())
    with torch.inference_mode():
        again = quick(pde, solver=solver, seed=1)
        assert torch.equal(first.grad(0.5, x), again.grad(0.5, x))
    assert first.value == again.value != other.value


def test_work_goes_on_until_the_tolerance_is_met():
    pde, solver = catalogue.hjb(dim=3), dk.FixedPoint(steps=8)
    tolerance = quick(pde, solver=solver).value.half_width / 1.5
    value = quick(pde, solver=solver, tolerance=tolerance).value
    assert value.half_width <= tolerance
    assert_true(value, pde.reference.value.mean, width=1)


def test_a_tolerance_out_of_reach_says_so_and_keeps_the_solution():
    with pytest.raises(dk.ToleranceError, match="budget ran out") as caught:
        quick(heat(), solver=dk.FixedPoint(steps=3), tolerance=1e-12)
    assert_true(caught.value.solution.value, 2.0, width=0.1)


@pytest.mark.parametrize("region", [dk.Box(low=-3, high=3), torch.distributions.Normal(0.0, 2.0)])
def test_one_solve_serves_a_region(region):
    solution = quick(replace(heat(), terminal=lambda x: x.sum(-1).cos(), region=region, horizon=0.25))
    spots = torch.linspace(-2.5, 2.5, 9)[:, None] * torch.tensor([1.0, 0.4])
    truth = spots.sum(-1).cos() * math.exp(-0.25)
    assert solution.covers(0, spots).all()
    assert solution.u(0, spots) == pytest.approx(truth, abs=1e-2)
    assert_true(solution.estimate(0, spots[0]), truth[0].item(), width=3e-3)
    assert_true(solution.value, math.exp(-0.25), width=3e-3)
