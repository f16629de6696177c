import json
import math
from dataclasses import replace

import pytest
import torch

import deepkac as dk
from deepkac.pde import catalogue
from deepkac.pde.catalogue.monte_carlo import cole_hopf_monte_carlo


@pytest.mark.parametrize(
    ("name", "arguments", "value", "tolerance"),
    [
        ("barenblatt", {}, 77.10487875, 1e-9),
        ("hjb", {}, 4.590161725, 1e-9),
        ("hjb", {"dim": 1}, -0.087353813, 1e-8),
        ("hjb", {"dim": 10}, 2.157022465, 1e-9),
        ("hjb", {"dim": 1000}, 6.906255158, 1e-9),
        ("hjb", {"strength": 10}, 4.492929491, 1e-9),
        ("hjb", {"strength": 50}, 3.724175923, 1e-9),
        ("oscillating_square", {}, 1.519710925, 1e-9),
        ("non_lipschitz", {}, 4.658825835, 1e-9),
        ("cir", {"dtype": "float64"}, math.cos(30) * math.exp(-0.2), 1e-12),
        ("oscillating_inverse", {}, 25.30232408, 1e-9),
        ("allen_cahn", {}, 0.05278136, 1e-7),
        ("riccati", {}, 16.8022415, 1e-8),
        ("mixture", {}, 23.9971508, 1e-8),
        ("basket_call", {}, 2.6027675, 1e-7),
        ("digital", {}, 0.4756147, 1e-7),
    ],
)
def test_values_match_independent_computations(name, arguments, value, tolerance):
    assert catalogue.EQUATIONS[name](**arguments).reference.value.mean == pytest.approx(value, rel=tolerance)


def test_non_lipschitz_gradient_at_the_start():
    gradient = catalogue.non_lipschitz().reference.grad(0.0, torch.zeros(1, 10))
    assert gradient[0].tolist() == pytest.approx([0.37971113] * 10, rel=1e-7)


OTHER_PARAMETERS = [
    ("barenblatt", {"volatility": 0.3, "rate": -0.1}),
    ("hjb", {"strength": 0.01}),
    ("hjb", {"strength": 50}),
    ("hjb", {"strength": 3000, "x0": 2.0}),
    ("oscillating_square", {"drift": -1, "volatility": 0.7, "growth": 0.2, "strength": 2}),
    ("oscillating_inverse", {"drift": -1, "volatility": 0.7, "growth": 0.2, "strength": 2}),
    ("cir", {"rate": 0.7, "level": 0.5, "volatility": 0.3, "decay": -0.3, "strength": 2}),
    ("non_lipschitz", {"exponent": 0.1}),
    ("non_lipschitz", {"exponent": 2.5}),
    ("allen_cahn", {"dim": 1, "horizon": 5}),
    ("allen_cahn", {"x0": 1.5}),
    ("riccati", {"dim": 1}),
    ("mixture", {"separation": 2}),
    ("basket_call", {"drift": 0.02, "volatility": 0.2, "rate": 0.05, "strike": 95, "x0": [90, 110]}),
    ("digital", {"volatility": 0.3, "rate": 0.2}),
]
WITH_SOLUTION = sorted(catalogue.EQUATIONS.keys() - {"default_risk", "different_rates"})


@pytest.mark.parametrize(
    ("name", "arguments"),
    [(name, {}) for name in WITH_SOLUTION]
    + [(name, {"dim": 3, "horizon": 1.7} | changed) for name, changed in OTHER_PARAMETERS],
)
def test_each_solution_satisfies_its_equation(name, arguments, assert_solves):
    assert_solves(catalogue.EQUATIONS[name](**arguments))


@pytest.mark.parametrize(
    ("pde", "t", "x"),
    [
        (catalogue.hjb(), 0.0, None),
        (catalogue.hjb(dim=3, strength=2.5), 0.6, [0.4, -1.0, 0.1]),
        (catalogue.non_lipschitz(dim=3, exponent=0.8), 0.3, [0.1, 0.9, -0.4]),
        (catalogue.riccati(dim=3), 0.0, None),
    ],
)
def test_monte_carlo_agrees_with_quadrature(pde, t, x):
    x = pde.x0 if x is None else torch.tensor(x)
    sampled = cole_hopf_monte_carlo(pde, t=t, x=x, samples=100_000)
    assert 0 < sampled.u.stderr < 3e-3
    assert abs(sampled.u.mean - pde.reference.u(t, x[None])) < 4.5 * sampled.u.stderr
    assert sampled.grad_stderr.max() < 5e-3
    assert ((sampled.grad - pde.reference.grad(t, x[None])).abs() < 5 * sampled.grad_stderr).all()


