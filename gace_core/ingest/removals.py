"""Takes out of the log what its Delta source has deleted or undone. What has expired stays.

The source is then read whole. So all that it delivered from some time on is dropped, and the rows
that it still has come again.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core.config.inputs import LogInput
from gace_core.ingest.delta_log import Removal, removal_between
from gace_core.ingest.ledger import Ledger, Plan
from gace_core.ingest.log_change import LogChange, delivered_by, key_of_rows, without_sources
from gace_core.ingest.merging import IDENTITY, IS_NEW
from gace_core.ingest.sources import SourceFile
from gace_core.model.arrays import to_numpy
from gace_core.model.live.clock import DAY
from gace_core.model.live.outages import SLOT
from gace_core.spark.timeline import on_days

# A row that remains is a straggler unless this share of the next so many rows remains too.
REMAINING_SHARE, NEXT_ROWS = 0.1, 50
REMAINS = "_remains"


@dataclass(frozen=True)
class Mirrored:
    rest: DataFrame
    """The stored rows without what the sources are about to deliver again, or have taken back."""
    days: list[date]
    """The days on which that differs from the stored log."""
    checksums: list[str]
    """The contents whose rows have been dropped."""

    def applied_to(self, change: LogChange, arriving_days: Sequence[date]) -> LogChange:
        """Turn a change of `rest` into one of the stored log."""
        replaced = change.replaced or []
        # Delta takes new rows along only if they lie on the days that are replaced.
        further = sorted({*self.days, *arriving_days} - set(replaced))
        beside = self.rest.where(on_days(further)).withColumn(IS_NEW, F.lit(False))
        rows = change.rows.unionByName(beside)
        return replace(change, rows=rows, replaced=sorted([*replaced, *further]))


def mirrored(stored: DataFrame, arriving: DataFrame, plan: Plan) -> Mirrored | None:
    """Return None unless a Delta source that is read has removed rows."""
    source = plan.validator.source
    rest = stored
    checksums = list[str]()
    assert isinstance(source, LogInput)
    for table in plan.read:
        contents = _last_contents(plan.before, table.path)
        earlier = contents[0].commit if contents else None
        if table.appended or not (table.commit and earlier):
            continue
        if not (removal := removal_between(table.path, earlier, table.commit.version)):
            continue
        last = [content.checksum for content in contents]
        if undone := _undone_contents(plan.before, table.path, removal):
            rest = without_sources(rest, undone)
            checksums += undone
            continue
        flagged = _with_remains(rest, arriving.where(F.col("source") == table.checksum), source)
        if (start := _start_of_unexpired(flagged.where(delivered_by(last)))) is None:
            continue
        is_mirrored = delivered_by(last) & (F.col(REMAINS) | (F.unix_micros("time") >= start))
        every = sorted(plan.before.contents[table.path])
        dropped = without_sources(flagged.where(is_mirrored).drop(REMAINS), every)
        rest = flagged.where(~is_mirrored).drop(REMAINS).unionByName(dropped)
        checksums += last
    if not checksums:
        return None
    days = stored.where(delivered_by(checksums)).select("day").distinct().collect()
    return Mirrored(rest, sorted(row.day for row in days), checksums)


def rows_per_day(rows: DataFrame, days: Sequence[date]) -> Counter[date]:
    return Counter(dict(map(tuple, rows.where(on_days(days)).groupBy("day").count().collect())))


def _last_contents(ledger: Ledger, path: str) -> list[SourceFile]:
    """Return a path's last content that is surely stored, and those that a killed job began."""
    contents = [file for file in ledger.files if file.path == path]
    finished = [at for at, file in enumerate(contents) if file.checksum not in ledger.unfinished]
    return contents[max(finished, default=0) :]


def _undone_contents(ledger: Ledger, path: str, removal: Removal) -> list[str]:
    """Return the contents that were read after the version that has been restored."""
    if removal.restored_version is None:
        return []
    return [
        file.checksum
        for file in ledger.files
        if file.path == path
        and file.commit
        and file.commit.version > removal.restored_version
        and file.commit.is_in_log_of(path)
    ]


def _with_remains(stored: DataFrame, arriving: DataFrame, source: LogInput) -> DataFrame:
    """Add REMAINS, which tells the stored rows that the source still has."""
    key = F.xxhash64(*(key_of_rows(source) or IDENTITY))
    present = arriving.where(F.isnull("reason")).select(key.alias("_key")).distinct()
    joined = stored.join(present, key == F.col("_key"), "left")
    return joined.withColumn(REMAINS, F.isnotnull("_key")).drop("_key")


def _start_of_unexpired(rows: DataFrame) -> int | None:
    instant = F.unix_micros("time")
    remaining: Column = F.when(F.col(REMAINS), instant)
    slots = rows.groupBy(F.floor(instant / SLOT)).agg(
        F.min(instant).alias("first"),
        F.coalesce(F.min(remaining), F.lit(0)),
        F.count("*"),
        F.count_if(REMAINS),
    )
    return start_of_unexpired(*map(to_numpy, slots.toArrow().sort_by("first").columns[1:]))


def start_of_unexpired(
    first: np.ndarray, first_remaining: np.ndarray, rows: np.ndarray, remaining: np.ndarray
) -> int | None:
    """Return the time from which missing rows were deleted, or None if no older rows remain.

    The arguments have an entry for each slot of time, in order.
    """
    rows_before, remaining_before = (np.r_[0, counts.cumsum()] for counts in (rows, remaining))
    ends = rows_before.searchsorted(rows_before[:-1] + NEXT_ROWS).clip(max=len(rows))
    shares = (remaining_before[ends] - remaining_before[:-1]) / (
        rows_before[ends] - rows_before[:-1]
    )
    is_dense = (remaining > 0) & (shares >= REMAINING_SHARE)
    if not is_dense.any():
        return None
    start = int(first_remaining[is_dense.argmax()])
    if start == first[0]:
        return start
    # Rows that expire by their arrival leave a ragged edge, which ends with the first whole slot.
    is_whole = (remaining == rows) & (start <= first) & (first < start + DAY)
    return int(first[is_whole.argmax()]) if is_whole.any() else start
