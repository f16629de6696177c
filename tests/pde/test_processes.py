import cmath
import math

import numpy as np
import pytest
import torch
from scipy.integrate import quad

import deepkac as dk
from deepkac.core.noise import Noise
from deepkac.dynamics.dispersion import Dispersion
from deepkac.dynamics.grids import Grid
from deepkac.dynamics.processes import Process
from deepkac.dynamics.rollout import advance
from deepkac.dynamics.step_count import steps_needed
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.preflight import check_functions

PATHS = 100_000


def equation_of(process, x0):
    x0 = torch.tensor(x0, dtype=torch.float64)
    return Equation(dk.PDE(process=process, terminal=lambda x: x.sum(-1), x0=x0, horizon=2.0))


def ends(process, x0, steps, paths=PATHS):
    equation, zero = equation_of(process, x0), torch.zeros(paths, dtype=torch.float64)
    return advance(equation, equation.x0.expand(paths, -1), zero, zero + 2, steps, equation.noise(0))


def assert_mean(draws, truth):
    assert abs(draws.mean() - truth) <= 4.5 * draws.std() / len(draws) ** 0.5


def test_brownian_and_geometric_motion_are_exact_in_one_step():
    x = ends(dk.Brownian([0.5, 0.0], [1.0, 3.0], correlation=0.4), [0.0, 0.0], 1)
    assert_mean(x[:, 0], 1.0)
    assert_mean(x.prod(-1), 2 * 3 * 0.4)
    x = ends(dk.GeometricBrownian(0.1, [0.2, 0.3], correlation=[[1, -0.5], [-0.5, 1]]), [1.0, 2.0], 1)
    assert_mean(x.prod(-1), 2 * math.exp(2 * (0.2 - 0.03)))


@pytest.mark.parametrize(
    ("rate", "level", "volatility", "steps"),
    [(1.0, 0.3, 0.5, 4), (1.0, 0.04, 0.6, 8), (0.5, 0.04, 2.0, 1), (500.0, 0.3, 9.0, 2), (1.0, 0.0, 0.5, 4)],
)
def test_cir_has_its_two_moments_and_stays_positive(rate, level, volatility, steps):
    x, kept = ends(dk.CIR(rate, level, volatility), [0.1], steps)[:, 0], math.exp(-2 * rate)
    mean = level + (0.1 - level) * kept
    assert x.min() > 0
    assert_mean(x, mean)
    assert_mean(
        (x - mean).square(), volatility**2 / rate * (1 - kept) * (0.1 * kept + level / 2 * (1 - kept))
    )


def heston_call(strike, horizon, variance, *, rate, level, volatility, correlation):
    """On an asset worth 1 with no drift, by Lewis's integral of the characteristic function."""

    def integrand(frequency):
        w = frequency - 0.5j
        pull = rate - 1j * correlation * volatility * w
        root = cmath.sqrt(pull**2 + volatility**2 * (w**2 + 1j * w))
        ratio, fade = (pull - root) / (pull + root), cmath.exp(-root * horizon)
        exponent = rate * level * ((pull - root) * horizon - 2 * cmath.log((1 - ratio * fade) / (1 - ratio)))
        exponent += variance * (pull - root) * (1 - fade) / (1 - ratio * fade)
        wave = cmath.exp(exponent / volatility**2 - 1j * frequency * math.log(strike))
        return wave.real / (frequency**2 + 0.25)

    return 1 - strike**0.5 / math.pi * quad(integrand, 0, math.inf, limit=500)[0]


CALIBRATED = {"rate": 0.5, "level": 0.04, "volatility": 1.1, "correlation": -0.7}
CALM = {"rate": 2.0, "level": 0.09, "volatility": 0.3, "correlation": 0.4}


def test_each_heston_asset_has_the_smile_of_its_characteristic_function():
    assert 100 * heston_call(1.0, 1.0, 0.04, **CALIBRATED) == pytest.approx(4.5752004, abs=1e-5)
    both = {name: [CALIBRATED[name], CALM[name]] for name in CALM}
    x = ends(dk.Heston(**both, drift=0.05, asset_correlation=0.5), [1.0, 1.0, 0.04, 0.04], 16, 50_000)
    for prices, settings in zip(x.T * math.exp(-0.1), (CALIBRATED, CALM), strict=False):
        for strike in (0.7, 1.0, 1.2):
            assert_mean((prices - strike).relu(), heston_call(strike, 2.0, 0.04, **settings))


