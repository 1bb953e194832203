"""Finds the slices whose real results are off from the expected ones, and on which days.

The clearest change is taken first, and the expected results then allow for it. So one advertiser's
sale is not also laid to its category, or to the pages on which it runs.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, gammaln, kl_div, logit

from gace_core.model.live.cells import (
    ALL_REAL,
    ALL_SERVED,
    EXPECTED,
    RATE_MARGIN,
    REAL,
    SERVED,
    TRIALS,
    VARIANCE,
    Cells,
)
from gace_core.model.live.corrections import EPOCH, MOST_SHIFT, Change, Miss
from gace_core.model.live.slices import (
    AGE,
    BANDED,
    COLD_ON_PAGE,
    EDGES,
    OF_PAGES,
    SCORE,
)
from gace_core.model.live.statistics import AD, NO_KEY, PAGE
from gace_core.model.measures import MOST_MISCALIBRATION

# Before any evidence, a change is as uncertain as a rate is after so many results.
PRIOR_RESULTS = 3
# The level of all rows is as uncertain as a rate is after so many results.
LEVEL_RESULTS = 400
# A slice's rate on one day differs from its lasting one by about this share.
DAILY_NOISE = 0.05
# These are logarithms of odds against a hypothesis: that a column has a change,
CHANGE_COST = 3.0
# that a change has ended,
END_COST = 2.0
# and that an operator should hear of it.
ALERT_COST = 2.0
# Without the ad that is furthest off, a change must keep this share of the evidence that it needs.
OTHERS_SHARE = 0.5
RIVAL_SHARE = 0.8
# Young ads are often far from their scores. A band or a page must do without so many of them too.
MOST_YOUNG_CULPRITS = 4
MOST_CHANGES = 100
# When a change has ended, the model's statistics still hold it. What is left is as uncertain as a
# rate is after so many results, and is corrected for so many days.
AFTERMATH_RESULTS, AFTERMATH_DAYS = 25, 28
# The statistics go on catching up, so in a forecast each day counts as this share of the next.
RECENCY = 0.6
# Ads from this band of age on take up little of one day. So much of its miss is served at once.
SETTLED_AGE, FIRST_DAY_SHARE = 6, 0.6
# Results that have fallen to this share may have stopped in the course of a day. They are left to
# the search for outages, until so many were due.
STOPPING_SHARE, OUTAGE_RESULTS = 0.4, 30
# A part of a page's or of all rows raises an alert only if it is off by this factor.
FAR_OFF = 1.5
# An alert gives the newest day's counts, or those of the whole change if a day has fewer than this.
FEWEST_TOLD = 10


def recent_days(rows_by_day: np.ndarray) -> int:
    """Return 1 for the newest day alone, or 2 while that day has only begun."""
    return 2 if len(rows_by_day) > 1 and rows_by_day[-1] < rows_by_day[-2] / 2 else 1


class Findings(NamedTuple):
    changes: list[Change]
    remembered: list[Change]
    level: float
    """The shift for what all rows still miss, which is too little to be a change."""


def changes_in(
    cells: Cells,
    columns: list[str],
    shifts: np.ndarray,
    stale_days: Collection[int],
    remembered: Sequence[Change],
) -> Findings:
    """Return the changes that remain once the cells' logits have these shifts.

    `remembered` comes from the last search, which may be that of an earlier version.
    """
    search = _Search(cells, columns, shifts)
    changes: list[_Fitted] = []
    is_stale = np.isin(search.dates, list(stale_days))
    while len(changes) < MOST_CHANGES and (clearest := search.clearest()):
        for part in list(_parts_of(clearest, changes, is_stale)):
            search.fit(part)
            changes.append(part)
    level = _Fitted(ALL_ROWS, 0, search.newest, 0, True, 0, LEVEL_RESULTS)
    # Each is fitted again, now that the later ones explain their share.
    for change in [level, *changes]:
        search.fit(change)
    by_slice: dict[_Slice, list[_Fitted]] = {}
    for change in changes:
        by_slice.setdefault(change.slice, []).append(change)
    earlier = [change for change in remembered if change.column in columns]
    periods = _periods(search.dates, by_slice, earlier)
    for of, period in periods.items():
        goes_on = any(part.last == search.newest for part in by_slice.get(of, ()))
        if not goes_on and (aftermath := search.aftermath(of, period.last_day)):
            search.fit(aftermath)
            by_slice.setdefault(of, []).append(aftermath)
    past = [search.concluded(part) for parts in by_slice.values() for part in parts]
    forecasts = filter(None, map(search.forecast, by_slice.values()))
    return Findings([*past, *forecasts], list(periods.values()), level.shift)


class _Slice(NamedTuple):
    column: str
    low: int
    high: int


ALL_ROWS = _Slice(AGE, 0, len(EDGES[AGE]))


@dataclass
class _Fitted:
    slice: _Slice
    first: int
    """As `last`: a place among the compared days."""
    last: int
    cost: float
    goes_on: bool
    began: int
    """The first day of the change of which this is a part."""
    prior_results: float = PRIOR_RESULTS
    recency: float = RECENCY
    shift: float = 0


def _parts_of(
    change: _Fitted, earlier: Sequence[_Fitted], is_stale: np.ndarray
) -> Iterator[_Fitted]:
    """Split off the days of an ad's or an attribute's change that came before the next refresh.

    The ads' own statistics take up much of a miss, and all of it where the ads are new. Only the
    next days show how much is left to correct. That holds for a band of scores too, if those came
    from outdated statistics.
    """
    is_followed = any(other.slice == change.slice and other.goes_on for other in earlier)
    is_outdated = change.slice.column == SCORE and is_stale[change.last]
    if (change.slice.column in (*BANDED, *OF_PAGES) and not is_outdated) or is_followed:
        yield change
        return
    unseen_until = change.first
    while unseen_until < change.last and is_stale[unseen_until + 1]:
        unseen_until += 1
    yield replace(change, last=unseen_until, goes_on=False)
    if change.last > unseen_until:
        yield replace(change, first=unseen_until + 1)


def _periods(
    dates: np.ndarray, by_slice: Mapping[_Slice, list[_Fitted]], earlier: Sequence[Change]
) -> dict[_Slice, Change]:
    """Return the days of each slice's change so far, newest first.

    The statistics hold a change for longer than the search can see it, so one that began before
    the compared days is taken on trust. Any other must be found again.
    """
    periods = {
        _Slice(change.column, change.low, change.high): change
        for change in earlier
        if change.first_day < dates[0] and dates[-1] - change.last_day <= AFTERMATH_DAYS
    }
    for of, parts in by_slice.items():
        first, last = dates[[min(one.first for one in parts), max(one.last for one in parts)]]
        if of.column not in BANDED:
            first = min(first, periods[of].first_day) if of in periods else first
            periods[of] = Change(**of._asdict(), first_day=first, last_day=last, shift=0)
    return dict(sorted(periods.items(), key=lambda entry: -entry[1].last_day)[:MOST_CHANGES])


def _evidence(real: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the logarithm of how much better a changed rate explains these counts."""
    prior = PRIOR_RESULTS
    constant = prior * np.log(prior) - gammaln(prior)
    return gammaln(real + prior) - (real + prior) * np.log(expected + prior) + expected + constant


