from datetime import date, timedelta

import pytest

from gace_core.ingest.traffic import Traffic, traffic_alarms

USUAL = (10_000, 500)


def alarms(*days, is_over=True):
    """For the last of these (impressions, clicks)."""
    dates = [date(2025, 3, 1) + timedelta(day) for day in range(len(days))]
    traffic = {
        day: {None: Traffic(*counts)} for day, counts in zip(dates, days, strict=True) if counts[0]
    }
    return [alarm.text for alarm in traffic_alarms(traffic, dates[-1], is_over, 2)]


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


def test_an_hour_is_judged_by_that_hour_of_every_earlier_day():
    def refusals(*hours):
        days = {date(2025, 3, 1 + day): {None: Traffic(*own)} for day, own in enumerate(hours)}
        return len(list(traffic_alarms(days, max(days), False, 2, "09:00 to 09:59")))

    assert refusals(USUAL, USUAL, USUAL, (10_000, 0)) == refusals(*[USUAL] * 3, (50_000, 2500)) == 1
    assert refusals(USUAL, (10_000, 100), USUAL, USUAL, (10_000, 100)) == 0
    assert refusals(*[USUAL] * 3, (30_000, 1500)) == refusals(USUAL, (10_000, 0)) == 0


def test_every_empty_day_is_named():
    for empty in range(1, 10):
        assert len(alarms(*[USUAL] * 7, *[(0, 0)] * empty)) == 1


def test_a_day_that_is_not_over_may_be_short_but_not_without_clicks():
    assert alarms(USUAL, (1000, 50), is_over=False) == []
    assert "CTR of 0.000%" in alarms(USUAL, (1000, 0), is_over=False)[0]


@pytest.mark.parametrize(("search", "cause"), [({"search": Traffic(2800, 0)}, "a CTR"), ({}, "no")])
def test_a_page_that_loses_its_clicks_or_its_rows_is_named(search, cause):
    home = {"home": Traffic(7200, 360)}
    days = {
        date(2025, 3, 1): home | {"search": Traffic(2800, 140)},
        date(2025, 3, 2): home | search,
    }
    (alarm,) = traffic_alarms(days, date(2025, 3, 2), True, 2)
    assert f"page 'search' on 2025-03-02 has {cause}" in alarm.text
