"""Finds the periods in which a page's click rate was too far from its usual one to be real.

The evidence is that of a run of time slots, however their rows were cut into files.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import xlogy

from gace_core.model.labels import CLICK, Label
from gace_core.model.live.clock import DAY, HOUR, SECOND

SLOT = 300 * SECOND
# A run is compared with the week before it, and reaches back at most so far.
WEEK, LONGEST_RUN = 7 * DAY, 4 * DAY
# Chance passes the threshold on about one of e to this power of a page's weeks.
RARITY = 5.0
# A reference with fewer clicks is too rough to judge by.
FEWEST_CLICKS = 10
# A run that lacks or adds fewer clicks does no harm.
FEWEST_MISSED = 8
# Standard errors, by which a whole day must differ. Chance goes so far once in 15,000 times.
BEYOND_CHANCE = 4
WHOLE_DAY = 20 * HOUR
# A smaller page's whole days vary too much to be judged by the factor itself.
SMALLEST_PAGE = 0.05
# One expected conversion stands for so many impressions, which makes conversions as rare as clicks.
SHOWN_PER_EXPECTED = 100
# The causes of an outage. All but the first are those of some ads.
RATE = "rate"
NO_VIEWS = "no_views"
STRANGERS = "strangers"
JUMP = "jump"
SILENCE = "silence"


@dataclass(frozen=True)
class Outage:
    page_id: str | None
    """None stands for all pages."""
    start: int
    end: int
    click_rate: float
    usual_rate: float
    is_accepted: bool = False
    label: Label = CLICK
    cause: str = RATE
    subject: str = ""
    """The ads in words, if it covers only some."""
    ad_ids: tuple[str, ...] = ()
    is_ongoing: bool = False
    """A silence or a jump may go on after its `end`, from which its rows count again."""


@dataclass(frozen=True)
class Traffic:
    """Impressions and clicks by page and slot, in the order of time."""

    page: np.ndarray
    """None stands for all the pages that are too small to be judged alone."""
    time: np.ndarray
    day: np.ndarray
    shown: np.ndarray
    clicks: np.ndarray

    def take(self, cells: np.ndarray) -> Self:
        return type(self)(*(column[cells] for column in vars(self).values()))

    def within(self, outage: Outage) -> np.ndarray:
        in_period = (outage.start <= self.time) & (self.time < outage.end)
        return in_period if outage.page_id is None else in_period & (self.page == outage.page_id)

    def without(self, outages: Sequence[Outage]) -> Self:
        marked = [self.within(outage) for outage in outages if not outage.is_accepted]
        return self.take(~np.any(marked, axis=0)) if marked else self

    def of_page(self, page: str | None) -> Self:
        """Return one page's cells, or with None one cell a slot for all pages together."""
        if page is not None:
            return self.take(self.page == page)
        times, first, slot = np.unique(self.time, return_index=True, return_inverse=True)
        sums = (np.bincount(slot, column, len(times)) for column in (self.shown, self.clicks))
        return type(self)(np.full(len(times), None), times, self.day[first], *sums)

    def sums(self, starts: np.ndarray | int, ends: np.ndarray | int) -> np.ndarray:
        """Return [2, …]: the impressions and the clicks of each period."""
        totals = np.pad(np.cumsum([self.shown, self.clicks], axis=1), ((0, 0), (1, 0)))
        first, last = np.broadcast_arrays(
            self.time.searchsorted(starts), self.time.searchsorted(ends)
        )
        return totals[:, last] - totals[:, first]


def judged(
    traffic: Traffic, known: Sequence[Outage], since: int, earliest: int, factor: float
) -> list[Outage]:
    """Return the `known` outages that are not mended, and those that show from `since` on.

    A run of any length must be off by the square of `factor`, and a whole day by `factor`. No run
    begins before `earliest`.
    """
    outages = []
    for outage in known:
        is_changed = outage.end > since and not outage.is_accepted
        if is_changed and not missed_clicks(traffic, outage, factor):
            since = min(since, outage.start)
        else:
            outages.append(outage)
    pages = sorted(set(traffic.page) - {None})
    large = [
        page
        for page in pages
        if traffic.of_page(page).shown.sum() >= SMALLEST_PAGE * traffic.shown.sum()
    ]
    for find, of_pages in ((_runs, pages), (_whole_days, large)):
        for page in [None, *of_pages]:
            of_page = [outage for outage in outages if outage.page_id in (None, page)]
            # What is marked for all pages is no evidence against one, nor the other way round.
            others = [outage for outage in outages if outage.page_id != page]
            cells = traffic.without(others).of_page(page)
            for outage in find(cells, of_page, since, earliest, factor):
                if page is not None or not _spares_a_page(traffic.without(outages), outage, factor):
                    outages = joined(outages, replace(outage, page_id=page))
    return outages


