import pytest
import torch

import deepkac as dk
from deepkac.pde.equation import Equation
from deepkac.pde.pilot.survey import run_pilot


def timeline_of(source, horizon=2.0):
    pde = dk.PDE(
        process=dk.Brownian(),
        driver=lambda t, x, y, z: source(t) * (1 + x[:, 0].square()),
        terminal=lambda x: x[:, 0],
        x0=[0.0],
        horizon=horizon,
    )
    run_pilot(equation := Equation(pde), 0)
    return equation.timeline


@pytest.mark.parametrize("begin", [0.0137, 0.7, 1.5, 1.9991])
def test_a_window_of_a_fifty_thousandth_is_found_to_the_last_digit(begin):
    def is_open(t):
        return (t > begin) & (t < begin + 2 / 50_000)

    timeline = timeline_of(lambda t: t.sin() + 50 * is_open(t))
    assert timeline.brief
    assert is_open(timeline.breaks).tolist() == [True, False]
    assert is_open(timeline.breaks.nextafter(torch.zeros(()))).tolist() == [False, True]


def test_a_smooth_pulse_gets_breaks_across_it():
    timeline = timeline_of(lambda t: 1e3 * (-((t - 0.61) / 4e-4).square() / 2).exp())
    assert timeline.brief
    assert ((timeline.breaks - 0.61).abs() < 1.2e-3).sum() >= 3


def test_a_change_of_regime_is_a_break_but_no_brief_event():
    timeline = timeline_of(lambda t: 1.0 + (t >= 0.75))
    assert (timeline.breaks.tolist(), timeline.brief) == ([0.75], False)


@pytest.mark.parametrize("source", [torch.cos, torch.exp, lambda t: 1.0])
def test_a_gentle_equation_has_no_breaks(source):
    assert not len(timeline_of(source).breaks)


def test_too_many_jumps_are_refused():
    with pytest.raises(dk.NumericalError, match="abruptly at over"):
        timeline_of(lambda t: (2500 * t).floor() % 2)
