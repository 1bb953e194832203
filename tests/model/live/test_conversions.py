import numpy as np
import pyarrow as pa
import pytest
import torch

from gace_core.model.live.clock import DAY, HOUR
from gace_core.model.live.conversions import ConversionStatistics, ConversionTerms
from gace_core.model.live.delays import BINS, Delay, place_of
from gace_core.model.live.order_values import Values
from gace_core.model.rankers.network import exposed_losses

WINDOW = 7 * DAY


def true_lags(count):
    """Half come within the hour, and the others evenly over the window."""
    random = np.random.default_rng(0)
    return random.random(count) * random.choice([HOUR, WINDOW], count)


def true_delay():
    came = place_of(true_lags(100_000), WINDOW) <= np.arange(BINS + 1)[:, None]
    return Delay(window=WINDOW, log_shares=np.log(came.mean(axis=1).clip(min=1e-4)).tolist())


def fitted_delay(lags, ages):
    lags, ages = lags[lags <= ages], ages[lags <= ages]
    arrived, watched = np.ceil(place_of(lags, WINDOW)), np.floor(place_of(ages, WINDOW))
    return Delay.of_events(WINDOW, -(ages // DAY), arrived, watched, np.ones(len(lags)))


def test_a_change_of_the_delays_is_not_diluted_by_the_months_before_it():
    random = np.random.default_rng(0)
    ages = random.uniform(0, 90 * DAY, 90_000)
    lags = random.exponential(np.where(ages < 5 * DAY, DAY, HOUR))
    assert fitted_delay(lags, ages).maturity(np.array([DAY])) == pytest.approx(0.63, abs=0.05)


def test_the_delays_are_learnt_although_young_clicks_hide_the_long_ones():
    lags, ages = true_lags(40_000), np.random.default_rng(1).uniform(0, 9 * DAY, 40_000)
    delay = fitted_delay(lags, ages)
    assert (lags[lags <= ages] < DAY).mean() > 0.7
    found = delay.maturity(np.array([HOUR / 2, DAY, 3.5 * DAY, WINDOW, 2 * WINDOW]))
    np.testing.assert_allclose(found, [0.25, 0.5 + 0.5 / 7, 0.75, 1, 1], atol=0.02)


def test_restated_totals_show_the_delays_and_a_single_report_shows_none():
    places = place_of(np.array([[0, DAY], [DAY, 2 * DAY]]), WINDOW)
    delay = Delay.fit(WINDOW, places, np.array([[500.0, 800], [800, 1000]]))
    np.testing.assert_allclose(delay.maturity(np.arange(4) * DAY), [0.5, 0.8, 1, 1], atol=0.02)
    assert Delay.fit(WINDOW, np.empty((0, 2)), np.empty((0, 2))) == Delay(window=WINDOW)


def statistics():
    values = Values(usual=10, most=30, prior_conversions=1, steps=[])
    terms = ConversionTerms(delay=true_delay(), values=values)
    return ConversionStatistics(
        **{"page_rates": {"home": 0.1}, "click_rate": 0.1, "attributes": {}, "has_users": False},
        **{"half_lives": terms.half_lives, "period": 0, "longest_wait": DAY, "span": WINDOW},
        terms=terms,
        has_prior=False,
    )


def read_at(readings, cutoff, clicks=1000):
    """Return what a model reads of an ad whose clicks came at time 0."""
    live, instant = statistics(), pa.timestamp("us", "UTC")
    kinds = {"time": instant, "conversions": "double", "value": "double", "watched": "int64"}
    row = {"ad_id": "a", "page_id": "home", "impressions": clicks, "weight": 1.0}
    row |= dict.fromkeys(["click", "value", "watched"], 0)
    rows = pa.table(
        {name: [cell] for name, cell in row.items()}
        | {"time": pa.array([0], instant), "clicked_at": pa.nulls(1, instant)}
        | {"readings": pa.array([readings], pa.list_(pa.struct(list(kinds.items()))))}
    )
    steps, known = live.in_time(rows)
    stores = {"shared": [live.sums_of(steps, "shared", known + 1).running(live.lives)]}
    inputs = live.read(stores, live.hashes(rows), np.array([cutoff]), np.array([cutoff]))
    return *live.ad_counts(inputs["sums"])[0], inputs["conversion_value"][0]


@pytest.mark.parametrize("days", [0.25, 1, 3, 5, 10, 40])
def test_a_click_counts_as_the_share_of_a_trial_that_it_has_been(days):
    trials, conversions, expected, _ = read_at([], int(days * DAY))
    assert trials == pytest.approx(1000 * min(1, 0.5 + 0.5 * days / 7), abs=45)
    assert (conversions, expected) == (0, pytest.approx(trials / 10, rel=1e-4))


def test_a_conversion_counts_from_its_own_time_and_a_huge_value_is_capped():
    readings = [(DAY, 1, 24, None), (2 * DAY, 2, 1e9, None)]
    assert read_at(readings, DAY)[1::2] == (0, 10)
    assert read_at(readings, DAY + 1)[1::2] == (1, pytest.approx((24 + 10) / 2))
    assert read_at(readings, 3 * DAY)[1::2] == (2, pytest.approx((2 * 30 + 10) / 3))


def test_a_click_that_is_watched_no_longer_does_not_mature():
    for days in (2, 30):
        trials = read_at([(DAY, 0, None, DAY)], days * DAY)[0]
        assert trials == pytest.approx(1000 * (0.5 + 0.5 / 7), abs=5)


def test_the_loss_is_least_at_the_rate_that_a_whole_window_would_show():
    rates = torch.tensor([0.1, 0.19, 0.2, 0.21, 0.4])
    losses = exposed_losses(rates.logit(), torch.tensor(0.05), torch.tensor(0.25))
    assert losses.argmin() == 2
    assert losses[2] == pytest.approx(-0.05 * np.log(0.05) - 0.95 * np.log(0.95))
