"""Finds the outages of a whole log at once, so also one at its very start.

`judged` holds a period against the week before it. Here it is held against the days around it, and
against what its own mix of ads lets expect.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from gace_core.model.live.clock import DAY, HOUR
from gace_core.model.live.outages import (
    FEWEST_CLICKS,
    FEWEST_MISSED,
    RARITY,
    SLOT,
    WEEK,
    Outage,
    Traffic,
    day_is_off,
    dispersion,
    is_off,
    is_whole_day,
    joined,
    likelihood_ratio,
)

# The usual rate is that of so many of the nearest days with clicks. Half of them may be broken.
USUAL_DAYS = 29
# A short log is cut into so many stretches instead, and one with few clicks into longer ones.
FEWEST_STRETCHES, CLICKS_PER_STRETCH = 8, 20
# Where most days have lost most clicks, the sound ones must not be taken for a flood.
DROP_QUANTILE, FLOOD_QUANTILE = 1 / 2, 2 / 3
# Runs are sought whose odds of a click are off by the square of the factor times these.
STRENGTHS = (25, 2)
# A page with so many clicks at its usual rate has been spared by an outage of the others.
FEWEST_SPARED = 5
# A log's first hours have few conversions in any case, since those come late.
SHORTEST_LATE_START = 6 * HOUR
# A rise must last so long to show that tracking has begun. One of clicks must be so many times.
LASTING_RISE, LATE_CLICKS_RISE = 2 * DAY, 25


def past_outages(
    traffic: Traffic, worth: np.ndarray, known: Sequence[Outage], slot: int, factor: float
) -> list[Outage]:
    """Return the further periods that are off both as they are and for their mix of ads.

    `worth` is how many impressions of an average ad on its page each cell amounts to, and `slot`
    the length of a cell. A run must be off by the square of `factor`, and a whole day by `factor`.
    """
    settled = [replace(outage, is_accepted=False) for outage in known]
    raw = traffic.without(settled)
    adjusted = replace(traffic, shown=np.maximum(worth, traffic.clicks)).without(settled)
    if late := _late_clicks(raw, adjusted, factor):
        return [late, *past_outages(traffic, worth, [*known, late], slot, factor)]
    # One large page's outage would also pull the rate of all pages down.
    of_pages = _runs_of_pages(raw, adjusted, slot, factor)
    alone = [outage for outage in of_pages if _spares_a_page(adjusted, outage, factor)]
    others = adjusted.without(alone)
    cells = [raw.without(alone).of_page(None), _on_one_page(others).of_page(None)]
    runs = list(_runs(cells[0], cells[1], slot, factor))
    days = _whole_days(cells[0].without(runs), cells[1].without(runs), slot, factor)
    of_all = [one for one in [*runs, *days] if not _spares_a_page(others, one, factor)]
    if of_all:  # Their rows have distorted each page's usual rate.
        of_pages = _runs_of_pages(raw.without(of_all), adjusted.without(of_all), slot, factor)
    return reduce(joined, [*of_all, *of_pages], [])


def late_start(traffic: Traffic, rise: float, doubtful_until: float = math.inf) -> Outage | None:
    """Return the time before tracking began, as when the orders' file is shorter than the log.

    Strays may have come in it, but only a few if it reaches past `doubtful_until`. Then the rate
    must have stayed `rise` times theirs to the log's end, which tells it from a flood.
    """
    first, end = traffic.time[0], traffic.time[-1] + SLOT
    ends = traffic.time[(traffic.clicks > 0) & (traffic.time - first >= SHORTEST_LATE_START)]
    before, after = traffic.sums(first, ends), traffic.sums(ends, end)
    rate, usual = before[1] / before[0], after[1] / after[0]
    last_shown, last_clicks = traffic.sums(end - LASTING_RISE, end)
    lasting_rate = usual.clip(max=last_clicks / last_shown)
    has_risen = (rise * rate <= lasting_rate) & (after[1] >= FEWEST_CLICKS)
    has_lasted = (rate == 0) | (end - ends >= LASTING_RISE)
    is_doubtful = (before[1] < FEWEST_CLICKS) | (ends <= doubtful_until)
    evidence = likelihood_ratio(before, after) * (has_risen & has_lasted & is_doubtful)
    if evidence.max(initial=0) < RARITY + math.log(traffic.clicks.sum() + 1):
        return None
    best = evidence.argmax()
    return Outage(None, int(first), int(ends[best]), float(rate[best]), float(usual[best]))


def _late_clicks(raw: Traffic, adjusted: Traffic, factor: float) -> Outage | None:
    """Find a late start with stray clicks, whose days would otherwise pass for the usual ones."""
    late = late_start(raw.of_page(None), LATE_CLICKS_RISE) if len(raw.time) else None
    if not (late and late.click_rate):
        return None
    # The end of huge, poor ads raises the rate too, but not beyond what the mix lets expect.
    return late if late_start(_on_one_page(adjusted).of_page(None), factor**2) else None


def _runs_of_pages(raw: Traffic, adjusted: Traffic, slot: int, factor: float) -> list[Outage]:
    return [
        replace(outage, page_id=page)
        for page in sorted(set(raw.page) - {None})
        for outage in _runs(raw.of_page(page), adjusted.of_page(page), slot, factor)
    ]


def _on_one_page(traffic: Traffic) -> Traffic:
    """Weigh each page's impressions by its click rate, so that the mix of pages cancels too."""
    page = np.unique(traffic.page.astype(str), return_inverse=True)[1]
    clicks, shown = (np.bincount(page, counts) for counts in (traffic.clicks, traffic.shown))
    rate = (clicks.sum() + 1) / (shown.sum() + 1)
    appeal = (clicks + 1) / (shown * rate + 1)
    return replace(traffic, shown=np.maximum(traffic.shown * appeal[page], traffic.clicks))