def missed_clicks(traffic: Traffic, outage: Outage, factor: float) -> float:
    """Return how many clicks the outage's rows lack or add, if they are off by `factor`."""
    cells = traffic.take(traffic.within(outage))
    shown, clicks = cells.shown.sum(), cells.clicks.sum()
    is_far = shown and is_off(clicks / shown, outage.usual_rate, factor)
    return abs(clicks - shown * outage.usual_rate) if is_far else 0


def is_off(rate: np.ndarray | float, usual: np.ndarray | float, factor: float) -> np.ndarray:
    """Where most rows are clicked, too many clicks show only in too few unclicked rows."""
    return np.asarray(
        (rate * factor <= usual) | (rate >= usual * factor) | ((1 - rate) * factor**2 <= 1 - usual)
    )


def _runs(
    traffic: Traffic, known: list[Outage], since: int, earliest: int, factor: float
) -> Iterator[Outage]:
    """Yield the runs that end after `since`, day by day and the clearest first."""
    known = list(known)
    for day in np.unique(traffic.day[traffic.time >= since]):
        ends = traffic.time[(traffic.day == day) & (traffic.time >= since)] + SLOT
        while outage := _next_run(traffic, known, ends, earliest, factor):
            known.append(outage)
            yield outage


def _next_run(
    traffic: Traffic, known: list[Outage], ends: np.ndarray, earliest: int, factor: float
) -> Outage | None:
    """A run that takes in a standing outage and the sound hours after it may hide a second one."""
    outage = _clearest_run(traffic, known, ends, earliest, factor)
    since = max((one.end for one in known if one.end < ends[-1]), default=earliest)
    is_recent = since > max(earliest, ends[0] - LONGEST_RUN)
    return outage or (_clearest_run(traffic, known, ends, since, factor) if is_recent else None)


def _clearest_run(
    traffic: Traffic, known: list[Outage], ends: np.ndarray, earliest: int, factor: float
) -> Outage | None:
    """Return the run that differs most clearly from the week before it, if beyond chance."""
    counted = traffic.without(known)
    accepted = [outage for outage in known if outage.is_accepted]
    # A run may take in a standing outage as evidence, but none that was accepted.
    earliest = max(
        [earliest, ends[0] - LONGEST_RUN, *(one.end for one in accepted if one.start < ends[-1])]
    )
    starts = traffic.time[(earliest <= traffic.time) & (traffic.time < ends[-1])]
    if not len(starts):
        return None
    week = counted.sums(starts - WEEK, starts)
    if marked := [outage for outage in known if outage.usual_rate and not outage.is_accepted]:
        # After a week of outage, the rate from before it is all that is left to compare with.
        rate = max(marked, key=lambda outage: outage.end).usual_rate
        week[:, week[0] == 0] = np.array([[FEWEST_CLICKS**2 / rate], [FEWEST_CLICKS**2]])
    # After an accepted change, the time since then tells the usual rate better than the week does.
    since_change = counted.sums(max((one.start for one in accepted), default=ends[-1]), starts)
    is_recent = (since_change[1] >= FEWEST_CLICKS) & (since_change[0] < week[0])
    usual = np.where(is_recent, since_change, week)
    runs, added = traffic.sums(starts[:, None], ends), counted.sums(starts[:, None], ends)
    with np.errstate(divide="ignore", invalid="ignore"):
        usual_rate = (usual[1] / usual[0])[:, None]
        is_far = is_off(runs[1] / runs[0], usual_rate, factor) & is_off(
            added[1] / added[0], usual_rate, factor
        )
    is_harmful = abs(runs[1] - runs[0] * usual_rate) >= FEWEST_MISSED
    # A time without any click gives no rate to compare with, and nor do a new page's first clicks.
    is_known = usual[1] >= FEWEST_CLICKS
    is_known |= (usual[1] > 0) & (starts - traffic.time[0] >= DAY)
    first, last = np.nonzero((starts[:, None] < ends) & is_far & is_harmful & is_known[:, None])
    if not len(first):
        return None
    runs = runs[:, first, last]
    added = added[:, first, last]
    before = usual[:, first]
    ratios = likelihood_ratio(runs, before)
    # Slots may join a standing outage only if they make it clearer.
    ratios[ratios <= likelihood_ratio(runs - added, before)] = 0
    best = ratios.argmax()
    start = int(starts[first[best]])
    end = int(ends[last[best]])
    rate = runs[1, best] / runs[0, best]
    least = (RARITY + math.log(min(before[1, best], WEEK / SLOT) + 1)) * dispersion(counted, start)
    if ratios[best] < least:
        return None
    # Chance takes parts of a mild run past any limit, so only the clearest is held against it.
    references, last_day = [before[:, best], week[:, first[best]]], counted.sums(start - DAY, start)
    references += [last_day] if last_day[1] >= FEWEST_CLICKS else []
    if not all(is_off(rate, clicks / shown, factor**2) for shown, clicks in references):
        return None
    return Outage(None, start, end, float(rate), float(usual_rate[first[best], 0]))


