import deepkac as dk
from deepkac.core.estimate import reconciled


def test_attempts_that_agree_give_the_narrower_interval():
    narrow, wide = dk.Estimate.around(5.0, 0.1), dk.Estimate.around(6.0, 1.0)
    assert reconciled([wide, narrow]) == narrow


def test_attempts_that_disagree_give_an_interval_that_holds_both():
    narrow, wide = dk.Estimate.around(5.0, 0.1), dk.Estimate.around(9.0, 1.0)
    value = reconciled([wide, narrow])
    assert value.interval == (narrow.interval[0], wide.interval[1])
    assert value.mean == sum(value.interval) / 2
