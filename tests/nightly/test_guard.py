from datetime import date, timedelta

import pytest

from gace_core.nightly.guard import Traffic, traffic_alarms

USUAL = (10_000, 500)


def alarms(*days):
    """For the last of these (impressions, clicks)."""
    dates = [date(2025, 3, 1) + timedelta(day) for day in range(len(days))]
    traffic = {day: Traffic(*counts) for day, counts in zip(dates, days, strict=True) if counts[0]}
    return list(traffic_alarms(traffic, dates[-1], dates[-1], 2))


@pytest.mark.parametrize(
    ("today", "cause"),
    [
        ((5000, 250), "5,000 impressions"),
        ((20_000, 1000), "20,000 impressions"),
        ((0, 0), "0 impressions"),
        ((10_000, 0), "CTR of 0.000%"),
        ((10_000, 1000), "CTR of 10.000%"),
    ],
)
def test_a_halving_or_doubling_is_named(today, cause):
    (alarm,) = alarms(*[USUAL] * 7, today)
    assert cause in alarm


@pytest.mark.parametrize(
    "days",
    [
        pytest.param([USUAL], id="first day"),
        pytest.param([USUAL, (5100, 490)], id="within the factor"),
        pytest.param([(8, 1), (20, 0)], id="chance"),
        pytest.param([(2000, 100), *[USUAL] * 6, (2000, 100)], id="weekend"),
        pytest.param([*[USUAL] * 7, (2000, 100), (2000, 100)], id="an accepted change lasts"),
        pytest.param([*[USUAL] * 7, (0, 0), USUAL], id="an outage ends"),
    ],
)
def test_no_alarm(days):
    assert alarms(*days) == []