def likelihood_ratio(run: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Return the logarithm of how much better two click rates explain these counts than one."""

    def log_likelihood(counts: np.ndarray) -> np.ndarray:
        shown, clicks = counts
        rate = clicks / shown.clip(min=1)
        return xlogy(clicks, rate) + xlogy(shown - clicks, 1 - rate)

    return log_likelihood(run) + log_likelihood(before) - log_likelihood(run + before)


def dispersion(traffic: Traffic, end: int) -> float:
    """Return how much more than coin tosses the clicks of the week before vary from hour to hour.

    On a small page, one user who clicks nothing can fill an hour.
    """
    hours = np.arange(end - WEEK, end, HOUR)
    shown, clicks = traffic.sums(hours, hours + HOUR)
    shown, clicks = shown[shown > 0], clicks[shown > 0]
    pooled = (clicks[1:] + clicks[:-1]) / (shown[1:] + shown[:-1])
    variance = pooled * (1 - pooled) * (1 / shown[1:] + 1 / shown[:-1])
    misses = np.diff(clicks / shown)[variance > 0] ** 2 / variance[variance > 0]
    if not len(misses):
        return 1
    # The mean of so many squares varies by chance too. A large page's hours differ for real.
    return float(np.clip(misses.mean() - 4 / math.sqrt(len(misses)), 1, 10))


def _whole_days(
    traffic: Traffic, known: list[Outage], since: int, _: int, factor: float
) -> Iterator[Outage]:
    """Yield the days that are unlike the day before, that weekday a week ago and the week's median.

    So neither a weekend nor the day after an accepted change is one.
    """
    known = list(known)
    for day in np.unique(traffic.day[traffic.time >= since]):
        counted, times = traffic.without(known), traffic.time[traffic.day == day]
        days = [counted.take(counted.day == day - back) for back in range(7, 0, -1)]
        week = [(cells.shown.sum(), cells.clicks.sum()) for cells in days if len(cells.time)]
        outage = Outage(None, int(times[0]), int(times[-1]) + SLOT, 0, 0)
        shown, clicks = counted.sums(outage.start, outage.end)
        is_accepted = any(
            other.is_accepted and traffic.take(traffic.day == day).within(other).any()
            for other in known
        )
        if not (week and shown and is_whole_day(traffic, day)) or is_accepted:
            continue
        median = sorted(week, key=lambda counts: counts[1] / counts[0])[len(week) // 2]
        if median[1] and all(
            day_is_off(shown, clicks, *past, factor) for past in [median, week[-1], *week[-7:-6]]
        ):
            known.append(
                replace(
                    outage,
                    click_rate=float(clicks / shown),
                    usual_rate=float(median[1] / median[0]),
                )
            )
            yield known[-1]


def is_whole_day(traffic: Traffic, day: int) -> bool:
    # A day's totals all have its first moment as their time.
    is_daily = len(traffic.time) == len(set(traffic.day))
    return is_daily or np.ptp(traffic.time[traffic.day == day]) >= WHOLE_DAY


def day_is_off(
    shown: float, clicks: float, past_shown: float, past_clicks: float, factor: float
) -> bool:
    pooled = (clicks + past_clicks) / (shown + past_shown)
    rate = clicks / shown
    usual = past_clicks / past_shown
    error = math.sqrt(pooled * (1 - pooled) * (1 / shown + 1 / past_shown))
    return bool(is_off(rate, usual, factor)) and abs(rate - usual) > BEYOND_CHANCE * error


def _spares_a_page(traffic: Traffic, outage: Outage, factor: float) -> bool:
    """Tell whether some page clearly had its usual clicks, so that each must be judged alone."""
    for page in set(traffic.page[traffic.within(outage)]) - {None}:
        of_page = traffic.of_page(page)
        shown, clicks = of_page.sums(outage.start, outage.end)
        usual_shown, usual_clicks = of_page.sums(outage.start - WEEK, outage.start)
        if (
            usual_clicks
            and clicks >= 3
            and not is_off(clicks / shown, usual_clicks / usual_shown, factor)
        ):
            return True
    return False


def joined(outages: list[Outage], new: Outage) -> list[Outage]:
    """Add an outage, as one with those of its page that it overlaps."""
    met = [
        old
        for old in outages
        if old.page_id == new.page_id
        and not old.is_accepted
        and old.start <= new.end
        and new.start <= old.end
    ]
    start, end = min(one.start for one in [new, *met]), max(one.end for one in [new, *met])
    return [*(old for old in outages if old not in met), replace(new, start=start, end=end)]
