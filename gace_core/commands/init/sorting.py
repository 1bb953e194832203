"""Guesses which input each file is."""

import re
from collections.abc import Sequence

from gace_core.commands.init.names import ADVERTISER, FILE_OF_CLICKS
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
    clicks = [sample for sample in samples if _holds_clicks(sample)]
    others = [sample for sample in samples if not any(sample is events for events in clicks)]
    by_table: dict[str, list[Sample]] = {}
    for sample in others:
        by_table.setdefault(_input_of(sample), []).append(sample)
    if reports := by_table.pop(REPORT, None):
        by_table.setdefault("ads" if "impressions" in by_table else "impressions", []).extend(
            reports
        )
    if "impressions" in by_table:
        return by_table | ({"clicks": clicks} if clicks else {})
    longest = max(clicks or samples, key=lambda sample: sample.rows_read)
    rest = {
        table: [other for other in alike if other is not longest]
        for table, alike in by_table.items()
    }
    return {"impressions": clicks or [longest]} | {
        table: alike for table, alike in rest.items() if alike
    }


def _holds_clicks(sample: Sample) -> bool:
    is_linked = sample.role("impression_id") or (sample.role("user_id") and sample.role("ad_id"))
    is_named = re.search(FILE_OF_CLICKS, sample.path.rpartition("/")[2])
    is_unlabelled = not (sample.role("click") or kinds_of_event(sample) or list_columns(sample))
    return bool(is_named and is_linked and sample.role("time") and is_unlabelled)


def _input_of(sample: Sample) -> str:
    user, ad, time = sample.role("user_id"), sample.role("ad_id"), sample.role("time", "period")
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