@pytest.mark.parametrize(
    ("process", "x0"),
    [
        (dk.CIR([1.0, 0.0, 2.0], [0.04, 0.0, 0.1], [0.6, 1.0, 0.0]), [0.04, 0.3, 0.2]),
        (dk.Heston(**CALIBRATED, drift=0.1, asset_correlation=0.5), [1.0, 2.0, 0.04, 0.09]),
        (dk.Heston(rate=0, level=0, volatility=0, correlation=-1), [1.0, 0.04]),
    ],
)
def test_a_step_follows_mu_and_sigma_and_has_a_slope_even_at_zero(process, x0):
    equation = equation_of(process, x0)
    process, x = equation.process, equation.x0.expand(4, -1)
    h, tilt = x.new_full((4,), 1e-8), equation.noise(0).normal(4, len(x0))
    dw = (torch.tensor([1e-4, -1e-4]).double()[:, None, None] + 1e-8 * tilt).flatten(0, 1)
    t, h, x = (torch.cat([part, part]) for part in (0 * h, h, x))
    euler = Process.step(process, t, x, h, dw)
    torch.testing.assert_close(process.step(t, x, h, dw), euler, atol=3e-8, rtol=0)

    process, h = process.started_at(x[0].float()), torch.tensor([0.0, 0.0, 1e-9, 1e-9, 0.5, 0.5, 0.5, 0.5])
    x = x.float()
    x[::2, -1] = 0
    stepped = process.step(0 * h, x.requires_grad_(), h, dw.float() * 3e4 * h.sqrt()[:, None])
    torch.testing.assert_close(stepped[:2], x[:2])
    assert torch.autograd.grad(stepped.sum(), x)[0].abs().max() < 1e3


def steps_for(process, x0=(1.0,)):
    equation = Equation(dk.PDE(process=process, terminal=lambda x: x[:, 0], x0=x0, horizon=1.0))
    check_functions(equation)
    return steps_needed(equation, equation.noise(0))


def unit_noise(drift):
    return dk.Diffusion(lambda t, x: drift(x), lambda t, x: torch.ones_like(x))


def test_paths_that_converge_slowly_get_an_affordable_number_of_steps():
    rough = dk.Diffusion(lambda t, x: 0.02 - 0.5 * x.relu(), lambda t, x: 1.1 * x.relu().sqrt())
    assert steps_for(rough, [0.04]) <= 64
    assert steps_for(dk.CIR(1.0, 0.04, 2.0), [0.04]) <= 32
    assert 256 <= steps_for(unit_noise(lambda x: -300 * x)) <= 2048
    assert steps_for(unit_noise(lambda x: -(x**3)), [8.0]) >= 64


@pytest.mark.parametrize(
    ("process", "message"),
    [
        (unit_noise(lambda x: 3 * x.square()), r"explodes: .* t = 0\.[12]"),
        (unit_noise(lambda x: 500 * x), "explodes"),
        (unit_noise(lambda x: -1e5 * x), "too stiff"),
        (unit_noise(lambda x: x.log()), r"its drift is not finite at t = .*, x = \(-"),
        (dk.Diffusion(lambda t, x: 0 * x - 2, lambda t, x: 2 * x.sqrt()), "its diffusion is not finite"),
    ],
)
def test_a_process_that_no_step_can_follow_is_refused_with_the_cause(process, message):
    with pytest.raises(dk.NumericalError, match=message):
        steps_for(process)


def with_step(extra, **attributes):
    def step(self, t, x, h, dw):
        return dk.GeometricBrownian.step(self, t, x, h, dw) + extra(t[:, None], h[:, None], dw)

    return type("Altered", (dk.GeometricBrownian,), {"step": step, **attributes})(0.05, 0.2)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda t, h, dw: 1e6 * torch.poisson(1e-9 * h), "draws noise of its own"),
        (lambda t, h, dw: torch.tensor(np.random.default_rng().poisson(0.01 * h.numpy())), "draws noise"),
        (lambda t, h, dw: 50.0 * (torch.special.ndtr(-dw / h.sqrt()) < 0.01 * h), "makes jumps"),
        (lambda t, h, dw: 0.05 * ((t < 0.3) & (t + h >= 0.3)), "makes jumps"),
        (lambda t, h, dw: 0.01 * dw, "other noise"),
        (lambda t, h, dw: 0.01 * h, "another drift"),
    ],
)
def test_a_step_that_disagrees_with_mu_and_sigma_is_refused(extra, message):
    with pytest.raises(dk.InputError, match=message):
        steps_for(with_step(extra))


def test_a_faithful_step_is_accepted_and_a_false_claim_to_be_exact_is_not():
    assert steps_for(with_step(lambda t, h, dw: 0, exact=True)) == 1
    assert steps_for(with_step(lambda t, h, dw: h * dw)) > 1

    class Wrapped(dk.CIR):
        def step(self, t, x, h, dw):
            return super().step(t, x, h, dw)

    assert steps_for(Wrapped(1.0, 0.04, 0.6), [0.04]) <= 32
    with pytest.raises(dk.InputError, match="Set exact = False"):
        steps_for(with_step(lambda t, h, dw: 0.1 * h * h, exact=True))


