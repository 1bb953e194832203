"""Which running ads to keep and which to pause, and each draft's chances."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gace_core.advice.rates import DRAWS, Rates, fit_rates

KEEP, PAUSE, TOO_EARLY = "keep", "pause", "too early to say"
# An ad is paused below this chance of being the best. In a large group it is half an even share.
PAUSE_BELOW = 0.06
KEEP_FROM = 0.8
# An ad is also kept if choosing it is expected to lose less than this share against the best.
HARMLESS_LOSS = 0.02
# No ad is paused before it has run long enough for so many results at its group's rate.
FEWEST_EXPECTED = 3
# A group has no conversions to go by if it has none where the account's rate gives so many.
MISSED_CONVERSIONS = 5
# Without groups, ads may sell different things, so only those that are surely below par are paused.
SURELY = 0.95
# The range of a draft that is like no past ad is so many times as wide.
WIDENING = 2
WEEK = pd.Timedelta(days=7)


@dataclass(frozen=True)
class Evidence:
    ads: pd.DataFrame
    """Running, stopped and drafted ads: `group`, `prior`, `conversion_prior`, and the flags
    `is_running`, `is_draft` and `is_strange`."""
    cells: pd.DataFrame
    """The export's totals. `ad` is a place in `ads`."""
    click_variance: float
    conversion_variance: float
    has_groups: bool = True
    seed: int = 0

    @property
    def has_conversions(self) -> bool:
        return "conversions" in self.cells and bool(self.cells["conversions"].any())


