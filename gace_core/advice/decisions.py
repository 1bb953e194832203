"""Says what to do with each running ad's budget, and gives each draft's chances."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gace_core.advice.budgets import Plan, plan_budgets
from gace_core.advice.forecast import CLICKS, IMPRESSIONS, Evidence, Forecast
from gace_core.advice.posterior import STEP_DAYS
from gace_core.advice.rates import DRAWS, Rates
from gace_core.advice.record import Record

PAUSE = "pause"
LOWER = "lower"
KEEP = "keep"
TEST = "test more"
RAISE = "raise"
TOO_EARLY, ALONE = "too early to say", "nothing to compare with"
# An ad that gets more is still being tested until it has so many results, and this chance to beat
# the ads that get less.
PROVING_RESULTS, PROVEN = 20, 0.9
# The range of a draft that is like no past ad is at least so many times as wide.
WIDENING = 2
# A chart leaves out the steps in which an ad could expect fewer clicks.
FEWEST_CHARTED = 1


class Decisions(NamedTuple):
    """The tables keep the index of the evidence's ads."""

    running: pd.DataFrame
    drafts: pd.DataFrame
    gains: pd.DataFrame
    """For each goal that the advice would raise: its `gain`, `low`, `high` and `today`."""
    record: Record


def decide(evidence: Evidence) -> Decisions:
    record, forecast = Record.of(evidence), Forecast(evidence)
    plan = plan_budgets(forecast, record.trust_in(forecast.ads["goal"]), record.widening)
    table = _with_click_rates(forecast, record.widening)
    running = table.loc[plan.ads.index].drop(columns=[*forecast.ads, "chance_best"]).join(plan.ads)
    running["chance_best"] = _chances(running["group"], plan.merits.draws)
    running = running.join(_prices(forecast, plan, record.widening))
    running = _with_gains(_with_advice(running, plan.merits), plan)
    return Decisions(running, table[table["is_draft"]].copy(), _gains(plan), record)


def _with_click_rates(forecast: Forecast, widening: float) -> pd.DataFrame:
    ads, rates = forecast.ads, forecast.click_rates
    # Nothing that content tells apart is known of a strange draft.
    unknown = np.hypot(WIDENING, ads["prior"].std(ddof=0) / rates.deviation)
    low, high = rates.range(widening * np.where(ads["is_strange"], unknown, 1))
    competes = ((ads["is_running"] | ads["is_draft"]) & ~ads["is_strange"]).to_numpy()
    chances = np.zeros(len(ads))
    chances[competes] = _chances(ads["group"][competes], rates.draws[competes])
    clicks, shown = (
        forecast.on_days(name).reshape(len(ads), -1, STEP_DAYS).sum(axis=2)[:, ::-1]
        for name in (CLICKS, IMPRESSIONS)
    )
    is_telling = shown * rates.expected[:, None] >= FEWEST_CHARTED
    return ads.assign(
        score=rates.expected.clip(max=1),
        low=low.clip(max=1),
        high=high.clip(max=1),
        chance_best=chances,
        past_rates=list(np.divide(clicks, shown, np.full(shown.shape, np.nan), where=is_telling)),
    )


def _chances(groups: pd.Series, draws: np.ndarray) -> np.ndarray:
    chances = np.zeros(len(groups))
    for rows in groups.groupby(groups).indices.values():
        chances[rows] = np.bincount(draws[rows].argmax(axis=0), minlength=len(rows)) / DRAWS
    return chances


def _prices(forecast: Forecast, plan: Plan, widening: float) -> pd.DataFrame:
    """Return each ad's merit with its range, and the figures of its conversions if it has any."""
    low, high = plan.merits.range()
    prices = pd.DataFrame({"merit_low": low, "merit_high": high}, plan.ads.index)
    ads, converts = forecast.ads, forecast.ads["goal"] != CLICKS
    if not converts.any():
        return prices
    bought = forecast.conversions_bought.widened(widening)
    low, high = bought.range()
    costs = {"cost_per_conversion": 1 / bought.expected, "cost_low": 1 / high, "cost_high": 1 / low}
    has_price = converts & (ads["cost"] > 0)
    waiting = (ads[CLICKS] - ads["judged_clicks"]).clip(lower=0)
    to_come = (waiting * forecast.conversion_rates.expected).rename("conversions_to_come")
    return prices.join(pd.DataFrame(costs, ads.index)[has_price]).join(to_come)


def _with_advice(ads: pd.DataFrame, merits: Rates) -> pd.DataFrame:
    today, advised = ads["weekly_budget"], ads["advised_budget"]
    groups = ads["group"].to_numpy()
    given = (today - advised).clip(lower=0).to_numpy()[:, None]
    rates = np.exp(merits.draws)
    of_givers = pd.DataFrame(given * rates).groupby(groups).transform("sum").to_numpy()
    all_given = pd.DataFrame(given).groupby(groups).transform("sum").to_numpy()
    is_proven = (rates * all_given > of_givers).mean(axis=1) >= PROVEN
    rules = {
        ALONE: ads.groupby("group")["group"].transform("size") == 1,
        PAUSE: (advised == 0) & (today > 0),
        LOWER: advised < today,
        RAISE: (advised > today) & is_proven & (ads["results"] >= PROVING_RESULTS),
        TEST: advised > today,
        KEEP: ads["is_tested"] | (today == 0),
    }
    return ads.assign(
        advice=np.select(list(rules.values()), list(rules), TOO_EARLY),
        is_wearing_out=merits.is_wearing_out,
        past_merit=ads["merit"] * np.exp(-merits.change),
    )


def _with_gains(ads: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Give each ad its group's gain with a range, and as `gain` the part that its own cut adds."""
    of_groups = _ranges(plan.gains).add_prefix("group_gain_")
    ads = ads.join(of_groups, on="group")
    given = (ads["weekly_budget"] - ads["advised_budget"]).clip(lower=0)
    part = given * (ads["takers_merit"] - ads["merit"]).clip(lower=0)
    share = (part / part.groupby(ads["group"]).transform("sum")).fillna(0)
    return ads.assign(
        gain=share * ads["group_gain_mean"],
        gain_low=share * ads["group_gain_low"],
        gain_high=share * ads["group_gain_high"],
    )


def _gains(plan: Plan) -> pd.DataFrame:
    ads = plan.ads
    by_goal = plan.gains.groupby(ads.groupby("group")["goal"].first()).sum()
    gains = _ranges(by_goal[by_goal.any(axis=1)]).rename(columns={"mean": "gain"})
    return gains.join(
        (ads["weekly_budget"] * ads["merit"]).groupby(ads["goal"]).sum().rename("today")
    )


def _ranges(draws: pd.DataFrame) -> pd.DataFrame:
    low, high = np.quantile(draws, [0.05, 0.95], axis=1).reshape(2, -1)
    return pd.DataFrame({"mean": draws.mean(axis=1), "low": low, "high": high}, draws.index)
