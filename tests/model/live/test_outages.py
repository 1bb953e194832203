"""The judge of outages, on arrays."""

from dataclasses import replace

import numpy as np
import pytest

from gace_core.model.live.clock import DAY, HOUR
from gace_core.model.live.outages import judged
from tests.support.recounts import microseconds
from tests.support.sequences import true_log
from tests.support.traffic import outages_in, simulated_log, traffic_of

PAGES, FIRST = {"home": 0.6, "feed": 0.36, "small": 0.04}, 8 * DAY


def log_with(factor, start, end, page=None, days=10, rate=0.05, volume=1):
    """Return a log whose clicks on a page, or on all, are so many times the usual in a period."""
    random = np.random.default_rng(0)
    log = simulated_log(random, days, rate / volume, PAGES)
    is_hit = log["time"].between(start, end, "left") & ((log["page_id"] == page) | (page is None))
    rates = np.where(is_hit, min(1, factor * rate), rate)
    return traffic_of(log.assign(click=random.binomial(log["shown"], rates)))


@pytest.mark.parametrize("every", [HOUR, DAY], ids=["by the hour", "by the day"])
@pytest.mark.parametrize(
    ("page", "hours", "factor", "rate"),
    [(None, 8, 0, 0.05), ("small", 46, 0, 0.05), ("feed", 5, 0, 0.001), (None, 1, 20, 0.05)],
)
def test_an_outage_is_found_with_its_page_and_its_hours(page, hours, factor, rate, every):
    start, end = FIRST + HOUR, FIRST + (1 + hours) * HOUR
    (outage,) = outages_in(log_with(factor, start, end, page, rate=rate), FIRST, every)
    # The hours in which two clicks are expected.
    slack = 2 * DAY / 240 / PAGES.get(page, 1)
    assert outage.page_id == page
    assert start - 3 * slack <= outage.start <= start
    assert end <= outage.end <= end + 3 * slack


def test_an_ordinary_log_has_none():
    assert outages_in(log_with(1, 0, 0, days=30), FIRST, DAY) == []


def test_no_period_is_held_against_a_time_without_any_click():
    (outage,) = outages_in(log_with(0, 0, FIRST), FIRST, DAY)
    assert outage.usual_rate > 0


def test_a_new_page_is_not_held_against_its_first_lucky_clicks():
    log = simulated_log(np.random.default_rng(0), 12, 0.03, PAGES)
    log = log[(log["page_id"] != "small") | (log["time"] >= FIRST)]
    log.loc[log.index[log["page_id"] == "small"][:6], ["shown", "click"]] = [3, 1]
    assert not outages_in(traffic_of(log), FIRST, DAY)


def test_a_whole_day_is_off_at_a_third_and_a_few_hours_are_not():
    assert not outages_in(log_with(1 / 3, FIRST, FIRST + 3 * HOUR, volume=50), FIRST, HOUR)
    outage = outages_in(log_with(1 / 3, FIRST, FIRST + DAY, volume=50), FIRST, HOUR)[-1]
    assert (outage.page_id, outage.start, outage.end) == (None, FIRST, FIRST + DAY)


@pytest.mark.parametrize("factor", [0.4, 7])
def test_an_accepted_change_is_the_usual_rate_from_then_on(factor):
    traffic = log_with(factor, FIRST, 20 * DAY, days=14, volume=10)
    outages = outages_in(traffic, FIRST, HOUR, accepts=True)
    assert max(outage.end for outage in outages) <= FIRST + DAY


def test_an_outage_of_weeks_does_not_become_the_usual_rate():
    traffic = log_with(0, FIRST, 30 * DAY, "feed", days=30)
    (outage,) = outages_in(traffic, FIRST, DAY)
    assert outage.end > 29.9 * DAY


def test_a_mended_outage_is_gone_and_an_accepted_one_is_not_found_again():
    broken = log_with(0, FIRST, FIRST + 8 * HOUR)
    outages = outages_in(broken, FIRST, DAY)
    assert judged(broken, outages, FIRST, FIRST, 2) == outages != []
    assert judged(log_with(1, 0, 0), outages, FIRST, FIRST, 2) == []
    accepted = [replace(outage, is_accepted=True) for outage in outages]
    assert judged(broken, accepted, FIRST, FIRST, 2) == accepted


def test_a_second_outage_soon_after_the_first_is_found_on_a_small_page_too():
    log = true_log().query("time < '2025-03-09 18:00Z'")
    is_dead = log["time"].between("2025-03-08 13:00Z", "2025-03-08 21:00Z", "left")
    is_dead |= log["time"].between("2025-03-09 07:00Z", "2025-03-09 15:00Z", "left")
    log = log.assign(time=microseconds(log["time"]), shown=1, click=log["click"] * ~is_dead)
    found = outages_in(traffic_of(log), log["time"].min() + 3 * DAY, DAY)
    assert not traffic_of(log[is_dead]).without(found).shown.sum()