def _as_counts(real: np.ndarray, expected: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Scale each day's real and expected results to independent counts that would tell as much."""
    scale = expected / (variance + (DAILY_NOISE * expected) ** 2 + RATE_MARGIN)
    return np.stack([real * scale, expected * scale])


class _Search:
    """Holds the cells' expected results, as the changes so far have corrected them."""

    def __init__(self, cells: Cells, columns: list[str], shifts: np.ndarray) -> None:
        self.cells, self.columns = cells, columns
        self.dates, self.day = np.unique(cells.day, return_inverse=True)
        self.newest = len(self.dates) - 1
        self.trials = cells.sums[:, TRIALS].clip(min=RATE_MARGIN)
        self.logits = logit(cells.rates) + shifts
        self.dispersion = cells.dispersion
        self.firsts, self.lasts = np.triu_indices(len(self.dates))
        self._list_slices()
        self.totals = self._summed(np.arange(len(self.day)))

    def _list_slices(self) -> None:
        """Give each number of each column a line of sums. A slice adds up a run of those lines."""
        self.slices: list[_Slice] = []
        lines, runs = [], []
        costs = []
        count = 0
        for name, column in zip(self.columns, self.cells.places.T, strict=True):
            place, numbers = pd.factorize(column, sort=True)
            pairs = _runs_of(name, numbers)
            bounds = numbers.tolist()
            # The outermost bands also take in whatever lies beyond those that have had rows.
            lows = [0, *bounds[1:]] if name in BANDED else bounds
            highs = [*bounds[:-1], len(EDGES[name])] if name in BANDED else bounds
            self.slices += [_Slice(name, lows[first], highs[last]) for first, last in pairs]
            runs += [(count + first, count + last + 1) for first, last in pairs]
            costs += [CHANGE_COST + np.log(len(numbers) + 1)] * len(pairs)
            lines.append(count + place)
            count += len(numbers)
        self.entries = np.column_stack(lines) * len(self.dates) + self.day[:, None]
        self.line_count, self.runs = count, np.array(runs).T
        begins_later, has_ended = self.firsts > 0, self.lasts < self.newest
        of_days = np.log(len(self.dates)) * begins_later + END_COST * has_ended
        self.costs = np.array(costs)[:, None] + of_days

    def _terms(self, members: np.ndarray, logits: np.ndarray | None = None) -> list[np.ndarray]:
        """Return the real and the expected results of some cells, and their variance."""
        rates = expit(self.logits[members] if logits is None else logits)
        expected = self.trials[members] * rates
        variance = expected * (1 - rates) * self.dispersion[members]
        return [self.cells.sums[members, REAL], expected, variance]

    def _summed(self, members: np.ndarray) -> np.ndarray:
        """Return [3, lines, days]: those cells' `_terms`."""
        entries, size = self.entries[members].ravel(), self.line_count * len(self.dates)
        sums = [
            np.bincount(entries, term.repeat(len(self.columns)), size)
            for term in self._terms(members)
        ]
        return np.reshape(sums, (3, self.line_count, -1))

    def clearest(self) -> _Fitted | None:
        """Return the likeliest further change, if it is likelier than none."""
        below = np.pad(self.totals.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        by_day = _as_counts(*(below[:, self.runs[1]] - below[:, self.runs[0]]).clip(min=0))
        # No run of days has more evidence than all days have, each at its own best rate.
        (hopeful,) = (kl_div(*by_day).sum(axis=1) > self.costs.min(axis=1)).nonzero()
        before = np.pad(by_day[:, hopeful].cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
        real, expected = before[..., self.lasts + 1] - before[..., self.firsts]
        # Of slices with the same rows, rounding must not decide. The first one is taken.
        odds = (_evidence(real, expected) - self.costs[hopeful]).round(6)
        if odds.max(initial=0) <= 0:
            return None
        best, days = np.unravel_index(odds.argmax(), odds.shape)
        first, last = int(self.firsts[days]), int(self.lasts[days])
        change = _Fitted(
            slice=self.slices[hopeful[best]],
            first=first,
            last=last,
            cost=self.costs[hopeful[best], days],
            goes_on=last == self.newest,
            began=first,
        )
        change = self._narrowed(change)
        # A new ad's or advertiser's change begins with its first rows.
        first = int(self.day[self._members(change.slice, first, last)].min())
        return replace(change, first=first, began=first)

    def _narrowed(self, change: _Fitted) -> _Fitted:
        """Lay a change to one ad, or that of a band to one advertiser, if no other shows it.

        Where a few young ads make a change, the search finds them one after the other.
        """
        members = self._members(change.slice, change.first, change.last)
        terms, enough = self._terms(members), OTHERS_SHARE * change.cost
        needed = {AD: enough}
        if change.slice.column in (*BANDED, COLD_ON_PAGE):
            # An attribute's value takes the band's place only if it explains about as much.
            rivalling = RIVAL_SHARE * _evidence(*self._counts(members, terms))
            needed |= dict.fromkeys(self.columns[self.columns.index(AD) + 1 :], rivalling)
        for column, least in needed.items():
            value, hashes = pd.factorize(self.cells.places[members, self.columns.index(column)])
            misses = np.bincount(value, terms[0] - terms[1])
            worst = (misses * np.sign(misses.sum()) * (hashes != NO_KEY)).argmax()
            is_other, key = value != worst, int(hashes[worst])
            if column == AD and change.slice.column in (*BANDED, *OF_PAGES):
                is_other &= ~self._of_young_culprits(members, value, misses)
            others = self._counts(members[is_other], [term[is_other] for term in terms])
            if key == NO_KEY or _evidence(*others) > enough:
                continue
            # An ad that is off only within this slice would explain nothing.
            theirs = self._members(narrower := _Slice(column, key, key), change.first, change.last)
            if _evidence(*self._counts(theirs, self._terms(theirs))) > least:
                return replace(change, slice=narrower)
        return change

    def _of_young_culprits(
        self, members: np.ndarray, ad: np.ndarray, misses: np.ndarray
    ) -> np.ndarray:
        """Select the cells of the young ads that are furthest off. `misses` has one for each ad."""
        ages, hashes = (self.cells.places[members, self.columns.index(name)] for name in (AGE, AD))
        young = np.unique(ad[(ages < SETTLED_AGE) & (hashes != NO_KEY)])
        furthest = np.argsort(-misses[young] * np.sign(misses.sum()), kind="stable")
        return np.isin(ad, young[furthest[:MOST_YOUNG_CULPRITS]])

    def _members(self, of: _Slice, first: int, last: int) -> np.ndarray:
        numbers = self.cells.places[:, self.columns.index(of.column)]
        is_in = (np.uint64(of.low) <= numbers) & (numbers <= np.uint64(of.high))
        return np.flatnonzero(is_in & (first <= self.day) & (self.day <= last))

    def _counts(
        self, members: np.ndarray, terms: Sequence[np.ndarray], recency: float = 1
    ) -> np.ndarray:
        by_day = (np.bincount(self.day[members], term, len(self.dates)) for term in terms)
        counts, weights = _as_counts(*by_day), recency ** np.arange(self.newest, -1, -1.0)
        # The newer days count for more, and all of them together for as much as before.
        return counts @ weights * counts[1].sum() / max(counts[1] @ weights, RATE_MARGIN)

    def fit(self, change: _Fitted) -> None:
        """Set a change's shift, given all others."""
        if not len(members := self._members(change.slice, change.first, change.last)):
            return
        self.totals -= self._summed(members)
        self.logits[members] -= change.shift
        real, expected = self._counts(members, self._terms(members))
        factor = (real + change.prior_results) / (expected + change.prior_results)
        change.shift = _shift_for(factor, self.logits[members], self.trials[members])
        self.logits[members] += change.shift
        self.totals += self._summed(members)

    def aftermath(self, of: _Slice, last_day: int) -> _Fitted | None:
        """Return the days since a slice's change has ended, if it has rows on them."""
        since = int(self.dates.searchsorted(last_day, "right"))
        if not len(self._members(of, since, self.newest)):
            return None
        cost = self.costs[self.slices.index(of)].max()
        # What the statistics hold after more than a week fades so slowly that all days count alike.
        recency = RECENCY if since else 1
        return _Fitted(of, since, self.newest, cost, True, since, AFTERMATH_RESULTS, recency)

    def forecast(self, parts: Sequence[_Fitted]) -> Change | None:
        """Return what a slice is served with, from the days since its last change."""
        of, lasting = parts[0].slice, [part for part in parts if part.last == self.newest]
        since = max(part.first if part.last == self.newest else part.last + 1 for part in parts)
        if not (lasting and len(members := self._members(of, since, self.newest))):
            return None
        is_of_ads = of.column not in (*BANDED, *OF_PAGES)
        logits = self.logits[members] - sum(part.shift for part in lasting)
        terms = self._terms(members, logits)
        came, due = terms[0].sum(), terms[1].sum()
        if is_of_ads and came <= STOPPING_SHARE * due and due < OUTAGE_RESULTS:
            return None
        real, expected = self._counts(members, terms, lasting[-1].recency)
        prior = lasting[-1].prior_results
        shift = _shift_for((real + prior) / (expected + prior), logits, self.trials[members])
        if not any(part.goes_on for part in lasting):
            is_settled = self.cells.places[members, self.columns.index(AGE)] >= SETTLED_AGE
            if of.column in (AD, SCORE) or not is_settled.any():
                return None
            shift *= FIRST_DAY_SHARE * np.average(is_settled, weights=terms[1])
        day = self.dates[-1] + 1
        return Change(**of._asdict(), first_day=day, last_day=day, shift=round(shift, 4))

    def concluded(self, change: _Fitted) -> Change:
        return Change(
            **change.slice._asdict(),
            first_day=self.dates[change.first],
            last_day=self.dates[change.last],
            shift=round(change.shift, 4),
            is_served=False,
            miss=self._miss(change) if change.last >= self._first_recent_day else None,
        )

    @property
    def _first_recent_day(self) -> int:
        return len(self.dates) - recent_days(np.bincount(self.day, self.trials))

    def _miss(self, change: _Fitted) -> Miss | None:
        """Return the miss of the served scores, if it is beyond chance and has not passed."""
        sums, (column, low, high) = self.cells.sums, change.slice
        since = max(change.began, self._first_recent_day)
        whole, recent = (
            self._members(change.slice, day, self.newest) for day in (change.began, since)
        )
        variance = (
            sums[whole, VARIANCE] * sums[whole, SERVED] / sums[whole, EXPECTED].clip(RATE_MARGIN)
        )
        counts = self._counts(whole, [sums[whole, REAL], sums[whole, SERVED], variance])
        real, predicted = sums[recent][:, [ALL_REAL, ALL_SERVED]].sum(axis=0)
        is_whole = column == PAGE or (column in BANDED and (low, high) == (0, len(EDGES[column])))
        factor = 1 + MOST_MISCALIBRATION if is_whole else FAR_OFF
        is_far = real > factor * predicted if counts[0] > counts[1] else predicted > factor * real
        if not (is_far and _evidence(*counts) > change.cost + ALERT_COST):
            return None
        if max(real, predicted) < FEWEST_TOLD:
            since, (real, predicted) = change.began, sums[whole][:, [ALL_REAL, ALL_SERVED]].sum(0)
        return Miss(
            since=date.fromordinal(EPOCH + self.dates[since]), real=real, predicted=predicted
        )


def _runs_of(column: str, numbers: np.ndarray) -> list[tuple[int, int]]:
    """Return the first and the last place, among a column's numbers, of each of its slices."""
    last = len(numbers) - 1
    if column not in BANDED:
        return [(at, at) for at in np.flatnonzero(numbers != NO_KEY).tolist()]
    pairs = [
        pair for pair in combinations_with_replacement(range(last + 1), 2) if pair != (0, last)
    ]
    if column == SCORE:  # A step in the middle of the scores would change their order twice.
        return [(first, end) for first, end in pairs if first == 0 or end == last]
    return [(0, last), *pairs] if column == AGE else pairs


def _shift_for(factor: float, logits: np.ndarray, trials: np.ndarray) -> float:
    """Return the shift of the logits that multiplies the expected results by a factor."""
    wanted = min(factor * (trials @ expit(logits)) / trials.sum(), 1 - RATE_MARGIN)
    shift = 0.0
    for _ in range(4):  # Newton's method is exact on this scale where all logits are equal.
        rates = expit(logits + shift)
        mean, spread = (trials @ terms / trials.sum() for terms in (rates, rates * (1 - rates)))
        step = (logit(wanted) - logit(mean)) * mean * (1 - mean) / spread
        shift = float(np.clip(shift + step, -MOST_SHIFT, MOST_SHIFT))
    return shift