def test_monte_carlo_errors_are_as_large_as_it_says(assert_calibrated):
    pde = catalogue.hjb(dim=3)
    sampled = [cole_hopf_monte_carlo(pde, samples=2000, seed=seed).u for seed in range(64)]
    assert_calibrated(sampled, pde.reference.value.mean)


def test_monte_carlo_refuses_other_drivers():
    with pytest.raises(dk.InputError, match="multilevel_picard"):
        cole_hopf_monte_carlo(catalogue.allen_cahn())


def test_a_reference_is_absent_where_it_would_be_wrong():
    assert catalogue.default_risk(x0=[100, 100], dim=1e2).reference.value.stderr == 0.0003
    for name, default in catalogue.default_risk().recipe["arguments"].items():
        assert name == "dtype" or catalogue.default_risk(**{name: default + 1}).reference is None
    assert catalogue.default_risk(x0=[100, 101]).reference is None
    assert catalogue.hjb(strength=0).reference is None
    assert catalogue.allen_cahn(horizon=50).reference is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", catalogue.EQUATIONS)
def test_functions_follow_their_inputs_and_have_finite_gradients_at_x0(name, dtype):
    pde = catalogue.EQUATIONS[name](dim=4)
    for device in ("meta", "cpu"):
        x = pde.x0.to(device, dtype).repeat(3, 1).requires_grad_()
        t, y, z = x.new_zeros(3), x.new_ones(3), torch.ones_like(x)
        results = pde.terminal(x), pde.driver(t, x, y, z)
        assert [(r.shape, r.dtype, r.device) for r in results] == [((3,), dtype, x.device)] * 2
    assert torch.autograd.grad(sum(results).sum() + x.sum(), x)[0].isfinite().all()


@pytest.mark.parametrize("name", catalogue.EQUATIONS)
def test_a_recipe_is_plain_and_rebuilds_its_equation(name):
    pde = catalogue.EQUATIONS[name](dim=3, horizon=0.25, x0=torch.tensor([1.0, 2.0]))
    again = catalogue.rebuild(json.loads(json.dumps(pde.recipe)))
    assert (again.recipe, again.x0.tolist(), again.horizon) == (pde.recipe, [1.0, 2.0, 1.0], 0.25)
    assert replace(pde, horizon=2).recipe is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dim": 0}, "dim must be a whole number"),
        ({"dim": 10**9}, "dim must be a whole number"),
        ({"horizon": -1}, "horizon must be a positive"),
        ({"strength": "high"}, "strength must be a finite number"),
        ({"x0": [1, math.nan]}, "x0 must be a finite number"),
        ({"dim": 2, "x0": [1, 2, 3]}, "x0 has 3 numbers"),
        ({"dimension": 3}, "Choose one of: dim, horizon"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(dk.InputError, match=message):
        catalogue.hjb(**arguments)


def test_the_drivers_as_the_paper_prints_them_do_not_fit_its_solutions(assert_solves):
    rough, oscillating = catalogue.non_lipschitz(), catalogue.cir(dim=5)

    def without_the_sum(t, x, y, z):
        return oscillating.driver(t, x, y, z) + 0.02 * (1 - x.sum(-1)) * oscillating.reference.u(t, x)

    printed = [
        replace(rough, driver=lambda *point: -rough.driver(*point)),
        replace(oscillating, driver=without_the_sum),
    ]
    for pde in printed:
        with pytest.raises(AssertionError):
            assert_solves(pde, tolerance=1e-2)


def test_a_first_call_in_inference_mode_does_not_spoil_later_gradients():
    pde = catalogue.riccati(dim=2)
    with torch.inference_mode():
        pde.terminal(pde.x0[None])
    x = pde.x0[None].requires_grad_()
    assert torch.autograd.grad(pde.terminal(x), x)[0].norm() > 0
