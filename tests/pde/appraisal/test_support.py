"""Fresh paths stay inside a support, and points away from them do not."""

import pytest
import torch

import deepkac as dk
from deepkac.pde.answer import Answer, SmoothAnswer
from deepkac.pde.appraisal.clouds import Cloud, training_clouds
from deepkac.pde.appraisal.support import Support
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import run_pilot


def equation_of(process, x0, horizon=1.0, **others):
    return Equation(
        dk.PDE(process=process, terminal=lambda x: x[:, 0].tanh(), x0=x0, horizon=horizon, **others)
    )


def support_of(answer):
    return Support.of(answer.equation, training_clouds(answer, run_pilot(answer.equation, 0), 0))


def covers(support, t, x):
    return bool(support.covers(torch.tensor([t]), torch.tensor([x])))


def strays(support, paths, steps=100, control=None):
    equation, noise = support.equation, support.equation.noise(1)
    x, h, count = equation.starts(paths, noise), torch.full((paths,), equation.horizon / steps), 0
    for step in range(steps):
        count += int((~support.covers(step * h, x)).sum())
        dw = noise.normal(paths, equation.noise_dim) * h[:, None].sqrt()
        x = equation.process.step(step * h, x, h, dw + (control(step * h, x) * h[:, None] if control else 0))
    return count


CASES = {
    "plain": (equation_of(dk.Brownian(), [0.0]), [10.0]),
    "heavy tails": (
        equation_of(dk.Diffusion(lambda t, x: -x, lambda t, x: (1 + x * x).sqrt()), [0.0], 3.0),
        [1e5],
    ),
    "rates at zero": (equation_of(dk.CIR(1.0, 0.04, 0.5), [0.04]), [5.0]),
    "two wells": (
        equation_of(dk.Diffusion(lambda t, x: 4 * (x - x**3), lambda t, x: 0 * x + 0.6), [1.0], 3.0),
        [3.5],
    ),
    "seasons": (
        equation_of(
            dk.Diffusion(lambda t, x: 5 * (20 * t[:, None]).sin() + 0 * x, lambda t, x: 0 * x + 0.02), [0.0]
        ),
        [2.0],
    ),
    "correlation": (equation_of(dk.Brownian(correlation=0.98), [0.0, 0.0]), [1.5, -1.5]),
    "a skewed region": (
        equation_of(dk.Brownian(0.0, 0.1), [1.0], region=torch.distributions.LogNormal(0.0, 1.0)),
        [-3.0],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_million_points_of_paths_are_covered_and_a_far_one_is_not(case):
    equation, far = CASES[case]
    support = support_of(Answer(equation))
    assert strays(support, 10_000) == 0
    assert not covers(support, 0.9 * equation.horizon, far)


def test_a_box_is_covered_to_its_corners_and_no_further():
    process, box = dk.GeometricBrownian(0.05, 0.2, correlation=0.4), dk.Box(low=70, high=130)
    support = support_of(Answer(equation_of(process, [100.0] * 3, region=box)))
    assert all(covers(support, 0.0, x) for x in ([70.0] * 3, [130.0, 70.0, 130.0], [100.0] * 3))
    assert not any(covers(support, 0.0, x) for x in ([160.0, 100.0, 100.0], [50.0] * 3))


class Regulator(SmoothAnswer):
    """The value of steering to 15 at the cost ½|a|² + 5|x − 15|², but for a function of time."""

    def derivatives(self, t, x):
        gradient = (x - 15) / (1.1 - t[:, None])
        return (gradient * (x - 15)).sum(-1) / 2, gradient, 0 * t


def test_strongly_steered_paths_are_covered():
    answer = Regulator(equation_of(dk.Brownian(), [0.0], driver=lambda t, x, y, z: -z.square().sum(-1) / 2))
    support = support_of(answer)
    assert strays(support, 10_000, control=lambda t, x: -answer.evaluate(t, x)[1]) == 0
    assert not covers(support, 0.9, [30.0])


def test_any_cloud_can_be_added():
    equation = CASES["plain"][0]
    (plain,) = training_clouds(Answer(equation), run_pilot(equation, 0), 0)
    support = Support.of(equation, [plain, Cloud.around(equation, plain.t[8:], plain.x[8:] - 30)])
    assert [covers(support, *point) for point in [(0.5, [-30.0]), (0.1, [-30.0]), (0.5, [-15.0])]] == [
        True,
        False,
        False,
    ]
