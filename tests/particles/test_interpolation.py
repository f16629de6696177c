import pytest
import torch

import deepkac as dk
from deepkac.particles.model.interpolation import Interpolator
from deepkac.particles.model.law import Law


def cloud(*shape, dtype=torch.float32):
    return torch.randn(*shape, 1, generator=torch.Generator().manual_seed(0)).to(dtype)


def direct(kernel, x, weights=None):
    values = kernel(x.double(), x.double().movedim(-2, 0).unsqueeze(-2))
    return values.mean(0) if weights is None else (values * weights.movedim(-2, 0).unsqueeze(-2)).sum(0)


SMOOTH = {
    "rational": lambda x, y: (y - x) / (1 + (y - x).square()),
    "two outputs, neither symmetric": lambda x, y: torch.cat([(y - 2 * x).sin(), x * y.tanh()], -1),
}
ROUGH = {
    "a kink": lambda x, y: (y - x).abs(),
    "a rank": lambda x, y: (y < x).to(x),
    "a very short reach": lambda x, y: (y - x) * (1 + 1e6 * ((y - x).abs() < 1e-4)),
    "a narrow band of y": lambda x, y: (y - x) * (1 + ((y - 1).abs() < 0.01)),
    "a narrow band of x": lambda x, y: (y - x) * (1 + ((x - 1).abs() < 0.01)),
    "a huge range": lambda x, y: (8 * (y - x)).exp(),
    "a mean over x": lambda x, y: y - x.mean(-2, keepdim=True) + 0 * x,
}


@pytest.mark.parametrize(("dtype", "accuracy"), [(torch.float32, 2e-6), (torch.float64, 1e-11)])
@pytest.mark.parametrize("kernel", SMOOTH.values(), ids=SMOOTH)
def test_a_smooth_kernel_is_summed_to_within_rounding(kernel, dtype, accuracy):
    x = cloud(2, 1500, dtype=dtype)
    weights = (x > -1).to(x) / (x > -1).sum(-2, keepdim=True)
    for shares in (None, weights):
        assert (Interpolator().mean(kernel, x, shares) - direct(kernel, x, shares)).abs().max() < accuracy


@pytest.mark.parametrize("kernel", ROUGH.values(), ids=ROUGH)
def test_any_other_kernel_is_summed_pair_by_pair(kernel):
    x = cloud(1000)
    assert Interpolator().mean(kernel, x, None) is None
    torch.testing.assert_close(Law(x).pairwise(kernel).double(), direct(kernel, x), rtol=1e-3, atol=1e-4)


def test_a_kernel_may_hold_a_number_for_each_particle():
    x = cloud(1000)
    found = Law(x).pairwise(lambda own, other: (other - own).sin() * x.cos())
    torch.testing.assert_close(found, Law(x).pairwise(lambda own, other: (other - own).sin()) * x.cos())


def test_particles_at_one_point_do_not_rule_interpolation_out():
    x, kernel = (
        torch.stack([torch.full((1500, 1), 0.3), cloud(1500)]),
        SMOOTH["two outputs, neither symmetric"],
    )
    assert (Interpolator().mean(kernel, x, None) - direct(kernel, x)).abs().max() < 2e-6


def test_many_particles_agree_with_the_separated_sum():
    x = cloud(300_000)
    law = Law(x)
    separated = x.cos() * law.expect(torch.sin) - x.sin() * law.expect(torch.cos)
    assert (Interpolator().mean(lambda x, y: (y - x).sin(), x, None) - separated).abs().max() < 1e-5


def test_a_simulation_and_its_fit_agree_with_those_of_the_separated_kernel():
    def model(pull):
        return dk.MeanFieldSDE(
            drift=lambda s, p: p.coupling * pull(s, p.pitch),
            diffusion=lambda s, p: 1.0,
            parameters={"coupling": 2.0, "pitch": 0.8},
            initial=[0.3],
        )

    def separated(s, pitch):
        sin, cos = (pitch * s.x).sin(), (pitch * s.x).cos()
        return cos * s.law.expect(sin) - sin * s.law.expect(cos)

    models = model(lambda s, pitch: s.law.pairwise(lambda x, y: (pitch * (y - x)).sin())), model(separated)
    first, second = (dk.simulate(each, particles=800, steps=20, horizon=3.0) for each in models)
    torch.testing.assert_close(first.values, second.values, rtol=0, atol=1e-4)
    fits = [dk.fit(each, first).parameters["pitch"] for each in models]
    assert abs(fits[0].mean - fits[1].mean) <= 1e-3 * fits[1].stderr < 1e-3
