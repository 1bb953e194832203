"""Replays the advice on the account's last weeks, and holds it against what then happened."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from gace_core.advice.budgets import Plan, plan_budgets
from gace_core.advice.forecast import (
    CLICKS,
    COST,
    IMPRESSIONS,
    TOTALS,
    Evidence,
    Forecast,
    maturity_of,
)
from gace_core.advice.rates import RANGE_DEVIATIONS, Rates
from gace_core.advice.variances import sampled
from gace_core.storage.formats import RECORD_WEEKS, WEEK_DAYS

# An ad's next week tells only if it has spent this share of its budget.
LEAST_SPENT = 0.2
# Ranges that have held less often than the first share, beyond chance, are widened until they would
# have held in the second.
LEAST_HELD, ENOUGH_HELD = 0.85, 0.88
WIDENINGS = np.array([1, 1.25, 1.5, 2, 3])
RANKING_DRAWS = 200
# Before any record, a promised gain comes true give or take this share.
TRUST_DEVIATION = 0.3
# Below this trust, the advice holds back.
LEAST_TRUST = 0.75


@dataclass(frozen=True)
class Picks:
    """Holds what past advice promised of one goal, and what the next weeks' rates bore out."""

    promised: float
    borne_out: float
    variance: float

    @property
    def reach(self) -> float:
        return RANGE_DEVIATIONS * self.variance**0.5

    @property
    def trust(self) -> float:
        prior = self.variance / TRUST_DEVIATION**2
        share = (prior + self.promised * self.borne_out) / (prior + self.promised**2)
        return max(share, 0) if share < LEAST_TRUST else 1


@dataclass(frozen=True)
class Record:
    weeks: int
    ranges: int
    held: float
    """The share of those that held the next week's results."""
    widening: float
    picks: dict[str, Picks]
    """By goal."""

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        """A sample of a large account's groups stands for all."""
        chosen = sampled(evidence.ads["group"].to_numpy(), ~evidence.ads["is_draft"].to_numpy())
        is_chosen = evidence.cells["ad"].isin(chosen)
        is_last = evidence.cells["day"] == evidence.cells["day"].max()
        if not (is_chosen & is_last).any():
            is_chosen |= is_last
        sample = replace(evidence, cells=evidence.cells[is_chosen])
        weeks = [replayed(sample, weeks_ago) for weeks_ago in range(1, RECORD_WEEKS + 1)]
        if not (weeks := [ads for ads in weeks if len(ads)]):
            return cls(0, 0, 0, 1, {})
        ads = pd.concat(weeks)
        held = ranges_hold(ads).mean(axis=0)
        chance = RANGE_DEVIATIONS * np.sqrt(LEAST_HELD * (1 - LEAST_HELD) / len(ads))
        widening = 1.0
        if held[0] < LEAST_HELD - chance:
            widening = min(np.compress(held >= ENOUGH_HELD, WIDENINGS), default=WIDENINGS[-1])
        sums = ads.groupby("goal")[["promised", "borne_out", "variance"]].sum()
        picks = {goal: Picks(**figures) for goal, figures in sums.query("promised > 0").iterrows()}
        return cls(len(weeks), len(ads), held[0], widening, picks)

    def trust_in(self, goals: pd.Series) -> np.ndarray:
        trusts = {goal: picks.trust for goal, picks in self.picks.items()}
        return goals.map(trusts).fillna(1).to_numpy(float)


def replayed(evidence: Evidence, weeks_ago: int) -> pd.DataFrame:
    """Return the ads that were advised on then and ran on, with how the advice on them did.

    `ranks` says for each of the WIDENINGS what share of the forecast lay below the real results.
    """
    known = evidence.cells_known(weeks_ago)
    # Totals from before format 5 do not say which conversions were known in earlier weeks.
    is_unknown = "conversions" in evidence.cells and known["conversions"].isna().all()
    if is_unknown or not ((known[IMPRESSIONS] > 0) & (known["age"] < WEEK_DAYS)).any():
        return pd.DataFrame()
    forecast = Forecast(evidence, weeks_ago)
    plan = plan_budgets(forecast)
    ads = _with_next_week(plan, replace(evidence, window_days=WEEK_DAYS * weeks_ago), weeks_ago)
    has_run = ((ads["spent"] > LEAST_SPENT * ads["weekly_budget"]) & (ads["due"] > 0)).to_numpy()
    ads, merits = ads[has_run], plan.merits.take(has_run)
    rates, by_group = ads["real"] / ads["due"], ads["group"]

    def total(amounts: pd.Series) -> pd.Series:
        return amounts.groupby(by_group).transform("sum")

    shares = ads["weekly_budget"] / total(ads["weekly_budget"])
    # The advice is judged within its groups, since it makes no bet on how a whole group fares.
    surprise = rates - ads["merit"] - total(shares * (rates - ads["merit"]))
    luck = ads["merit"] * merits.dispersion / ads["due"] + (ads["merit"] * merits.deviation) ** 2
    # The money of an ad that did not run on is taken to have brought its group's usual rate.
    unknown = by_group.map(plan.ads.groupby("group")["lever"].sum()) - total(ads["lever"])
    promised = (ads["lever"] + unknown * shares) * ads["merit"]
    return ads.assign(
        ranks=list(_ranks(ads, merits, forecast.random)),
        promised=promised,
        borne_out=promised + ads["lever"] * surprise,
        variance=ads["lever"] ** 2 * luck,
    )


def ranges_hold(ads: pd.DataFrame) -> np.ndarray:
    """Return [ads, WIDENINGS] for `replayed` ads.

    A range holds if the results lie among the middle nine tenths of what it foresaw.
    """
    return abs(np.stack(list(ads["ranks"])) - 0.5) < 0.45


def _ranks(ads: pd.DataFrame, merits: Rates, random: np.random.Generator) -> np.ndarray:
    """Return [ads, WIDENINGS]. Results are counted in units that stray as Poisson's counts do."""
    errors = (merits.draws[:, :RANKING_DRAWS].T - merits.centre) * WIDENINGS[:, None, None]
    means = ads["due"].to_numpy() * np.exp(merits.centre + errors) / merits.dispersion
    # A random fraction breaks the ties between small counts.
    drawn = random.poisson(means.clip(max=1e15)) + random.random(means.shape)
    real = ads["real"].to_numpy() / merits.dispersion + random.random(len(ads))
    return (drawn < real).mean(axis=1).T


def _with_next_week(plan: Plan, evidence: Evidence, weeks_ago: int) -> pd.DataFrame:
    """Add what each ad then `spent`, its `real` results, and the budget they were `due` to."""
    cells = evidence.cells_known()
    cells = cells[cells["age"] >= WEEK_DAYS * (weeks_ago - 1)]
    week = cells.groupby("ad")[TOTALS].sum().reindex(plan.ads.index, fill_value=0)
    goals, ads = plan.ads["goal"], plan.ads
    spent = week[COST].where(ads["budget"] == COST, week[IMPRESSIONS])
    # Conversions that are still to come, or that an outage has lost, are not due yet.
    maturity = maturity_of(week)
    growth = (spent / ads["weekly_budget"]).where((spent > 0) & (ads["weekly_budget"] > 0))
    due = spent * growth**-plan.merits.saturation * plan.merits.page_factor
    return ads.assign(
        spent=spent,
        real=week.to_numpy()[np.arange(len(week)), week.columns.get_indexer(goals)].astype(float),
        due=due * maturity.where(goals != CLICKS, 1),
    )
