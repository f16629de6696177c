"""The error bar on answers whose errors are known, so that each of its parts is tested without training."""

import math

import pytest
import torch

import deepkac as dk
from deepkac.core.moments import Moments
from deepkac.pde import catalogue
from deepkac.pde.answer import SmoothAnswer
from deepkac.pde.correction.driverless import Driverless
from deepkac.pde.correction.interval import Correction
from deepkac.pde.correction.samplers.by_increments import ByIncrements
from deepkac.pde.correction.samplers.by_residuals import ByResiduals
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.coordinates import Coordinates
from deepkac.pde.pilot.survey import run_pilot
from deepkac.pde.transforms.logarithm import Exponential, LogEquation


class Given(SmoothAnswer):
    rough = True

    def __init__(self, equation, pilot, u):
        super().__init__(equation)
        self.u, self.coordinates, self.aligned = u, Coordinates(equation), torch.zeros(())
        self.coordinates.fit(pilot)

    @torch.enable_grad()
    def derivatives(self, t, x):
        t, x = t.detach().requires_grad_(), x.detach().requires_grad_()
        u = self.u(t, x)
        return u.detach(), *torch.autograd.grad(u.sum(), (x, t), materialize_grads=True)


def bars(pde, u, seeds, points=10_000, sampler=ByResiduals):
    equation = pde if isinstance(pde, Equation) else Equation(pde)
    pilot = run_pilot(equation, 0)
    start = pilot, 0.0, equation.x0
    paths = sampler(Given(equation, pilot, u), *start)
    return [
        Correction(paths, Driverless(equation, *start, seed), points, seed).error_bar()
        for seed in range(seeds)
    ]


def quadratic_control(strength, dim=1):
    """With its solution, in which the coefficient of |x|² may be put off by a share."""
    pde = dk.PDE(
        process=dk.Brownian(),
        driver=lambda t, x, y, z: -strength / 2 * z.square().sum(-1),
        terminal=lambda x: x.square().sum(-1) / 2,
        x0=torch.full((dim,), 0.5),
        horizon=1.0,
    )

    def u(t, x, off=0.0):
        widening = 1 + strength * (1 - t)
        return (1 + off * (1 - t)) * x.square().sum(-1) / (2 * widening) + dim * widening.log() / (
            2 * strength
        )

    return pde, u, u(torch.zeros(1), pde.x0[None]).item()


def test_an_exact_answer_leaves_only_rounding():
    pde, u, truth = quadratic_control(1.0)
    (bar,) = bars(pde, u, 1)
    assert abs(bar.value.mean - truth) <= 2 * bar.value.half_width < 1e-4


def discounted(terminal):
    return dk.PDE(
        process=dk.Brownian(), driver=lambda t, x, y, z: -y / 10, terminal=terminal, x0=[0.0], horizon=1.0
    )


@pytest.mark.parametrize(
    ("terminal", "without_f", "sampler"),
    [
        (lambda x: x[:, 0].cos(), math.exp(-0.5), ByResiduals),
        (lambda x: x[:, 0].relu(), (2 * math.pi) ** -0.5, ByIncrements),
    ],
    ids=["by residuals", "by increments"],
)
def test_errors_are_as_large_as_the_intervals_say(terminal, without_f, sampler, assert_calibrated):
    found = bars(discounted(terminal), lambda t, x: x[:, 0].cos() * (t - 1).exp(), 64, 1000, sampler)
    assert_calibrated([bar.value for bar in found], math.exp(-0.1) * without_f)
    assert_calibrated([bar.driverless for bar in found], without_f)


def test_errors_in_logs_are_as_large_as_the_intervals_say(assert_calibrated):
    equation = Equation(discounted(lambda x: x[:, 0].exp()))
    found = bars(LogEquation(equation, 1.0), lambda t, x: x[:, 0] + (1 - t) * (0.4 + x[:, 0] / 200), 64, 1000)
    back = Exponential(equation, sign=1.0, rough=False, faded=False, width=2, depth=1)
    assert_calibrated([bar.mapped(*back.mapped(bar.value)).value for bar in found], math.exp(0.4))


def test_intervals_cover_a_poor_answer_for_which_sampling_error_alone_would_not():
    pde, u, truth = quadratic_control(2.0, dim=10)
    found = bars(pde, lambda t, x: u(t, x, off=0.4), 20)
    for bar in found:  # so each interval spans over four standard errors, and nearly none may miss
        assert bar.linearisation > bar.sampling
        assert bar.value.half_width == pytest.approx(
            bar.sampling + bar.linearisation + bar.time_step, rel=1e-3
        )
        assert bar.value.half_width < 0.03 * truth
    assert sum(abs(bar.value.mean - truth) > bar.value.half_width for bar in found) <= 1


def test_a_steep_tilt_in_many_dimensions_does_not_hide_a_bias():
    pde, u, truth = quadratic_control(8.0, dim=50)
    for bar in bars(pde, lambda t, x: u(t, x, off=0.03), 2):
        assert abs(bar.value.mean - truth) <= 2 * bar.value.half_width < 1e-3 * truth


def test_an_answer_beyond_newtons_reach_is_refused():
    pde, _, _ = quadratic_control(5.0, dim=10)
    with pytest.raises(dk.NumericalError, match="cannot vouch"):
        bars(pde, lambda t, x: 0 * t + 0 * x.sum(-1), 1)


def test_the_bias_of_eulers_step_is_inside_the_interval():
    process = dk.Diffusion(lambda t, x: x, lambda t, x: torch.full_like(x, 1e-2))
    pde = dk.PDE(process=process, terminal=lambda x: x[:, 0], x0=torch.ones(1), horizon=1.0)
    (bar,) = bars(pde, lambda t, x: x[:, 0] + 0 * t, 1)
    assert abs(bar.value.mean - math.e) <= 2 * bar.value.half_width < 3e-2


def test_plain_paths_narrow_the_interval_where_g_is_unlearned_and_f_is_mild():
    (bar,) = bars(catalogue.digital(), lambda t, x: 0.5 + 0 * t + 0 * x.sum(-1), 1)
    assert abs(bar.value.mean - 0.4756147) <= 2 * bar.value.half_width < 1e-2
    assert bar.value.stderr < 0.5 / bar.paths**0.5 / 5


def test_moments_in_batches_are_those_of_the_whole_and_one_outlier_widens_the_quantile():
    draws, moments = torch.linspace(0, 1, 1000, dtype=torch.float64) + 1e6, Moments(1e6)
    for batch in draws.split(300):
        moments.add(batch)
    assert (moments.mean, moments.variance) == pytest.approx((draws.mean().item(), draws.var().item()))
    assert moments.quantile == pytest.approx(1.96, abs=0.01)
    moments.add(torch.tensor([1.1e6]))
    assert moments.quantile > 4
