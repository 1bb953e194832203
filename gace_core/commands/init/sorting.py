"""Guesses which input each file is."""

import re
from collections.abc import Sequence

from gace_core.commands.init.names import ADVERTISER, FILES_OF_EVENTS
from gace_core.commands.init.samples import Sample
from gace_core.commands.init.shapes import (
    has_labels,
    has_totals,
    is_mind,
    kinds_of_event,
    list_columns,
)

# A log of totals, unless another file is the log.
REPORT = "report"


def by_input(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """One of them is the log in any case: if none looks like it, the longest."""
    by_table: dict[str, list[Sample]] = {}
    for sample in samples:
        by_table.setdefault(_events_in(sample) or _input_of(sample), []).append(sample)
    if reports := by_table.pop(REPORT, None):
        by_table.setdefault("ads" if "impressions" in by_table else "impressions", []).extend(
            reports
        )
    if "impressions" in by_table:
        return by_table
    clicks = by_table.pop("clicks", [])
    longest = max(clicks or samples, key=lambda sample: sample.rows_read)
    rest = {
        table: [other for other in alike if other is not longest]
        for table, alike in by_table.items()
    }
    return {"impressions": clicks or [longest]} | {
        table: alike for table, alike in rest.items() if alike
    }


def _events_in(sample: Sample) -> str | None:
    """Return the input of a file of events, which only its name tells from a log without labels."""
    names_no_ad = not sample.role("ad_id", "impression_id", "click")
    if sample.role("order_status") or (sample.role("conversion_id") and names_no_ad):
        return "conversions"
    is_linked = sample.role("impression_id") or (sample.role("user_id") and sample.role("ad_id"))
    is_unlabelled = not (sample.role("click") or kinds_of_event(sample) or list_columns(sample))
    if not (is_linked and sample.role("time", "converted_at") and is_unlabelled):
        return None
    name = sample.path.rpartition("/")[2]
    return next((table for table, named in FILES_OF_EVENTS.items() if re.search(named, name)), None)


def _input_of(sample: Sample) -> str:
    user = sample.role("user_id")
    ad = sample.role("ad_id")
    time = sample.role("time", "period")
    if is_mind(sample) or (time and list_columns(sample)):
        return "impressions"
    if has_totals(sample):
        return REPORT
    # A catalogue too may name an account, a date and a number of clicks, but each ad only once.
    is_account = re.search(ADVERTISER, user or "") and sample.role("version", "sync")
    if user and ad and not is_account and (sample.repeats([ad]) or "user" in user.lower()):
        return "impressions"
    if (time or user) and (has_labels(sample) or (ad and kinds_of_event(sample))):
        return "impressions"
    if time and ad and sample.role("impression_id"):
        return "impressions"
    if user and not (ad or sample.named(["title"]) or is_account):
        return "users"
    is_bare = len(sample.columns) <= 2 + bool(time)
    return "placements" if ad and sample.role("page_id") and is_bare else "ads"
