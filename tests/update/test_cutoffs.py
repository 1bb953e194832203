import numpy as np
import pytest

from gace_core.model.live.clock import DAY, HOUR, SECOND, Schedule
from gace_core.update.cutoffs import last_arrived

ONE_DAY = np.arange(0, DAY, DAY // 4800)


@pytest.mark.parametrize(
    ("further", "days"),
    [
        pytest.param([DAY + 5 * SECOND], 1, id="a row past midnight"),
        pytest.param([2 * DAY - SECOND], 1, id="a row late on the next day"),
        pytest.param(DAY + ONE_DAY[:400], 1, id="two hours of another zone"),
        pytest.param(DAY + ONE_DAY[::20], 2, id="a quiet day"),
        pytest.param(DAY + ONE_DAY // 3, 2, id="a day that ends early"),
    ],
)
def test_the_cutoff_goes_as_far_as_the_traffic(further, days):
    times = np.r_[ONE_DAY, further]
    assert last_arrived(Schedule(DAY, 0, "UTC"), times, np.ones(len(times))) == days * DAY


def test_a_delayed_interval_is_not_reached_by_the_rows_that_wait():
    times = np.arange(0, 5 * HOUR, 60 * SECOND)
    schedule = Schedule(HOUR, 600 * SECOND, "UTC")
    assert last_arrived(schedule, times, np.ones(len(times))) == 5 * HOUR - 600 * SECOND
