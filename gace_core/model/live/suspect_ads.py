"""Finds the days on which one ad's rows cannot be real.

A *stranger* is a visitor without an id, or one whose id the log has with no other ad. A farm that
loads real pages sees other ads too, so each ad is judged once more with strangers in a *wide*
sense: the visitors who come on no day without seeing it. Those of a single day are among them.
"""

import math

import numpy as np
import pandas as pd
from scipy.special import xlogy

from gace_core.model.features.interaction import PRIOR_CLICKS
from gace_core.model.live.outages import JUMP, NO_VIEWS, STRANGERS, Outage

# A day is held against so many before it.
EARLIER_DAYS = 7
# Chance goes so far on about one of e to this power of an ad's days.
RARITY = 14.0
# Once a farm has been found, a day needs to be only so rare to count as a part of it.
DAILY_RARITY = 4.0
# An ad has no views if at most this share of its rows is unclicked. Even the best ad's odds of a
# click are taken to be at most so many times those of its page.
MOST_UNCLICKED, BEST_ODDS = 0.05, 10
# The odds that a click, or an unclicked view, is a stranger's must be so many times the page's.
STRANGERS_ODDS = 3
# Without user ids, an ad's own past tells what is possible once it has had so many clicks.
FEWEST_EARLIER_CLICKS = 20

# For an ad's day, these count the rows of strangers and of the others. `due` are the clicks that
# its pages let expect, and `usual` the strangers that they let expect among clicks and views.
SUMS = (
    "strange_clicks",
    "strange_views",
    "strange_due",
    "known_clicks",
    "known_views",
    "known_due",
    "usual_clicks",
    "usual_views",
)


def suspect_days(days: pd.DataFrame, factor: float, judges_jumps: bool, since: int) -> pd.DataFrame:
    """Return ad_id, day, cause, rows, clicks and due of the suspect ones among some ads' days.

    `days` has ad_id, a numbered `day`, `is_marked` and the SUMS. In a log with users it has each
    day once more, with `is_wide`. A rate is off by `factor`. Only the days from `since` on are
    judged, but they may give away the first days of a small farm.
    """
    wide, days = (
        days[days["is_wide"] == is_wide].sort_values(["ad_id", "day"], ignore_index=True)
        for is_wide in (True, False)
    )
    clicks = days["strange_clicks"] + days["known_clicks"]
    days = days.assign(
        clicks=clicks,
        rows=clicks + days["strange_views"] + days["known_views"],
        due=days["strange_due"] + days["known_due"],
    )
    # A farm that has been found is followed as long as any sound day is left to hold it against,
    # and even if its page's rate rises, as when poor ads end.
    was_marked = days.groupby("ad_id")["is_marked"].shift(fill_value=False)
    goes_on = was_marked & _has_jumped(days, "rows", factor, 1, DAILY_RARITY)
    begins = _has_jumped(days, "due", factor**2, FEWEST_EARLIER_CLICKS, RARITY)
    # The launch of huge, poor ads lowers what a page lets expect, while its other ads do as before.
    begins &= _has_jumped(days, "rows", factor, FEWEST_EARLIER_CLICKS, RARITY)
    is_judged = days["day"] >= since
    has_farm = _has_farm(days, factor, is_judged)
    if len(wide):
        has_farm |= _has_farm(wide, factor, is_judged) & _strangers_click_more(wide, factor)
    causes = {
        NO_VIEWS: _lacks_views(days, is_judged),
        STRANGERS: has_farm,
        JUMP: (begins | goes_on) & is_judged & judges_jumps,
    }
    days["cause"] = np.select(list(causes.values()), list(causes), "")
    # A jump's due clicks are those of the ad's own past, by which its end will be told.
    sound_clicks, sound_rows = (_sound_earlier(days, name) for name in ("clicks", "rows"))
    days["due"] = days["due"].mask(days["cause"] == JUMP, days["rows"] * sound_clicks / sound_rows)
    return days.loc[days["cause"] != "", ["ad_id", "day", "cause", "rows", "clicks", "due"]]


def is_still_high(jump: Outage, clicks: float, rows: float, factor: float) -> bool:
    """Tell whether an ad's latest rows, which count again, have kept the rate of its jump."""
    if not clicks or clicks < factor * jump.usual_rate * rows:
        return False
    surprise = _surprise(*(pd.Series([value]) for value in (clicks, rows, jump.usual_rate)))
    return jump.is_ongoing or bool(surprise.item() >= DAILY_RARITY)