def decide(evidence: Evidence) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the running ads and the drafts, with their figures. They keep their index."""
    ads = evidence.ads.assign(is_compared=evidence.ads["is_running"] | evidence.ads["is_draft"])
    cells, random = evidence.cells, np.random.default_rng(evidence.seed)

    def fit(hits: str, trials: str, prior: np.ndarray, variance: float) -> Rates:
        counts = cells.assign(hits=cells[hits], trials=cells[trials])
        return fit_rates(ads, counts, prior, variance, random)

    clicks = fit("clicks", "impressions", ads["prior"].to_numpy(), evidence.click_variance)
    table = ads[ads["is_compared"]].join(_totals(cells))
    low, high = clicks.range(np.where(table["is_strange"], WIDENING, 1))
    table = table.assign(score=clicks.expected.clip(max=1), low=low.clip(max=1))
    table = table.assign(high=high.clip(max=1), goal="clicks", budget="impressions")
    table["chance_best"] = _chances(table, clicks.draws, ~table["is_strange"])
    drafts, merit = table[table["is_draft"]].copy(), clicks
    table["is_tested"] = _is_tested(table, "clicks")

    if evidence.has_conversions:
        prior = ads["conversion_prior"].to_numpy()
        of_click = fit("conversions", "judged_clicks", prior, evidence.conversion_variance)
        is_paid = (table["cost"] > 0) | ~table["is_running"]
        is_paid = is_paid.groupby(table["group"]).transform("all").to_numpy()
        bought = clicks
        if (is_paid & table["is_running"]).any():
            for_money = fit("clicks", "cost", np.zeros(len(ads)), evidence.click_variance)
            bought = _either(is_paid, for_money, clicks)
        converts = _converts(table, cells)
        merit = _either(converts, bought.times(of_click), clicks)
        table = _with_conversions(table, merit, of_click, converts, is_paid)
    return _advised(table, merit, evidence.has_groups), drafts


def _totals(cells: pd.DataFrame) -> pd.DataFrame:
    sums = cells.drop(columns=["page_id", "day"]).groupby("ad").sum(min_count=1)
    recent = cells[cells["day"] > cells["day"].max() - WEEK].groupby("ad")
    return sums.join(recent[["impressions", "cost"]].sum().add_prefix("weekly_"))


def _either(is_first: np.ndarray, first: Rates, second: Rates) -> Rates:
    parts = zip(first, second, strict=True)
    return Rates(*(np.where(is_first, one.T, other.T).T for one, other in parts))


def _chances(table: pd.DataFrame, draws: np.ndarray, competes: pd.Series) -> np.ndarray:
    chances, places = np.zeros(len(table)), np.flatnonzero(competes)
    for rows in table[competes].groupby("group").indices.values():
        wins = np.bincount(draws[places[rows]].argmax(axis=0), minlength=len(rows))
        chances[places[rows]] = wins / DRAWS
    return chances


def _is_tested(table: pd.DataFrame, goal: str, maturity: pd.Series | float = 1) -> pd.Series:
    of_group = table.groupby("group")[[goal, "impressions"]].transform("sum")
    due = table["impressions"] * maturity * of_group[goal] / of_group["impressions"]
    return due >= FEWEST_EXPECTED


def _converts(table: pd.DataFrame, cells: pd.DataFrame) -> np.ndarray:
    """Tell the ads whose group has conversions, or may still get its first."""
    of_group = table.groupby("group")[["conversions", "judged_clicks"]].transform("sum")
    due = of_group["judged_clicks"] * cells["conversions"].sum() / cells["judged_clicks"].sum()
    return ((of_group["conversions"] > 0) | (due < MISSED_CONVERSIONS)).to_numpy()


def _with_conversions(
    table: pd.DataFrame, merit: Rates, of_click: Rates, converts: np.ndarray, is_paid: np.ndarray
) -> pd.DataFrame:
    has_price, (low, high) = converts & is_paid, merit.range()
    maturity = (table["judged_clicks"] / table["clicks"]).fillna(1).clip(upper=1)
    is_tested = _is_tested(table, "conversions", maturity)
    waiting = (table["clicks"] - table["judged_clicks"]).clip(lower=0)
    return table.assign(
        goal=np.where(converts, "conversions", "clicks"),
        budget=np.where(has_price, "cost", "impressions"),
        is_tested=np.where(converts, is_tested, table["is_tested"]),
        conversions_to_come=waiting * of_click.expected,
        cost_per_conversion=np.where(has_price, np.exp(-merit.centre), np.nan),
        cost_low=np.where(has_price, 1 / high, np.nan),
        cost_high=np.where(has_price, 1 / low, np.nan),
    )


def _advised(table: pd.DataFrame, merit: Rates, has_groups: bool) -> pd.DataFrame:
    """`gain` is what a week brings more if a paused ad's budget goes to the others of its group."""
    is_running = table["is_running"].to_numpy()
    chance = _chances(table, merit.draws, table["is_running"])[is_running]
    table, places = table[is_running], np.flatnonzero(is_running)
    weekly = np.where(table["budget"] == "cost", table["weekly_cost"], table["weekly_impressions"])
    weekly, is_tested = weekly.clip(min=1e-9), table["is_tested"].to_numpy()
    advice = np.full(len(table), TOO_EARLY, object)
    gain, behind = np.zeros((2, len(table)))
    for rows in table.groupby("group").indices.values():
        drawn = np.exp(merit.draws[places[rows]])
        expected, best = drawn.mean(axis=1), drawn.max(axis=0).mean()
        behind[rows] = 1 - expected / expected.max()
        is_harmless = (expected >= (1 - HARMLESS_LOSS) * best) & is_tested[rows]
        pauses = (chance[rows] < min(PAUSE_BELOW, 0.5 / len(rows))) & is_tested[rows] & ~is_harmless
        is_below = (drawn < np.average(drawn, axis=0, weights=weekly[rows])).mean(axis=1)
        pauses &= (is_below >= SURELY) | has_groups
        # The budget goes to the others, so they must be better than the ad that gives it up.
        while (is_loss := pauses & (expected >= _mean_of(~pauses, expected, weekly[rows]))).any():
            pauses[np.where(is_loss, expected, -1).argmax()] = False
        lead = _mean_of(~pauses, expected, weekly[rows]) - expected
        gain[rows] = np.where(pauses, weekly[rows] * lead, 0)
        advice[rows[is_harmless | (chance[rows] >= KEEP_FROM)]] = KEEP
        advice[rows[pauses]] = PAUSE
    return table.assign(chance_best=chance, advice=advice, gain=gain, behind=behind)


def _mean_of(is_kept: np.ndarray, expected: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(expected[is_kept], weights=weights[is_kept]))
