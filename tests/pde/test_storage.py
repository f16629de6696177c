"""Files of each format version must keep opening. Add to `stored/`, and never rewrite what is there."""

from pathlib import Path

import pytest

import deepkac as dk


@pytest.mark.parametrize(
    ("name", "coordinate", "value", "u", "z"),
    [
        ("smooth_v1", 0.5, 0.7889511511856291, 0.5081384, 0.2487450),
        ("rough_v1", 110.5, 10.833272476119433, 14.569408, 11.444088),
    ],
)
def test_a_stored_solution_gives_what_it_gave(name, coordinate, value, u, z):
    solution, x = dk.load(Path(__file__).parent / "stored" / f"{name}.pt"), [coordinate] * 3
    assert solution.value.mean == value
    assert (solution.u(0.5, x).item(), solution.z(0.5, x)[0].item()) == pytest.approx((u, z), rel=1e-4)
