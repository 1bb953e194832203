"""The advice on arrays, where the true rates are known."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gace_core.advice import wording
from gace_core.advice.decisions import ALONE, KEEP, LOWER, PAUSE, RAISE, TEST, TOO_EARLY, decide
from gace_core.advice.forecast import Evidence
from gace_core.advice.record import replayed
from tests.support.campaigns import LATE, Account, Kind

DAYS = pd.date_range("2025-03-01", periods=28)


def evidence_of(cells, groups, has_groups=True):
    ads = pd.DataFrame({"group": groups, "prior": 0.0, "conversion_prior": 0.0})
    ads = ads.assign(is_draft=~ads.index.isin(cells["ad"]), is_strange=False)
    cells = pd.DataFrame({"page_id": "", "day": DAYS[-1], "cost": np.nan} | dict(cells))
    return Evidence(ads, cells, 0.1, 0.2, has_groups)


def advised(cells, groups, has_groups=True):
    return decide(evidence_of(cells, groups, has_groups)).running.sort_index()


def daily(rates, impressions=10_000, days=DAYS, seed=0):
    """`rates` has a row for each ad, with one rate or one for each day."""
    rates = np.broadcast_to(np.reshape(rates, (len(rates), -1)), (len(rates), len(days)))
    cells = pd.DataFrame({"ad": np.arange(len(rates)).repeat(len(days))})
    cells["day"] = np.tile(days, len(rates))
    cells["impressions"] = np.broadcast_to(impressions, len(rates))[cells["ad"]]
    clicks = np.random.default_rng(seed).binomial(cells["impressions"], rates.ravel())
    return cells.assign(clicks=clicks)


def reasons(ads, has_groups=True):
    return [wording.reason(ad, has_groups) for ad in ads.to_dict("records")]


@pytest.mark.parametrize("daily_noise", [0, 0.3])
def test_ranges_and_chances_hold_for_the_true_rates(daily_noise):
    random, groups = np.random.default_rng(0), np.arange(1200) // 4
    rates = 0.02 * np.exp(random.normal(0, 0.5, 300)[groups] + random.normal(0, 0.4, 1200))
    noise = random.lognormal(-(daily_noise**2) / 2, daily_noise, (1200, 21))
    cells = daily(rates[:, None] * noise[:, :14], random.choice([30, 3000], 1200), DAYS[:14])
    running, drafts, *_ = decide(evidence_of(cells[cells["ad"] % 4 > 0], groups))

    next_week = pd.Series(rates * noise[:, 14:].mean(axis=1))
    for ads in (running, drafts):
        assert 0.85 < next_week[ads.index].between(ads["low"], ads["high"]).mean() < 0.95
    best_draft = rates.reshape(-1, 4).argmax(axis=1) == 0
    assert drafts["chance_best"].mean() == pytest.approx(best_draft.mean(), abs=0.05)
    true = pd.Series(rates)[running.index]
    is_best = true == true.groupby(running["group"]).transform("max")
    assert is_best[running["advice"] == PAUSE].mean() < 0.05
    assert (running["advice"] == PAUSE).sum() > 20
    budgets = running.groupby("group")[["weekly_budget", "advised_budget"]].sum()
    np.testing.assert_allclose(budgets["advised_budget"], budgets["weekly_budget"], rtol=1e-4)


def test_an_ad_gets_no_credit_for_having_run_on_good_days_or_pages():
    rates = np.where(np.arange(28) < 25, 0.01, 0.03)
    cells = daily([rates, rates, rates * 2 / 3])
    ads = advised(cells[(cells["ad"] < 2) | (cells["day"] >= DAYS[-3])], ["a"] * 3)
    assert ads["advice"][2] in (LOWER, PAUSE)
    assert ads["weekly_budget"][2] == 70_000

    on_pages = daily([0.01, 0.04, 0.01, 0.04], [9000, 1000, 1000, 9000])
    on_pages = on_pages.assign(page_id=on_pages["ad"] % 2, ad=on_pages["ad"] // 2)
    assert list(advised(on_pages, ["a"] * 2)["advice"]) == [KEEP, KEEP]


def test_without_conversions_the_price_of_a_click_decides():
    cells = daily([0.03, 0.015])
    dear, cheap = advised(
        cells.assign(cost=cells["clicks"] * (1 - 0.5 * cells["ad"])), ["a"] * 2
    ).itertuples()
    assert (cheap.advice, dear.advised_budget < dear.weekly_budget / 2) == (RAISE, True)
    moved = dear.weekly_budget - dear.advised_budget
    assert dear.gain == pytest.approx(moved / 0.5 - moved, rel=0.1)
    assert (
        list(advised(cells.assign(cost=0.5 * cells["clicks"]), ["a"] * 2)["advice"]) == [KEEP] * 2
    )


def test_with_values_the_return_decides():
    cells = daily([0.02, 0.02]).assign(cost=100, judged_clicks=lambda cells: cells["clicks"])
    cells["conversions"] = np.random.default_rng(1).binomial(
        cells["clicks"], 0.1 / (1 + cells["ad"])
    )
    assert advised(cells, ["a"] * 2)["advice"][0] == RAISE
    ads = advised(cells.assign(value=cells["conversions"] * (10 + 40 * cells["ad"])), ["a"] * 2)
    assert (list(ads["goal"]), ads["advice"][1]) == (["value"] * 2, RAISE)
    assert list(ads["merit"]) == pytest.approx([2, 5], rel=0.12)


def test_a_leader_that_has_worn_out_gives_up_its_budget():
    worn = np.where(np.arange(28) < 18, 0.03, 0.012)
    ads = advised(daily([worn, *[np.full(28, 0.02)] * 3] * 10, 3000), np.arange(40) // 4)
    is_worn = ads.index % 4 == 0
    assert (ads["is_wearing_out"] == is_worn).all()
    kept = (ads["advised_budget"] / ads["weekly_budget"])[is_worn]
    assert kept.max() < 0.5
    assert ads["score"][is_worn].mean() == pytest.approx(0.012, rel=0.15)
    assert re.search(
        r"wearing out: its click rate has gone from [23]\.\d\d% to 1\.", reasons(ads)[0]
    )


def test_a_main_ad_is_not_paused_for_small_ones_that_look_better():
    cells = daily([0.02] * 4, [10_000, 250, 250, 250])
    leads = np.zeros((4, 28))
    leads[0], leads[1, ::7], leads[2, :2], leads[3, 5] = 9, 1, 1, 1
    leads[1, 3::7] = 1
    cells = cells.assign(cost=cells["impressions"] / 50, conversions=leads.ravel())
    ads = advised(cells.assign(judged_clicks=cells["clicks"]), ["a"] * 4)
    assert ads["advised_budget"][0] > 0.9 * ads["weekly_budget"][0]
    assert (ads["advised_budget"] < 3 * ads["weekly_budget"]).all()
    assert ads["advice"][1] in (TEST, KEEP)


def test_a_young_ad_waits_for_its_conversions_and_an_untracked_group_goes_by_clicks():
    cells = pd.DataFrame(
        [
            (0, 50_000, 1000, 500, 50, 1000),
            (1, 50_000, 2000, 500, 10, 2000),
            (2, 50_000, 1000, 500, 0, 20),
            (3, 50_000, 1000, 500, 0, 1000),
            (4, 50_000, 500, 500, 0, 500),
            (5, 50_000, 500, 500, 9, 500),
        ],
        columns=["ad", "impressions", "clicks", "cost", "conversions", "judged_clicks"],
    )
    ads = advised(cells, ["shop"] * 3 + ["untracked"] * 2 + ["single"])
    assert list(ads["advice"][[0, 1, 3, 5]]) == [RAISE, PAUSE, RAISE, ALONE]
    assert ads["advised_budget"][2] >= ads["weekly_budget"][2] / 2
    assert list(ads["goal"][:5]) == ["conversions"] * 3 + ["clicks"] * 2
    assert ads["cost_low"][0] < 10 < ads["cost_high"][0] < ads["cost_low"][1]
    assert ads["conversions_to_come"][2] > 10
    assert ads["conversions_to_come"][0] == 0
    assert reasons(ads)[5] == "It is the only running ad of its group."


def test_ads_that_have_hardly_run_are_left_alone():
    ads = advised({"ad": [0, 1], "impressions": 20, "clicks": [1, 0]}, ["a", "a"])
    assert list(ads["advice"]) == [TOO_EARLY] * 2


def test_without_groups_only_an_ad_that_is_surely_below_average_gets_less():
    ads = advised(daily([0.009, 0.007, 0.002, 0.001]), [""] * 4, has_groups=False)
    assert list(ads["advised_budget"] < ads["weekly_budget"]) == [False, False, True, True]
    assert "group" not in "".join(reasons(ads, False))


@pytest.mark.parametrize("conversion_spread", [None, 0])
@pytest.mark.parametrize("weekly_clicks", [100, 2000])
def test_equal_ads_are_not_paused_and_no_sure_gain_is_promised(weekly_clicks, conversion_spread):
    kind = Kind(click_spread=0, conversion_spread=conversion_spread)
    running, _, gains, _ = decide(Account(kind, weekly_clicks, seed=100, groups=20).evidence())
    assert (running["advice"] == PAUSE).mean() <= 0.05
    assert not (gains["low"] > 0).any()


@pytest.mark.parametrize("power", [1, 0.7])
def test_the_promised_gain_comes_true_also_where_returns_fall(power):
    account = Account(Kind(price_spread=0.2, power=power), 2000, seed=100, groups=20)
    ads, _, gains, _ = decide(account.evidence())
    before, after = (
        account.true_results(ads[name].to_numpy()) for name in ("weekly_budget", "advised_budget")
    )
    assert gains["gain"]["clicks"] == pytest.approx((after - before).sum(), rel=0.3)
    for text in reasons(ads[ads["advised_budget"] != ads["weekly_budget"]]):
        found = re.search(r"be ([\d.]+), which is (\d+)% \w+ the ([\d.]+)", text)
        assert round(100 * abs(float(found[1]) / float(found[3]) - 1)) == int(found[2])


@pytest.mark.parametrize("is_late", [False, True])
def test_one_report_gives_a_young_ad_its_true_price_and_more_reports_settle_the_delay(is_late):
    kind = Kind(conversion_spread=0.3, has_young=True)
    account = Account(replace(kind, delays=tuple(LATE)) if is_late else kind, 1000, 100, groups=20)
    first = account.evidence()
    ads = decide(first).running[account.is_young]
    true = (account.budgets / account.true_results(account.budgets))[account.is_young]
    assert (ads["cost_per_conversion"] / true).mean() == pytest.approx(1, abs=0.15)
    assert (ads["conversions_to_come"].sum() > 0.4 * ads["conversions"].sum()) == is_late
    account.run_week(account.budgets)
    assert account.evidence().cells["doubt"].max() < first.cells["doubt"].max()


def test_the_replay_knows_nothing_of_later_weeks():
    evidence = Account(Kind(conversion_spread=0.3, delays=tuple(LATE)), 500, 100).evidence()
    cells = evidence.cells.copy()
    cells.loc[cells["day"] > cells["day"].max() - pd.Timedelta(days=14), "clicks"] *= 2
    cells["conversions"] *= 1 + cells["ad"] % 2
    as_it_was, changed = (
        replayed(replace(evidence, cells=one), 2) for one in (evidence.cells, cells)
    )
    pd.testing.assert_series_equal(as_it_was["advised_budget"], changed["advised_budget"])
    assert as_it_was["borne_out"].sum() != changed["borne_out"].sum()


def test_the_advice_holds_back_where_its_picks_have_failed():
    days, count = pd.date_range(end=DAYS[-1], periods=56), 40
    steady = np.tile([0.025, 0.016], count // 2)[:, None] * np.ones(56)
    # The better and the worse ad of each group change places just after every second advice.
    fickle = np.where(np.arange(56) // 7 % 2, steady, steady[::-1])
    sound, failed = (
        decide(evidence_of(daily(rates, days=days), np.arange(count) // 2))
        for rates in (steady, fickle)
    )
    assert sound.record.picks["clicks"].borne_out == pytest.approx(
        sound.record.picks["clicks"].promised, rel=0.1
    )
    assert (sound.record.widening, sound.record.picks["clicks"].trust) == (1, 1)
    assert failed.record.picks["clicks"].borne_out < 0
    assert "holds back" in " ".join(wording.record_lines(failed.record))
    assert set(failed.running["advice"]) == {KEEP}
    assert (sound.running["advice"][::2] == RAISE).all()


def test_an_ad_whose_orders_are_unusual_keeps_its_own_value():
    values = np.r_[10, 200, 0, [50] * 37]
    cells = daily([0.02] * 40, 5000).assign(cost=100, judged_clicks=lambda cells: cells["clicks"])
    random = np.random.default_rng(1)
    cells["conversions"] = random.binomial(cells["clicks"], 0.05)
    cells["value"] = values[cells["ad"]] * random.gamma(cells["conversions"] + 1e-9)
    ads = advised(cells, np.arange(40) // 4)
    assert list(ads["merit"][:2]) == pytest.approx(0.05 * values[:2], rel=0.3)
    assert ads["merit"][2] < 0.25
    assert ads["advice"][1] == RAISE


def test_an_ad_that_rests_at_weekends_runs_and_an_ended_campaign_does_not():
    cells = daily([0.02] * 5)
    ages = (DAYS[-1] - cells["day"]).dt.days
    is_off = {1: ages % 7 < 2, 2: ages < 2, 3: ages < 5, 4: ages < 5}
    for ad, days in is_off.items():
        cells = cells.drop(ages.index[days & (ages.index // 28 == ad)])
    ads = advised(cells, ["a"] * 3 + ["ended"] * 2)
    assert ads["weekly_budget"].to_dict() == {0: 70_000, 1: 50_000}
