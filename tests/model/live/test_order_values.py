"""A conversion's value follows the attributes that have told it, and no others."""

import numpy as np
import pandas as pd
import pytest

from gace_core.model.live.order_values import Totals, Values

ADS = 240
CATEGORY, ADVERTISER = np.arange(ADS) % 4, np.arange(ADS) // 20
CAMPAIGN = np.arange(ADS) // 5
PRICES = np.array([20, 80, 200, 400])


def predicted(truth, attributes, new_ads, own=(0, 0), noise=0.3):
    """Return the values of ads with these attributes, and with `own` conversions of one value."""
    random = np.random.default_rng(0)
    orders = pd.DataFrame({"ad": np.arange(ADS).repeat(random.integers(1, 8, ADS))})
    paid = truth[orders["ad"]] * random.lognormal(-(noise**2) / 2, noise, len(orders))
    usual = paid.mean()
    orders = orders.assign(rows=1, conversions=1.0, value=paid / usual, squares=(paid / usual) ** 2)
    ads = orders.groupby("ad").sum()
    hashes = {name: (codes[:, None] + 1).astype(np.uint64) for name, codes in attributes.items()}
    values = Values(usual=usual, most=1e6).fitted(ads, hashes)
    by_attribute = {
        name: Totals(
            *(np.bincount(codes, ads[sum_], 99)[new_ads[name]] for sum_ in ("conversions", "value"))
        )
        for name, codes in attributes.items()
    }
    ones = np.ones(len(next(iter(new_ads.values()))))
    return values.expected(Totals(own[0] * ones, own[0] * own[1] / usual * ones), by_attribute)


def test_an_attribute_that_tells_nothing_does_not_hide_the_one_that_does():
    attributes = {"category": CATEGORY, "advertiser": ADVERTISER}
    new_ads = {"category": [0, 1, 2, 3], "advertiser": [1] * 4}
    assert predicted(PRICES[CATEGORY], attributes, new_ads) == pytest.approx(PRICES, rel=0.12)


def test_two_attributes_that_act_apart_multiply():
    attributes = {"category": CATEGORY, "advertiser": ADVERTISER}
    truth = PRICES[CATEGORY] * (1 + 2 * (ADVERTISER % 2))
    found = predicted(truth, attributes, {"category": [0, 0, 3, 3], "advertiser": [0, 1, 0, 1]})
    assert found == pytest.approx([20, 60, 400, 1200], rel=0.3)


def test_a_new_campaign_gets_its_advertisers_value_and_a_known_one_its_own():
    attributes = {"campaign": CAMPAIGN, "advertiser": ADVERTISER}
    truth = PRICES[ADVERTISER % 4] * (1 + CAMPAIGN % 2)
    found = predicted(truth, attributes, {"campaign": [0, 1, 98, 98], "advertiser": [0, 0, 0, 3]})
    assert found == pytest.approx([20, 40, 30, 600], rel=0.25)


def test_an_ads_own_orders_count_as_far_as_ads_have_differed_from_their_attributes():
    attributes, new_ads = {"category": CATEGORY}, {"category": [1]}
    alike = PRICES[CATEGORY]
    unlike = alike * np.random.default_rng(1).lognormal(0, 0.8, ADS)
    assert predicted(alike, attributes, new_ads, own=(2, 240)) < 100
    assert predicted(unlike, attributes, new_ads, own=(2, 240)) > 210


def test_a_version_from_before_format_5_takes_each_mean_for_the_prior_of_the_next():
    values = Values(usual=10, most=100, prior_conversions=1)
    own, large, small = (
        Totals(np.array([n]), np.array([v])) for n, v in [(1, 4), (9, 19), (3, 10)]
    )
    assert values.expected(own, {"small": small, "large": large}) == pytest.approx([35])
