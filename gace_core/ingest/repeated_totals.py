"""Refuses a report in which nothing tells apart two rows of one ad and time."""

from pyspark.sql import functions as F

from gace_core.config.inputs import ImpressionsInput
from gace_core.errors import InputError
from gace_core.ingest.fields import BREAKDOWN, LATEST
from gace_core.ingest.merging import IDENTITY, PART_NAME
from gace_core.ingest.staging import Staged


def key_of_totals(source: ImpressionsInput) -> list[str]:
    request = ["request_id"] if source.columns.request_id else []
    return [*IDENTITY, *request, *source.features(), BREAKDOWN]


def require_told_apart(staged: Staged, source: ImpressionsInput) -> None:
    """Equal keys may mean a breakdown, a repeated sync or two ads, and each has another sum."""
    # The parts of one export are one report.
    report = F.regexp_replace("source_file", f"^{PART_NAME.pattern}$", "$1$2")
    rows = staged.rows.where("reason IS NULL AND (count > 0 OR click > 0)")
    key, rivals = key_of_totals(source), F.count("*")
    if source.latest_by:
        key, rivals = [*key, LATEST], F.count_distinct("count", "click")
    place = F.struct("source_file", "source_row", "day", "ad_id")
    groups = rows.groupBy(report, *key).agg(
        rivals.alias("rivals"), F.min(place).alias("first"), F.max(place).alias("last")
    )
    count, example = (
        groups.where("rivals > 1").agg(F.count("*"), F.min(F.struct("first", "last"))).collect()[0]
    )
    if not count:
        return
    first, last = example
    lines = f" rows {first.source_row:,} and {last.source_row:,}" if first.source_row else ""
    same = f", with the same {source.latest_by!r}" if source.latest_by else ""
    raise InputError(
        f"{first.source_file}{lines}: ad {first.ad_id[:60]!r} has several rows for one time on "
        f"{first.day}{same}, and no known column tells them apart ({count:,} such case(s)). "
        "Nothing was changed.\n"
        "  If they add up, list the column in which they differ under `impressions.breakdown`, or "
        "as a feature under `categorical`.\n"
        "  If a later row replaces an earlier one, as after repeated syncs, name the column of "
        "their times as `impressions.latest_by`.\n"
        f"  If {source.columns.ad_id!r} does not identify the ads, make the id of several columns, "
        "as in `ad_id: [Ad set name, Ad name]`."
    )
