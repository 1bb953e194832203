"""A conversion's value follows the attributes that have told it, and no single large order."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gace_core.model.live.clock import DAY
from gace_core.model.live.conversions import ConversionStatistics, ConversionTerms
from gace_core.model.live.delays import Delay
from gace_core.model.live.order_values import AttributeStep, Totals, Values
from gace_core.model.live.sums import Sums

ADS = 240
CATEGORY, ADVERTISER = np.arange(ADS) % 4, np.arange(ADS) // 20
CAMPAIGN = np.arange(ADS) // 5
PRICES = np.array([20, 80, 200, 400])


def totals_by_ad(ad, values):
    """Sum single orders, whose values are in usual values."""
    sums = Totals(conversions=1.0, value=values, squares=values**2, row_squares=values**2)
    return pd.DataFrame({"rows": 1, **sums._asdict()}).groupby(ad).sum()


def predicted(truth, attributes, new_ads, own=(0, 0), noise=0.3):
    """Return the values of ads with these attributes, and with `own` orders of one value.

    An attribute has a code for each ad, or a row of them if it holds tags. The code -1 is no tag.
    """
    random = np.random.default_rng(0)
    ad = np.arange(ADS).repeat(random.integers(1, 8, ADS))
    paid = truth[ad] * random.lognormal(-(noise**2) / 2, noise, len(ad))
    usual = paid.mean()
    ads = totals_by_ad(ad, paid / usual)
    hashes = {name: codes.reshape(ADS, -1) + 1 for name, codes in attributes.items()}
    values = Values(usual=usual, most=1e6).fitted(ads, hashes)

    def of_attribute(name, sum_):
        sums = np.bincount(hashes[name].ravel(), ads[sum_].repeat(hashes[name].shape[1]), 100)
        sums[0] = 0
        return sums[np.atleast_2d(np.transpose(new_ads[name])) + 1]

    by_attribute = {
        name: Totals(*(of_attribute(name, sum_) for sum_ in Totals._fields)) for name in attributes
    }
    count, value = np.full(len(next(iter(new_ads.values()))), float(own[0])), own[1] / usual
    of_ads = Totals(count, count * value, count * value**2, count * value**2)
    return values.expected(of_ads, by_attribute)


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


def test_one_tag_of_three_may_decide_the_price():
    tags = np.c_[CATEGORY, 10 + ADVERTISER % 2, 20 + CAMPAIGN % 3]
    found = predicted(PRICES[CATEGORY], {"tags": tags}, {"tags": [[n, 10, 20] for n in range(4)]})
    assert found == pytest.approx(PRICES, rel=0.12)


def test_tags_that_tell_the_same_do_not_multiply():
    tags = np.c_[CATEGORY, 10 + CATEGORY, 20 + CATEGORY]
    tags[ADVERTISER % 2 == 0, 1:] = -1
    new_ads = {"tags": [[0, -1, -1], [0, 10, 20], [3, -1, -1], [3, 13, 23]]}
    found = predicted(PRICES[CATEGORY], {"tags": tags}, new_ads)
    assert found == pytest.approx([20, 20, 400, 400], rel=0.12)


def test_small_ads_together_keep_the_value_that_their_large_orders_lose_to_the_limit():
    random = np.random.default_rng(0)
    ad = np.arange(3000).repeat(random.integers(1, 11, 3000))
    paid = random.lognormal(0, 0.6, 3000)[ad] * np.where(random.random(len(ad)) < 0.01, 30, 1)
    ads = totals_by_ad(ad, paid / paid.mean())
    values = Values(usual=paid.mean(), most=1e6).fitted(ads, {})
    of_ads = Totals(*(ads[name].to_numpy() for name in Totals._fields))
    assert of_ads.conversions @ values.expected(of_ads, {}) == pytest.approx(paid.sum(), rel=0.02)
    # The large orders do not make the fit distrust the ordinary ones.
    assert values.prior_conversions < 2


def served(rows, steps=(), asked=(("a", ""),), each_cutoff=False):
    """Return the values of the `asked` ads and tags, where 10 is usual and the prior weighs 1.

    A row has an ad, its tags, its conversions, their mean value, and a weight.
    """
    values = Values(usual=10, most=5000, steps=None if steps is None else list(steps))
    terms = ConversionTerms(delay=Delay(window=DAY), values=values)
    live = ConversionStatistics(
        **{"page_rates": {}, "click_rate": 0.1, "attributes": {"tags": ","}, "has_users": False},
        **{"half_lives": terms.half_lives, "period": 0, "longest_wait": DAY, "span": DAY},
        terms=terms,
        has_prior=False,
    )
    log = pd.DataFrame(rows, columns=["ad_id", "tags", "click", "value", "weight"])
    log = pa.table(log.assign(page_id="home", impressions=100, watched=np.nan, time=0))
    sums = live.sums_of(log, "shared", np.ones(len(log), int))
    stores = {"shared": [Sums.of(sums.to_batch())]}
    hashes = live.hashes(pa.table(pd.DataFrame(asked, columns=["ad_id", "tags"])))
    times = np.full(len(asked), 90 * DAY)
    return live.read(stores, hashes, times if each_cutoff else times[:1], times)["conversion_value"]


def orders(*values, ad="a", tags=""):
    return [(ad, tags, 1, value, 1) for value in values]


@pytest.mark.parametrize("large", [200, 1000])
@pytest.mark.parametrize(
    ("others", "expected"), [(0, 20.5), (1, 52 / 3), (4, 85 / 6), (9, 140 / 11)]
)
def test_one_large_order_counts_as_a_few_usual_ones(large, others, expected):
    assert served(orders(*[10] * others, large)) == pytest.approx([expected], rel=1e-3)


def test_a_large_order_is_found_among_unequal_ones_and_in_a_total():
    assert served(orders(5, 15, 8, 12, 1000)) == pytest.approx([85 / 6], rel=0.01)
    totals = [("a", "", 4, 10, 1), ("a", "", 3, 10, 1), ("a", "", 3, (10 + 10 + 1000) / 3, 1)]
    assert served(totals) == pytest.approx([(70 + 3 * 40 + 10) / 11], rel=0.01)


def test_an_ad_whose_orders_are_all_dear_is_followed_from_the_second():
    assert served(orders(400, 600)) == pytest.approx([1010 / 3])


def test_a_large_ad_gets_its_arithmetic_mean_although_few_orders_make_it():
    assert served(orders(*[10] * 1900, *[300] * 100)) == pytest.approx([24.5], rel=1e-3)


def test_a_large_order_that_is_taken_back_leaves_no_trace():
    rows = [*orders(20, 30, 1000), ("a", "", 1, 1000, -1)]
    assert served(rows) == pytest.approx([(20 + 30 + 10) / 3])


@pytest.mark.parametrize("each_cutoff", [False, True])
def test_each_tag_is_read_apart_and_limits_its_own_large_order(each_cutoff):
    rows = orders(*[90] * 3, tags="sofa") + orders(*[10] * 500, ad="b", tags="sale")
    rows += orders(10, 10, 10, 10, 1000, ad="c", tags="pen")
    asked = [("new", tags) for tags in ("sale,sofa", "sale", "pen,sale", "")]
    steps = [AttributeStep(attribute="tags", weight=1, replaces=0)]
    expected = [10 * 9 ** (3 / 4), 10, 10 * 1.5 ** (5 / 6), 10]
    assert served(rows, steps, asked, each_cutoff) == pytest.approx(expected, rel=1e-3)


def test_a_version_from_before_format_5_takes_each_mean_for_the_prior_of_the_next():
    rows = orders(1000, tags="pen") + orders(20, 30, ad="b", tags="pen")
    of_tag = (1000 + 20 + 30 + 10) / 4
    assert served(rows, None, [("a", "pen")]) == pytest.approx([(1000 + of_tag) / 2])