def _runs(raw: Traffic, adjusted: Traffic, slot: int, factor: float) -> Iterator[Outage]:
    """Both have the same cells, one for each slot."""
    if raw.clicks.sum() < FEWEST_CLICKS:
        return
    least = RARITY + math.log(min(raw.clicks.sum(), len(raw.time)) + 1)
    for sign, quantile in ((-1, DROP_QUANTILE), (1, FLOOD_QUANTILE)):
        usual, raw_usual = _usual_rates(adjusted, quantile), _usual_rates(raw, quantile)
        mild = list(clearest_stretches(_evidence(adjusted, usual, factor**sign), least))
        for strength in STRENGTHS:
            evidence = _evidence(adjusted, usual, (strength * factor**2) ** sign)
            for stretch in clearest_stretches(evidence, least):
                run = _widened(adjusted, usual, stretch, mild, least)
                outage = _as_outage(raw, raw_usual, run, slot)
                for_its_mix = _as_outage(adjusted, usual, run, slot)
                if all(
                    is_off(one.click_rate, one.usual_rate, factor**2)
                    and _is_beyond_chance(cells, one, least)
                    for cells, one in ((raw, outage), (adjusted, for_its_mix))
                ):
                    yield outage


def _evidence(cells: Traffic, usual: np.ndarray, odds: float) -> np.ndarray:
    """Return the logarithm of how much better so many times the usual odds explain each cell."""
    return cells.clicks * math.log(odds) - cells.shown * np.log1p(usual * (odds - 1))


def _widened(
    cells: Traffic, usual: np.ndarray, run: slice, mild: Sequence[slice], least: float
) -> slice:
    """Return the milder stretch around a run, if that is clearer and the run does not stand out.

    Chance takes parts of a mild change past any limit.
    """
    around = [run, *(one for one in mild if one.start < run.stop and run.start < one.stop)]
    wide = slice(min(one.start for one in around), max(one.stop for one in around))
    part, whole = (np.array([cells.shown[at].sum(), cells.clicks[at].sum()]) for at in (run, wide))
    others = cells.shown.sum() * np.array([1, usual[run].mean()])
    is_clearer = likelihood_ratio(whole, others) > likelihood_ratio(part, others)
    return wide if is_clearer and likelihood_ratio(part, whole - part) < least else run


def _as_outage(cells: Traffic, usual: np.ndarray, run: slice, slot: int) -> Outage:
    return Outage(
        page_id=None,
        start=int(cells.time[run][0]),
        end=int(cells.time[run][-1]) + slot,
        click_rate=float(cells.clicks[run].sum() / cells.shown[run].sum()),
        usual_rate=float(np.average(usual[run], weights=cells.shown[run])),
    )


