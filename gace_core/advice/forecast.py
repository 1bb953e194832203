"""Forecasts what each ad's budget buys next week: clicks, conversions or their value."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from gace_core.advice.groups import total_of_own_group
from gace_core.advice.posterior import DAYS, Coefficient
from gace_core.advice.rates import SPENDING, Covariate, Rates, by_day, fit_rates
from gace_core.advice.variances import Variances
from gace_core.storage.formats import WEEK_DAYS

CLICKS = "clicks"
CONVERSIONS = "conversions"
VALUE = "value"
COST, IMPRESSIONS = "cost", "impressions"
TOTALS = [IMPRESSIONS, CLICKS, COST, CONVERSIONS, "judged_clicks", VALUE]
# A group has no conversions to go by if it has none where the account's rate gives so many.
MISSED_CONVERSIONS = 5
# An ad runs if it was shown on so many of its group's last days, and that on so many of the log's.
RUNNING_DAYS, GROUP_DAYS = 2, 3
# Of the ads that have stopped, so many of the largest tell of their groups.
MOST_STOPPED = 20_000

# Recent results may weaken what content predicts, but the drafts keep their order.
OF_PRIOR = Coefficient(1, 0.3, 0.1, 1)
# More money buys dearer clicks, and perhaps poorer ones.
ON_CLICKS, ON_CONVERSIONS = Coefficient(-0.08, 0.12, -0.6, 0), Coefficient(0, 0.03, -0.3, 0)
MOST_SPENDING_CHANGE = 2.5
# An ad may have a small budget because it did badly before the window.
OF_SIZE, SMALLEST_SIZE = Coefficient(0, 0.04), 0.01
# A platform that bids for conversions pays less for the clicks that convert less often.
OF_CHEAPNESS = Coefficient(-0.3, 0.4, -1, 0.5)
OF_DOUBT = Coefficient(0, 1)
VALUE_VARIANCE = 0.1
# A conversion counts as at least this share of the usual value, since a zero has no logarithm.
LEAST_WORTH = 0.05
# A day's orders count as at most so many times the ad's usual ones, or one would pass for a trend.
MOST_WORTH = 3
# A cost that is charged by the click follows the clicks almost exactly, as a fixed value does the
# conversions. Counts stray at least as coin tosses do.
LEAST_DISPERSION = 0.002


@dataclass(frozen=True)
class Evidence:
    ads: pd.DataFrame
    """Shown and drafted ads: `group`, `prior`, `conversion_prior`, `is_draft` and `is_strange`."""
    cells: pd.DataFrame
    """The export's totals, with the weeks before the window. `ad` is a place in `ads`."""
    click_variance: float
    conversion_variance: float
    has_groups: bool = True
    seed: int = 0
    window_days: int = DAYS
    _known_by_week: dict[int, pd.DataFrame] = field(default_factory=dict, init=False, repr=False)

    def cells_known(self, weeks_ago: int = 0) -> pd.DataFrame:
        """Return the window's cells as they stood then, with their `age` in days and `doubt`."""
        if weeks_ago not in self._known_by_week:
            self._known_by_week[weeks_ago] = self._window_as_it_stood(weeks_ago)
        return self._known_by_week[weeks_ago]

    def _window_as_it_stood(self, weeks_ago: int) -> pd.DataFrame:
        cells = self.cells
        ages = (cells["day"].max() - cells["day"]).dt.days
        doubts = cells.reindex(columns=["doubt"])["doubt"].groupby(ages).mean()
        known = cells.assign(age=ages - WEEK_DAYS * weeks_ago)
        known = known[known["age"].between(0, self.window_days - 1)]
        for name in (CONVERSIONS, "judged_clicks", VALUE) if weeks_ago else ():
            known = known.assign(**{name: known.get(f"{name}_{weeks_ago}", np.nan)})
        known = known.reindex(columns=["ad", "page_id", "age", *TOTALS])
        known = known.astype(dict.fromkeys(TOTALS, float))
        return known.assign(doubt=known["age"].map(doubts).fillna(0))


def maturity_of(totals: pd.DataFrame) -> pd.Series:
    """Return the share of each row's conversions that has had the time to come."""
    return (totals["judged_clicks"] / totals[CLICKS]).fillna(1).clip(upper=1)


def running_ads(groups: pd.Series, cells: pd.DataFrame) -> pd.Series:
    """Tell which ads run, or only rest on the weekdays on which they did a week ago."""
    shown = cells[cells[IMPRESSIONS] > 0]
    newest = shown.groupby("ad")["age"].min().reindex(groups.index)
    of_group = newest.groupby(groups).transform("min")
    earlier = shown[shown["age"] >= WEEK_DAYS].groupby("ad")["age"].min().reindex(groups.index)
    is_resting = (newest < WEEK_DAYS) & (earlier == newest + WEEK_DAYS)
    return is_resting | ((newest < of_group + RUNNING_DAYS) & (of_group < GROUP_DAYS))