def _lacks_views(days: pd.DataFrame, is_judged: pd.Series) -> pd.Series:
    """An ad may have few rows a day, so it is judged by all, and by each run of days without views.

    Such a run is marked from its beginning.
    """

    def is_impossible(groups: list[pd.Series]) -> pd.Series:
        counts = days.groupby(groups)[["rows", "clicks", "due"]].transform("sum")
        rate = counts["due"] / counts["rows"]
        best = BEST_ODDS * rate / (1 + (BEST_ODDS - 1) * rate)
        share = counts["clicks"] / counts["rows"]
        is_clear = _surprise(counts["clicks"], counts["rows"], best) >= RARITY
        return (share >= 1 - MOST_UNCLICKED) & (share > best) & is_clear

    has_views = days["clicks"] < (1 - MOST_UNCLICKED) * days["rows"]
    runs = [days["ad_id"], has_views, has_views.cumsum()]
    is_in_judged_run = is_judged.groupby(runs).transform("any")
    return (is_impossible(runs) & is_in_judged_run) | (is_impossible([days["ad_id"]]) & is_judged)


def _has_farm(days: pd.DataFrame, factor: float, is_judged: pd.Series) -> pd.Series:
    """A small farm that comes every day shows in its week, and is then marked for all of it."""
    weeks = days.assign(**{name: days[name] + _earlier(days, days[name]) for name in SUMS})
    of_day = _has_many_strangers(days, RARITY) & _strangers_differ(days, weeks, factor)
    of_week = _has_many_strangers(weeks, RARITY) & _strangers_differ(weeks, weeks, factor)
    next_found = days["day"].where(of_week & is_judged).groupby(days["ad_id"]).bfill()
    is_in_such_week = next_found - days["day"] <= EARLIER_DAYS
    return (of_day & is_judged) | (is_in_such_week & _has_many_strangers(days, DAILY_RARITY))


def _has_many_strangers(days: pd.DataFrame, rarity: float) -> pd.Series:
    is_many = pd.Series(False, days.index)
    for kind in ("clicks", "views"):
        strange, known, usual = (days[f"{who}_{kind}"] for who in ("strange", "known", "usual"))
        total = strange + known
        is_far = strange * (total - usual) >= STRANGERS_ODDS * usual * known
        is_many |= is_far & (_surprise(strange, total, usual / total) >= rarity)
    return is_many


def _strangers_differ(days: pd.DataFrame, weeks: pd.DataFrame, factor: float) -> pd.Series:
    """An ad that is aimed at new visitors has many strangers, but they click as its others do."""
    clicks, due = (weeks[name] + PRIOR_CLICKS for name in ("known_clicks", "known_due"))
    ratio = days["strange_clicks"] / days["strange_due"] / (clicks / due)
    is_clear = _difference(days["strange_clicks"], days["strange_due"], clicks, due) >= RARITY
    return ((ratio >= factor) | (ratio <= 1 / factor)) & is_clear


def _strangers_click_more(days: pd.DataFrame, factor: float) -> pd.Series:
    """Compare them with the same day's other visitors, who click more in a sale too.

    Strangers who click less do not count here, or a farm would mark each ad that it passes by.
    """
    clicks, due = (days[name] + PRIOR_CLICKS for name in ("known_clicks", "known_due"))
    return days["strange_clicks"] * due > factor * days["strange_due"] * clicks


def _has_jumped(
    days: pd.DataFrame, size: str, factor: float, fewest: int, rarity: float
) -> pd.Series:
    """Compare the clicks for each unit of the column `size`."""
    clicks, sizes = (_sound_earlier(days, name) for name in ("clicks", size))
    is_far = days["clicks"] * sizes >= factor * clicks * days[size]
    is_clear = _difference(days["clicks"], days[size], clicks, sizes) >= rarity
    return (clicks >= fewest) & is_far & is_clear


def _sound_earlier(days: pd.DataFrame, column: str) -> np.ndarray:
    return _earlier(days, days[column] * ~days["is_marked"])


def _earlier(days: pd.DataFrame, amounts: pd.Series) -> np.ndarray:
    """Return each ad's sum over the EARLIER_DAYS. The days are in order."""
    ad = pd.factorize(days["ad_id"])[0]
    moment = ad * (np.ptp(days["day"]) + EARLIER_DAYS + 1) + days["day"].to_numpy(int)
    before = np.r_[0, amounts.cumsum()]
    return before[:-1] - before[moment.searchsorted(moment - EARLIER_DAYS)]


def _surprise(hits: pd.Series, tries: pd.Series, chance: pd.Series) -> pd.Series:
    """Return the logarithm of how much better their own share explains the hits than `chance`."""
    share, chance = hits / tries, chance.clip(math.ulp(1), 1 - math.ulp(1))
    return xlogy(hits, share / chance) + xlogy(tries - hits, (1 - share) / (1 - chance))


def _difference(
    clicks: pd.Series, due: pd.Series, other_clicks: np.ndarray, other_due: np.ndarray
) -> pd.Series:
    """Return the `_surprise` of two counts of clicks, if both had one ratio to what was due."""
    return _surprise(clicks, clicks + other_clicks, due / (due + other_due))