@pytest.mark.parametrize("parent", [dk.Brownian, dk.GeometricBrownian, dk.CIR])
def test_a_subclass_with_its_own_drift_is_stepped_by_it(parent):
    class Seasonal(parent):
        def mu(self, t, x):
            return t[:, None].expand_as(x)

    process = Seasonal(0.1, 0.1, 0.1) if parent is dk.CIR else Seasonal(0.1, 0.1)
    assert steps_for(process) > 1
    assert_mean(ends(process, [1.0], 8)[:, 0], 1 + 2 * 7 / 8)  # Euler's sum for ∫ t dt


def written_out_heston(root):
    """On (log S, V), as a user would write it."""
    mix = torch.tensor([[1.0, 0.0], [-0.7 * 1.1, 1.1 * 0.51**0.5]], dtype=torch.float64)
    return dk.Diffusion(
        lambda t, x: torch.stack([-x[:, 1] / 2, 0.5 * (0.04 - x[:, 1])], -1),
        lambda t, x: root(x[:, 1, None, None]) * mix.to(x),
    )


@pytest.mark.parametrize("root", [torch.sqrt, lambda v: v.clamp(min=1e-12).sqrt()])
def test_a_diffusion_with_a_root_stays_above_zero_and_keeps_its_correlation(root):
    x = ends(written_out_heston(root), [0.0, 0.04], 48, 10_000)
    assert x[:, 1].min() > 0
    assert_mean(x[:, 1], 0.04)
    assert_mean((x[:, 0].exp() - 0.7).relu(), heston_call(0.7, 2.0, 0.04, **CALIBRATED))


def test_zero_is_crossed_when_the_drift_or_a_later_noise_leads_across_it():
    falling = dk.Diffusion(lambda t, x: 0 * x - 1, lambda t, x: x.relu().sqrt())
    assert_mean(ends(falling, [0.1], 8)[:, 0], -1.9)
    later = dk.Diffusion(lambda t, x: 0 * x, lambda t, x: (x.relu() + (t[:, None] >= 1)).sqrt())
    assert ends(later, [0.1], 8).quantile(0.3) < -0.3


def test_a_bond_past_fellers_condition():
    pde = dk.PDE(
        process=dk.CIR(1.0, 0.04, 0.6),
        driver=lambda t, x, y, z: -x[:, 0] * y,
        terminal=lambda x: torch.ones_like(x[:, 0]),
        x0=[0.04],
        horizon=5.0,
    )
    value = dk.solve(pde, effort="quick").value
    assert abs(value.mean - 0.8356442) < 2.3 * value.half_width < 5e-3


def test_a_payoff_that_jumps_is_priced_where_the_noise_vanishes():
    """Its labels divide by σ. The digital is minus the call's slope in the strike."""
    low, high = (heston_call(strike, 1.0, 0.04, **CALIBRATED) for strike in (0.999, 1.001))
    pde = dk.PDE(process=dk.Heston(**CALIBRATED), terminal=lambda x: x[:, 0] > 100, x0=[100, 0.04], horizon=1)
    solution = dk.solve(pde, effort="quick", solver=dk.FixedPoint(steps=6))
    assert abs(solution.value.mean - (low - high) / 0.002) < 2.3 * solution.value.half_width < 0.25
    assert solution.raw_value == pytest.approx(solution.value.mean, abs=0.2)


@pytest.mark.parametrize("batched", [False, True])
def test_a_dense_loading_is_its_matrix(batched):
    noise = Noise(0, dtype=torch.float64)
    scale, matrix, w, p = noise.uniform(3) + 1, noise.normal(3, 2), noise.normal(5, 2), noise.normal(5, 3)
    loading, sigma = Dispersion(scale, matrix.repeat(5, 1, 1) if batched else matrix), scale[:, None] * matrix
    torch.testing.assert_close(loading.times(w), w @ sigma.T)
    torch.testing.assert_close(loading.transposed_times(p), p @ sigma)
    torch.testing.assert_close(loading.gradient_from(w) @ sigma, w)


def test_sums_over_random_nodes_are_unbiased_for_what_varies_faster_than_they_do():
    equation, begin = equation_of(dk.Brownian(), [0.0]), torch.full((PATHS,), 0.5, dtype=torch.float64)
    for make, firsts in ((Grid.lattice, [0]), (Grid.strata, [0, 2, 6])):
        grid = make(equation, begin, 4, 1, equation.noise(0))
        terms = grid.weights * 12 * (12 * grid.times[:-1]).cos()
        for first in firsts:
            gap = terms[first:].sum(0) - math.sin(24) + (12 * grid.times[first]).sin()
            assert_mean(gap, 0.0)
            assert_mean(gap * (12 * grid.times[first]).sin(), 0.0)
