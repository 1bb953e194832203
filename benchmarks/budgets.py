"""Eight weeks of simulated accounts under the advice, beside three simpler ways to run them.

    python -m benchmarks budgets FIRST_SEED SEEDS [KIND ...]

An account has eight groups of five ads. A small budget buys an ad 100 clicks a week, and a large
one 2,000. Every way gets the same reports, once a week. A figure is what a way brings of the
account's goal, over what doing nothing brings. The rule was tuned on seeds below 100.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import norm

from benchmarks.grid import show
from gace_core.advice.decisions import PAUSE, decide
from tests.support.campaigns import LATE, Account, Kind

WEEKS, SIZES = 8, {"small": 100, "large": 2000}
LATE_ONES = Kind(conversion_spread=0.3, delays=tuple(LATE), has_young=True)
Way = Callable[[Account], np.ndarray]
KINDS = {
    "prices": Kind(price_spread=0.3),
    "click-prices": Kind(price_spread=0.2, by_click=True),
    "slow-wear": Kind(wear="slow"),
    "sudden-wear": Kind(wear="sudden"),
    "conversions": Kind(conversion_spread=0.3, has_young=True),
    "late-by-click": LATE_ONES,
    "late-by-conversion": replace(LATE_ONES, dated_by_conversion=True),
    "values": Kind(conversion_spread=0.3, value_spread=0.3),
    "one-main-ad": Kind(conversion_spread=0.3, main_share=0.85, power=0.92),
    "falling-returns": Kind(power=0.7),
    "falling-unseen": Kind(power=0.7, spending_spread=0),
    "equal": Kind(click_spread=0, power=0.92),
    "equal-conversions": Kind(click_spread=0, conversion_spread=0, power=0.92),
}


def raw_rates(account: Account) -> pd.DataFrame:
    """Return the running ads' results for their cost in the last 28 days, with standard errors."""
    rows = account.report()
    ads = rows[rows["day"] > rows["day"].max() - 28].groupby("ad").sum()
    ads = ads[account.budgets[ads.index] > 0].assign(group=lambda ads: account.group[ads.index])
    counts = ads["conversions" if "conversions" in ads else "clicks"]
    results = ads.get("value", counts)
    worth = results.groupby(ads["group"]).transform("sum") / counts.groupby(ads["group"]).transform(
        "sum"
    )
    errors = worth * np.sqrt(counts.clip(lower=1)) / ads["cost"]
    ties = account.random.random(len(ads)) * 1e-9
    return ads.assign(rate=results / ads["cost"] + ties, error=errors)


def without(account: Account, paused: pd.Index) -> np.ndarray:
    """Give the paused ads' budgets to the others of their groups, in proportion."""
    kept = account.budgets * ~np.isin(np.arange(len(account.group)), paused)
    before, after = (np.bincount(account.group, one) for one in (account.budgets, kept))
    return kept * (before / after)[account.group]


def pause_worst(account: Account) -> np.ndarray:
    by_group = raw_rates(account).groupby("group")["rate"]
    return without(account, by_group.idxmin()[by_group.size() > 1])


def significance_test(account: Account) -> np.ndarray:
    ads = raw_rates(account)
    best = ads.loc[ads.groupby("group")["rate"].transform("idxmax")].set_index(ads.index)
    margin = norm.ppf(0.975) * np.hypot(ads["error"], best["error"])
    return without(account, ads.index[best["rate"] - ads["rate"] > margin])


class Adviser:
    """Follows the advice, and notes how its promises and ranges do."""

    def __init__(self) -> None:
        self.ads: list[pd.DataFrame] = []
        self.gains: list[dict[str, float]] = []

    def __call__(self, account: Account) -> np.ndarray:
        ads, _, gains, _ = decide(account.evidence())
        ads = ads[(account.budgets[ads.index] > 0) & (ads["weekly_budget"] > 0)]
        today, advised = (
            ads[name].reindex(range(len(account.group)), fill_value=0).to_numpy()
            for name in ("weekly_budget", "advised_budget")
        )
        before, after = account.true_results(today), account.true_results(advised)
        rates = before[ads.index] / ads["weekly_budget"]
        is_first = len(account.report_ends) == 1
        figures = {
            "held": rates.between(ads["merit_low"], ads["merit_high"]),
            "is_young": account.is_young[ads.index] & is_first,
            "is_paused": ads["advice"] == PAUSE,
        }
        self.ads.append(pd.DataFrame(figures))
        self.gains += [dict(one, true=(after - before).sum()) for _, one in gains.iterrows()]
        # The advertiser scales each limit that they have set, and keeps the group's sum.
        budgets = account.budgets * np.divide(advised, today, np.ones(len(today)), where=today > 0)
        sums = (np.bincount(account.group, one) for one in (account.budgets, budgets))
        return budgets * np.divide(*sums)[account.group]

    def figures(self, seeds: int) -> list[float]:
        ads = pd.concat(self.ads)
        gains = pd.DataFrame(self.gains, columns=["gain", "low", "high", "true"], dtype=float)
        return [
            gains["gain"].sum() / gains["true"].sum() if len(gains) else np.nan,
            gains["true"].between(gains["low"], gains["high"]).mean(),
            ads["held"].mean(),
            ads.loc[ads["is_young"], "held"].mean(),
            ads["is_paused"].sum() / (seeds * len(self.ads[0])),
        ]


def played(account: Account, way: Way) -> float:
    results = 0.0
    for _ in range(WEEKS):
        budgets = way(account)
        results += account.true_results(budgets).sum()
        account.run_week(budgets)
    return results


def main() -> None:
    first, count = map(int, sys.argv[1:3])
    lines = []
    for name, size in product(sys.argv[3:] or KINDS, SIZES):
        adviser = Adviser()
        ways: list[Way] = [lambda account: account.budgets, pause_worst, significance_test, adviser]
        nothing, *others = (
            sum(
                played(Account(KINDS[name], SIZES[size], seed), way)
                for seed in range(first, first + count)
            )
            for way in ways
        )
        lines.append([name, size, *(one / nothing for one in others), *adviser.figures(count)])
    names = ["Pause the worst", "Significance", "gace"]
    honesty = ["Promised over true", "Gain's range holds", "Ranges hold", "Of young ads", "Paused"]
    show(["Account", "Budget", *names, *honesty], lines)


if __name__ == "__main__":
    main()