class Forecast:
    """Holds the ads that bear on the advice, sorted by group. They keep their index."""

    def __init__(self, evidence: Evidence, weeks_ago: int = 0) -> None:
        self.evidence, cells = evidence, evidence.cells_known(weeks_ago)
        self.random = np.random.default_rng(evidence.seed)
        ads = evidence.ads.assign(is_running=running_ads(evidence.ads["group"], cells))
        ads = ads.join(cells.groupby("ad")[TOTALS].sum(min_count=1))
        is_compared = ads["is_running"] | (ads["is_draft"] & (weeks_ago == 0))
        stopped = ads.loc[~is_compared, IMPRESSIONS].dropna().nlargest(MOST_STOPPED)
        ads = ads[is_compared | ads.index.isin(stopped.index)].sort_values("group", kind="stable")
        self.group = pd.factorize(ads["group"])[0]
        places = ads.index.get_indexer(cells["ad"])
        self.cells = cells.assign(ad=places)[places >= 0]
        self.ads = ads
        self.ads = ads.assign(budget=self._budget_kinds(), goal=self._goals())
        self.ads["weekly_budget"] = WEEK_DAYS * self._daily_budgets

    def on_days(self, column: str) -> np.ndarray:
        return by_day(self.cells, self.cells[column], len(self.ads))

    def of_group(self, column: str) -> np.ndarray:
        return total_of_own_group(self.group, self.ads[column].fillna(0))

    @property
    def is_paid(self) -> np.ndarray:
        return (self.ads["budget"] == COST).to_numpy()

    @cached_property
    def click_rates(self) -> Rates:
        covariates = self._priors("prior") | self._of_budgets(ON_CLICKS)
        variances = Variances(self.evidence.click_variance, self._tossing(CLICKS, IMPRESSIONS))
        return self._fit(CLICKS, IMPRESSIONS, covariates, variances, by_page=True)

    @cached_property
    def clicks_bought(self) -> Rates:
        if not self.is_paid.any():
            return self.click_rates
        covariates = self._of_budgets(ON_CLICKS)
        variances = Variances(self.evidence.click_variance, LEAST_DISPERSION)
        for_money = self._fit(CLICKS, COST, covariates, variances)
        return for_money if self.is_paid.all() else for_money.where(self.is_paid, self.click_rates)

    @cached_property
    def conversion_rates(self) -> Rates:
        cheapness = self._within_group(self.clicks_bought.centre)
        weights = self.on_days("judged_clicks").clip(min=np.finfo(float).tiny)
        doubts = by_day(self.cells, self.cells.eval("doubt * judged_clicks"), len(self.ads))
        covariates = self._priors("conversion_prior") | {
            "cheapness": Covariate(cheapness[:, None], OF_CHEAPNESS),
            "doubt": Covariate(doubts / weights, OF_DOUBT),
        }
        covariates |= self._of_budgets(ON_CONVERSIONS)
        tossing = self._tossing(CONVERSIONS, "judged_clicks")
        variances = Variances(self.evidence.conversion_variance, tossing)
        return self._fit(CONVERSIONS, "judged_clicks", covariates, variances, ~self.is_paid)

    @cached_property
    def conversions_bought(self) -> Rates:
        return self.clicks_bought.times(self.conversion_rates)

    @cached_property
    def merits(self) -> Rates:
        """Return how much of its `goal` each ad gets for one unit of its `budget`."""
        goals, merits = self.ads["goal"].to_numpy(), self.clicks_bought
        if (goals != CLICKS).any():
            merits = merits.where(goals == CLICKS, self.conversions_bought)
        if (goals == VALUE).any():
            merits = merits.where(goals != VALUE, self.conversions_bought.times(self._values()))
        return merits

    def _values(self) -> Rates:
        """Return what one conversion is worth."""
        cells, is_valued = self.cells, (self.ads["goal"] == VALUE).to_numpy()
        # If an ad has a value on other days, a day without any was not tracked.
        is_tracked = (cells[VALUE] > 0) | (self.ads[VALUE] <= 0).to_numpy()[cells["ad"]]
        cells = cells[is_tracked & is_valued[cells["ad"]] & (cells[CONVERSIONS] > 0)]
        conversions, means = cells[CONVERSIONS], cells[VALUE] / cells[CONVERSIONS]
        usual = cells[VALUE].sum() / conversions.sum()
        most = MOST_WORTH * means.groupby(cells["ad"]).transform("median")
        worth = conversions * means.clip(upper=most).clip(lower=LEAST_WORTH * usual)
        # What the limits have cut off is shared among all ads.
        cells = cells.assign(
            trials=conversions, hits=worth * conversions.sum() / worth.sum(), page=0
        )
        variances = Variances(VALUE_VARIANCE, LEAST_DISPERSION, drifts=False)
        return fit_rates(self.group, cells, {}, variances, self.random).scaled(usual)

    def _fit(
        self,
        hits: str,
        trials: str,
        covariates: dict[str, Covariate],
        variances: Variances,
        by_page: np.ndarray | bool = False,
    ) -> Rates:
        """Money buys an ad's own mix of pages, so only rates for impressions are `by_page`."""
        cells = self.cells
        is_by_page = np.broadcast_to(by_page, len(self.ads))[cells["ad"]]
        pages = (1 + pd.factorize(cells["page_id"])[0]) * is_by_page
        counts = cells.assign(hits=cells[hits].fillna(0), trials=cells[trials], page=pages)
        return fit_rates(self.group, counts, covariates, variances, self.random)

    def _budget_kinds(self) -> np.ndarray:
        return np.where(self.of_group(COST) > 0, COST, IMPRESSIONS)

    def _goals(self) -> np.ndarray:
        """A group without conversions goes by them as long as it may still get its first."""
        conversions, judged = self.ads[CONVERSIONS].sum(), self.ads["judged_clicks"].sum()
        if not (conversions > 0 and judged > 0):
            return np.full(len(self.ads), CLICKS)
        due = self.of_group("judged_clicks") * conversions / judged
        converts = self.of_group(CONVERSIONS) > 0
        return np.select(
            [converts & (self.of_group(VALUE) > 0), converts | (due < MISSED_CONVERSIONS)],
            [VALUE, CONVERSIONS],
            CLICKS,
        )

    @cached_property
    def _spent(self) -> np.ndarray:
        return np.where(self.is_paid[:, None], self.on_days(COST), self.on_days(IMPRESSIONS))

    @cached_property
    def _daily_budgets(self) -> np.ndarray:
        """Return the mean of the group's last week, or of the ad's days if it is younger."""
        is_shown = self.on_days(IMPRESSIONS) > 0
        newest = pd.Series(np.where(is_shown.any(axis=1), is_shown.argmax(axis=1), DAYS))
        ages = np.arange(DAYS) - newest.groupby(self.group).transform("min").to_numpy()[:, None]
        days = ((ages + 1) * is_shown).max(axis=1).clip(1, WEEK_DAYS)
        return (self._spent * (ages < WEEK_DAYS)).sum(axis=1).clip(min=0) / days

    def _of_budgets(self, on_spending: Coefficient) -> dict[str, Covariate]:
        spending, sizes = self._spending_and_sizes
        return {
            SPENDING: Covariate(spending, on_spending),
            "size": Covariate(sizes[:, None], OF_SIZE),
        }

    @cached_property
    def _spending_and_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each day's spending over the ad's budget, and that budget within its group."""
        # The oldest column may hold many days.
        cells = self.cells[self.cells["age"] >= DAYS - 1]
        days = cells.groupby("ad")["age"].nunique().reindex(range(len(self.ads)), fill_value=1)
        spent = self._spent.copy()
        spent[:, -1] /= days.to_numpy()
        days_run = (spent > 0).sum(axis=1).clip(min=1)
        usual = np.where(self.ads["is_running"], self._daily_budgets, spent.sum(1) / days_run)
        is_known = (spent > 0) & (usual[:, None] > 0)
        ratios = np.divide(spent, usual[:, None], np.ones(spent.shape), where=is_known)
        largest = pd.Series(usual).groupby(self.group).transform("max").to_numpy()
        sizes = np.log((usual / largest.clip(min=1e-9)).clip(min=SMALLEST_SIZE))
        sizes = self._within_group(sizes) * ~self.ads["is_draft"].to_numpy(bool)
        spending = np.log(ratios).clip(-MOST_SPENDING_CHANGE, MOST_SPENDING_CHANGE)
        return spending, sizes

    def _priors(self, column: str) -> dict[str, Covariate]:
        """Split the priors, since they may hold better within groups than between them."""
        priors = self.ads[column].to_numpy(float)
        within = self._within_group(priors)
        between = priors - within
        return {
            "prior": Covariate(within[:, None], OF_PRIOR),
            "group_prior": Covariate((between - between.mean())[:, None], OF_PRIOR),
        }

    def _within_group(self, values: np.ndarray) -> np.ndarray:
        """Take out the mean of each group's shown ads, or else that of its drafts."""
        weights = self.ads[IMPRESSIONS].notna().to_numpy() + 1e-9
        sums = total_of_own_group(self.group, weights * values)
        return values - sums / total_of_own_group(self.group, weights)

    def _tossing(self, hits: str, trials: str) -> float:
        rate = self.ads[hits].sum() / max(self.ads[trials].sum(), 1)
        return max(1 - rate, 0.25)
