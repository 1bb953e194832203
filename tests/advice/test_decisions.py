"""The advice on arrays, where the true rates are known."""

import numpy as np
import pandas as pd
import pytest

from gace_core.advice.decisions import KEEP, PAUSE, TOO_EARLY, Evidence, decide
from gace_core.advice.wording import reason

DAYS = pd.date_range("2025-03-01", periods=14)


def advised(cells, groups, has_groups=True):
    ads = pd.DataFrame({"group": groups, "prior": 0.0, "conversion_prior": 0.0})
    ads = ads.assign(is_running=ads.index.isin(cells["ad"]), is_strange=False)
    cells = pd.DataFrame({"page_id": "", "day": DAYS[-1], "cost": np.nan} | dict(cells))
    return decide(Evidence(ads.assign(is_draft=~ads["is_running"]), cells, 0.1, 0.2, has_groups))


@pytest.mark.parametrize("daily_noise", [0, 0.3])
def test_ranges_and_chances_hold_for_the_true_rates(daily_noise):
    random, groups = np.random.default_rng(0), np.arange(1200) // 4
    rates = 0.02 * np.exp(random.normal(0, 0.5, 300)[groups] + random.normal(0, 0.4, 1200))
    shown = np.flatnonzero(np.arange(1200) % 4)
    cells = pd.DataFrame({"ad": shown.repeat(14), "day": np.tile(DAYS, len(shown))})
    cells["impressions"] = random.choice([30, 3000], 1200)[cells["ad"]]
    noise = random.lognormal(-(daily_noise**2) / 2, daily_noise, len(cells))
    cells["clicks"] = random.poisson(cells["impressions"] * rates[cells["ad"]] * noise)
    running, drafts = advised(cells, groups)

    for ads in (running, drafts):
        assert 0.85 < pd.Series(rates)[ads.index].between(ads["low"], ads["high"]).mean() < 0.95
    best_draft = rates.reshape(-1, 4).argmax(axis=1) == 0
    assert drafts["chance_best"].mean() == pytest.approx(best_draft.mean(), abs=0.05)
    true = pd.Series(rates)[running.index]
    is_best = true == true.groupby(running["group"]).transform("max")
    assert is_best[running["advice"] == PAUSE].mean() < 0.05
    assert (running["advice"] == PAUSE).mean() > 0.2


def test_an_ad_gets_no_credit_for_having_run_on_good_days():
    rates = np.where(np.arange(14) < 11, 0.01, 0.03)
    old = pd.DataFrame({"ad": 0, "day": DAYS, "impressions": 10_000, "clicks": 10_000 * rates})
    new = old[-3:].assign(ad=1, clicks=200)
    running, _ = advised(pd.concat([old, new]), ["a", "a"])
    assert list(running["advice"]) == [KEEP, PAUSE]
    # The new ad's 30,000 impressions of the last week would get half as many clicks again.
    assert running["gain"][1] / running["score"][1] == pytest.approx(15_000, rel=0.1)


def test_conversions_for_the_money_decide_and_a_young_ad_waits_for_its_own():
    cells = pd.DataFrame(
        [
            (0, 50_000, 1000, 500, 50, 1000),
            (1, 50_000, 2000, 500, 10, 2000),
            (2, 50_000, 1000, 500, 0, 20),
            (3, 50_000, 1000, 500, 0, 1000),
            (4, 50_000, 500, 500, 0, 500),
        ],
        columns=["ad", "impressions", "clicks", "cost", "conversions", "judged_clicks"],
    )
    running, _ = advised(cells, ["shop"] * 3 + ["untracked"] * 2)
    assert list(running["advice"][1:]) == [PAUSE, TOO_EARLY, KEEP, PAUSE]
    assert list(running["goal"]) == ["conversions"] * 3 + ["clicks"] * 2
    assert running["cost_low"][0] < 10 < running["cost_high"][0] < running["cost_low"][1]
    assert running["conversions_to_come"][2] > 10
    assert running["conversions_to_come"][0] == 0


def test_without_groups_an_ad_above_the_average_is_not_paused():
    cells = pd.DataFrame({"ad": range(4), "impressions": 10**5, "clicks": [900, 700, 200, 100]})
    assert list(advised(cells, [""] * 4)[0]["advice"]) == [KEEP, PAUSE, PAUSE, PAUSE]
    assert list(advised(cells, [""] * 4, False)[0]["advice"] == PAUSE) == [False, False, True, True]


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("is_alone", [False, True])
def test_a_reason_speaks_of_a_group_only_where_there_are_groups(is_alone, has_groups):
    cells = {"ad": [0, 1], "impressions": 50_000, "clicks": [1500, 500]}
    paused = advised(cells, ["", ""], has_groups)[0].iloc[1]
    assert paused["advice"] == PAUSE
    assert ("group" in reason(paused, is_alone, has_groups)) == has_groups