def _is_beyond_chance(cells: Traffic, outage: Outage, least: float) -> bool:
    counts, others = cells.sums(outage.start, outage.end), cells.without([outage])
    usual = others.shown.sum() * np.array([1, outage.usual_rate])
    noise = max(dispersion(others, outage.start), dispersion(others, outage.end + WEEK))
    is_harmful = abs(counts[1] - counts[0] * outage.usual_rate) >= FEWEST_MISSED
    return bool(is_harmful and likelihood_ratio(counts, usual) >= least * noise)


def _usual_rates(cells: Traffic, quantile: float) -> np.ndarray:
    """Return for each cell that quantile of the click rates of the nearest days with clicks."""
    count = max(FEWEST_STRETCHES, len(set(cells.day)))
    count = max(1, min(count, int(cells.clicks.sum() / CLICKS_PER_STRETCH)))
    size = len(cells.time)
    stretch = np.arange(size) * min(count, size) // size
    rates = np.bincount(stretch, cells.clicks) / np.bincount(stretch, cells.shown)
    clicked, usual = np.flatnonzero(rates), np.empty(len(rates))
    for at in range(len(rates)):
        nearest = clicked[np.argsort(abs(clicked - at), kind="stable")[:USUAL_DAYS]]
        usual[at] = np.quantile(rates[nearest], quantile, method="higher")
    return usual[stretch]


def clearest_stretches(evidence: np.ndarray, least: float) -> Iterator[slice]:
    """Yield the stretches with the greatest sums, down to `least`. None overlaps another."""
    open_parts = [(0, len(evidence))]
    while open_parts:
        first, last = open_parts.pop()
        totals = np.r_[0, evidence[first:last].cumsum()]
        gains = totals - np.minimum.accumulate(totals)
        if gains.max() >= least:
            stop = int(gains.argmax())
            start = int(totals[:stop].argmin())
            yield slice(first + start, first + stop)
            open_parts += [(first, first + start), (first + stop, last)]


def _whole_days(raw: Traffic, adjusted: Traffic, slot: int, factor: float) -> Iterator[Outage]:
    """Yield the days that are unlike the weeks on both sides, and unlike that weekday in them.

    So neither a weekend nor a lasting change is one.
    """
    days, day = np.unique(raw.day, return_inverse=True)
    raw_days, adjusted_days = (
        np.column_stack([np.bincount(day, cells.shown), np.bincount(day, cells.clicks)])
        for cells in (raw, adjusted)
    )
    for at, number in enumerate(days):
        apart = days - number
        if (abs(apart) <= 7).sum() <= 7 or not is_whole_day(raw, number):
            continue
        if all(
            day_is_off(counts[at, 0], counts[at, 1], shown, clicks, factor)
            for counts in (raw_days, adjusted_days)
            for shown, clicks in _references(counts, apart)
        ):
            shown, clicks = _references(raw_days, apart)[0]
            whole_day = slice(day.searchsorted(at), day.searchsorted(at, "right"))
            yield _as_outage(raw, np.full(len(day), clicks / shown), whole_day, slot)


def _references(counts: np.ndarray, apart: np.ndarray) -> list[np.ndarray]:
    """Return the counts of the median day of each neighbouring week, and of that weekday in it.

    At an end of the log, only the next day can show that a change lasts.
    """
    weeks = [counts[(side * apart >= 1) & (side * apart <= 7)] for side in (-1, 1)]
    in_order = [week[np.argsort(week[:, 1] / week[:, 0])] for week in weeks if len(week)]
    is_telling = (abs(apart) == 7) | ((abs(apart) == 1) & (len(in_order) == 1))
    return [*(week[len(week) // 2] for week in in_order), *counts[is_telling]]


def _spares_a_page(traffic: Traffic, outage: Outage, factor: float) -> bool:
    """Tell whether some page clearly had its usual clicks, so that each must be judged alone."""
    period = replace(outage, page_id=None)
    is_drop = outage.click_rate < outage.usual_rate
    for page in set(traffic.page[traffic.within(period)]) - {None, outage.page_id}:
        cells = traffic.of_page(page)
        is_inside = cells.within(period)
        shown, clicks = cells.shown[is_inside].sum(), cells.clicks[is_inside].sum()
        if cells.clicks.sum() < FEWEST_CLICKS:
            continue
        due = _usual_rates(cells, DROP_QUANTILE)[is_inside] @ cells.shown[is_inside]
        # A page shows that it was spared by the clicks that it has kept, or has not gained.
        is_telling = (clicks if is_drop else due) >= FEWEST_SPARED
        if is_telling and not is_off(clicks / shown, due / shown, factor):
            return True
    return False
