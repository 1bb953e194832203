"""Tells what the log and the catalogue have gained and lost since a version last read them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from functools import cached_property, reduce
from typing import Self

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config.sections import seconds_in
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.clock import SECOND
from gace_core.model.live.delays import Delay
from gace_core.spark.caching import cached
from gace_core.storage.delta_files import Snapshot
from gace_core.storage.formats import fingerprint
from gace_core.update.target import Target
from gace_core.warehouse.file_caches import KeyIndex
from gace_core.warehouse.log_rows import (
    LOG_COLUMNS,
    VISIT,
    clicks_before,
    known_between,
    log_rows,
    with_exposure,
)
from gace_core.warehouse.outages import of_label, standing, stored_outages
from gace_core.warehouse.outcome_rows import LAST_NEWS, known_before, longest_lag, outcome_rows
from gace_core.warehouse.state import Watermark
from gace_core.warehouse.tables import REPEATS, Table, day_of

LOGS: dict[Label, str] = {CLICK: "impressions", CONVERSION: "outcomes"}
# A cap does not add up, so what a user has added to an ad in a day is replaced as a whole.
VISITS = KeyIndex("visits", VISIT)
VISIT_COLUMNS = ["user_id", "ad_id", "day", "time"]
OF_DELIVERY = {"source", "source_file", "source_row", REPEATS}


@dataclass(frozen=True)
class TableChanges:
    target: Target
    table: Table
    snapshot: Snapshot
    before: Watermark | None
    """None if the table must be read from its start."""
    after: Watermark

    @classmethod
    def of(cls, name: str, marks: Mapping[str, Watermark], target: Target, **after: object) -> Self:
        table = target.warehouse.table(name)
        snapshot, before = table.snapshot(), marks.get(name)
        # What a click that is watched no longer adds to the sums depends on the delays.
        delay = target.manifest.delay if name == LOGS[CONVERSION] else None
        reading = fingerprint(snapshot.schema, target.config.timezone, delay)
        mark = Watermark.model_validate({"files": table.files(), "reading": reading} | after)
        can_go_on = (
            before is not None
            and snapshot.is_plain
            and before.reading == reading
            and all(storage.exists(f"{table.path}/{n}") for n in {*before.files} - {*mark.files})
        )
        return cls(target, table, snapshot, before if can_go_on else None, mark)

    @cached_property
    def added(self) -> Snapshot:
        had = {f"{self.table.path}/{name}" for name in self.before.files} if self.before else ()
        return self.snapshot.where(lambda file: file.path not in had)

    @cached_property
    def gone(self) -> Snapshot:
        names = {*self.before.files} - {*self.after.files} if self.before else ()
        return self.snapshot.of_files(f"{self.table.path}/{name}" for name in names)

    def read(self, files: Snapshot) -> DataFrame:
        return self.table.read_files(self.target.spark, files)


class LogChanges(TableChanges):
    """Finds the changes of `impressions` or `outcomes`, whose rows also come to count with time."""

    @classmethod
    def of_label(cls, label: Label, marks: Mapping[str, Watermark], target: Target) -> Self:
        outages = standing(stored_outages(target.warehouse))
        outages = of_label(outages, CLICK) if label == CLICK else outages
        return cls.of(LOGS[label], marks, target, cutoff=target.cutoff, outages=outages)

    @property
    def is_of_conversions(self) -> bool:
        return self.table.name == LOGS[CONVERSION]

    @cached_property
    def periods(self) -> list[tuple[int, int]]:
        """Return the times of the rows that may count otherwise now, though their files stayed."""
        before = self.before
        target = self.target
        config = self.target.config
        if before is None:
            return []
        ends = defaultdict(list)
        for outage in {*before.outages} ^ {*self.after.outages}:
            ends[outage.label, (outage.page_id, outage.ad_ids), outage.start].append(outage.end)
        # An outage that has only grown or shrunk bears on the time between its two ends.
        periods = [(min(at) if len(at) > 1 else key[2], max(at)) for key, at in ends.items()]
        if self.is_of_conversions:  # It also bears on the clicks that were waiting when it began.
            periods = [(start - longest_lag(config), end) for start, end in periods]
        if target.cutoff > before.cutoff:
            period = target.manifest.period
            periods.append((before.cutoff - period - self._lag(before), target.cutoff - period))
        return [(start, end) for start, end in periods if start < end]

    def _lag(self, before: Watermark) -> int:
        """Return how long after a row its label may still become known."""
        config = self.target.config
        if not self.is_of_conversions:
            return seconds_in(config.clicks.window) * SECOND if config.clicks else 0
        # A report may restate any earlier day.
        return before.cutoff if config.impressions.has_totals else longest_lag(config)

    @cached_property
    def waiting(self) -> Snapshot:
        """Return the files that stayed, and that have rows of those periods."""
        due = {file for period in self.periods for file in self.snapshot.between(*period).files}
        return self.snapshot.without(self.added).where(lambda file: file.path in due)

    @cached_property
    def days(self) -> set[date]:
        """Return the days whose rows may count otherwise now."""
        return {day_of(f) for part in (self.added, self.gone, self.waiting) for f in part.files}

    def arrived(self) -> DataFrame | None:
        """Return the stored rows of the files that are new or waiting, if there are any."""
        files = self.snapshot.of_files([*self.added.files, *self.waiting.files])
        return self.read(files) if files.files else None

    def counted(self, stored: DataFrame, at: Watermark) -> DataFrame:
        """Return those stored rows that count at a watermark, as they count then."""
        target, config = self.target, self.target.config
        if self.is_of_conversions:
            rows = target.as_trained(outcome_rows(stored, config, at.outages))
            terms = target.manifest.require_conversions().terms
            # The sums take a click's maturity from its age, so a mere lapse of time changes no row.
            at_once = terms.model_copy(update={"delay": Delay(window=terms.delay.window)})
            rows = known_before(rows, at.cutoff, at_once).where("exposure > 0")
            return rows.select(*LOG_COLUMNS, "value", "watched")
        rows = target.as_trained(log_rows(stored, config.impressions, at.outages))
        rows = with_exposure(rows, target.manifest.knowledge.positions)
        rows = rows.where(known_between(None, at.cutoff, target.manifest.period, config.timezone))
        rows = rows.withColumn("click", clicks_before(at.cutoff))
        return rows.select(*LOG_COLUMNS, "identity", "day")

    def signed_rows(self, cleanup: ExitStack) -> DataFrame | None:
        """Return the rows that count anew, and with a negative `sign` those that no longer do."""
        assert self.before
        if not self.days:
            return None
        columns = [name for name in self.snapshot.column_names if name not in OF_DELIVERY]
        added, gone = (self.read(files).select(columns) for files in (self.added, self.gone))
        if self.is_of_conversions:
            stayed = self.read(self.waiting).where(self._may_have_news()).select(columns)
        else:
            stayed = self._related_rows([added, gone], columns)
        stayed = cached(stayed, cleanup)
        now = self.counted(stayed.union(added), self.after).withColumn("sign", F.lit(1))
        then = self.counted(stayed.union(gone), self.before).withColumn("sign", F.lit(-1))
        # Most of the rows that stayed count as they did, and cancel out.
        alike = now.union(then).groupBy(*now.columns[:-1])
        return alike.agg(F.sum("sign").alias("sign")).where("sign != 0")

    def _may_have_news(self) -> Column:
        """Select the clicks of which something has become known between the two watermarks."""
        assert self.before
        since = self.before.cutoff - self.target.manifest.period
        # An outage ends the wait of all clicks before it.
        outages = {*self.before.outages} ^ {*self.after.outages}
        if outages or any(outage.start >= since for outage in self.after.outages):
            return F.lit(True)
        return F.unix_micros(F.expr(LAST_NEWS)) >= since

    def _related_rows(self, changed: Iterable[DataFrame], columns: list[str]) -> DataFrame:
        """Return the rows that stayed and share a visit with a changed or a waiting one."""
        is_due = F.lit(False)
        for start, end in self.periods:
            is_due |= F.unix_micros("time").between(start, end - 1)
        touched = [*changed, self.read(self.waiting).where(is_due)]
        visits = reduce(DataFrame.union, (rows.select(VISIT_COLUMNS) for rows in touched))
        files = self.snapshot.without(self.added).where(lambda f: day_of(f.path) in self.days)
        return VISITS.rows_like(visits, self.table, files, columns)
