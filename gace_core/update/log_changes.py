"""Tells what the log and the catalogue have gained and lost since a version last counted them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Self

from pyspark.sql import DataFrame

from gace_core import storage
from gace_core.config.sections import seconds_in
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.clock import SECOND
from gace_core.model.live.layers import Counted
from gace_core.spark.timeline import days_from, local_day
from gace_core.storage.delta_files import Snapshot, snapshot_of
from gace_core.storage.formats import fingerprint
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import clicked_between, known_between, log_rows, with_exposure
from gace_core.warehouse.outages import of_label, standing, stored_outages
from gace_core.warehouse.outcome_rows import longest_lag, outcome_rows
from gace_core.warehouse.state import Position
from gace_core.warehouse.tables import day_of

LOGS: dict[Label, str] = {CLICK: "impressions", CONVERSION: "outcomes"}


@dataclass(frozen=True)
class Changes:
    target: Target
    before: Position | None
    """None if the log must be counted from its start."""
    after: Position
    """The position to be, as yet without its sums."""
    snapshots: dict[str, Snapshot]
    label: Label

    @classmethod
    def since(cls, before: Position | None, target: Target, label: Label = CLICK) -> Self:
        warehouse, live = target.warehouse, target.manifest.statistics_of(label)
        outages, log = standing(stored_outages(warehouse)), LOGS[label]
        paths = {name: warehouse.table(name).path for name in (log, "ads")}
        snapshots = {name: snapshot_of(path) for name, path in paths.items()}
        log_files, ad_files = (
            [file.removeprefix(f"{path}/") for file in snapshots[name].files]
            for name, path in paths.items()
        )
        after = Position(
            counted=Counted(cutoff=target.cutoff),
            log_files=log_files,
            ad_files=ad_files if live and live.attributes else [],
            outages=of_label(outages, CLICK) if label == CLICK else outages,
            reading=fingerprint([one.schema for one in snapshots.values()], target.config.timezone),
        )
        if before:
            gone = [f"{paths[log]}/{name}" for name in {*before.log_files} - {*log_files}]
            gone += [f"{paths['ads']}/{name}" for name in {*before.ad_files} - {*ad_files}]
            can_go_on = (
                all(snapshot.is_plain for snapshot in snapshots.values())
                and before.reading == after.reading
                and before.counted.is_whole_in(warehouse.export(target.manifest.base_version))
                and all(map(storage.exists, gone))
            )
            before = before if can_go_on else None
        return cls(target, before, after, snapshots, label)

    @cached_property
    def altered(self) -> set[str]:
        """The files that have come or gone, and those of the days whose outages have changed."""
        if self.before is None:
            return set(self.after.log_files)
        zone, (had, has) = (
            self.target.config.timezone,
            (set(at.log_files) for at in (self.before, self.after)),
        )
        # An outage of conversions also bears on the clicks that were waiting when it began.
        lag = longest_lag(self.target.config) if self.label == CONVERSION else 0
        days = {
            day
            for outage in set(self.before.outages) ^ set(self.after.outages)
            for day in days_from(local_day(outage.start - lag, zone), local_day(outage.end, zone))
        }
        return (had ^ has) | {file for file in has if day_of(file) in days}

    @property
    def altered_share(self) -> float:
        """Return the bytes of the `altered` files over those of the log."""
        log, table = self.snapshots[LOGS[self.label]], self.target.warehouse.table(LOGS[self.label])
        altered = log.of_files(f"{table.path}/{file}" for file in self.altered)
        return altered.size / max(log.size, 1)

    @property
    def first_day(self) -> date:
        """The earliest day whose rows may have changed."""
        return min(map(day_of, self.altered), default=date.max) if self.before else date.min

    def waiting(self) -> set[str]:
        """Return the files that may hold rows or clicks from between the two cutoffs."""
        target, config = self.target, self.target.config
        if not self.before or target.cutoff <= self.before.counted.cutoff:
            return set()
        lag = seconds_in(config.clicks.window) * SECOND if config.clicks else 0
        if self.label == CONVERSION:
            # A report may restate any earlier day.
            lag = (
                self.before.counted.cutoff if config.impressions.has_totals else longest_lag(config)
            )
        ends = (self.before.counted.cutoff - lag, target.cutoff)
        first, last = (local_day(end - target.manifest.period, config.timezone) for end in ends)
        return {file for file in self.after.log_files if first <= day_of(file) <= last}

    def stored(self, files: Iterable[str]) -> DataFrame:
        """Return the rows of some of the log's present or former files."""
        return self._read(LOGS[self.label], files)

    def log(self, position: Position, files: set[str], keys: DataFrame | None = None) -> DataFrame:
        """Return what counts in those of the files that a position has, or only for some keys."""
        rows = self.stored(files.intersection(position.log_files))
        rows = rows if keys is None else rows.join(keys, keys.columns, "semi")
        if self.label == CONVERSION:
            return self.target.as_trained(outcome_rows(rows, self.target.config, position.outages))
        rows = self.target.as_trained(
            log_rows(rows, self.target.config.impressions, position.outages)
        )
        return with_exposure(rows, self.target.manifest.knowledge.positions)

    def touched(self, *key: str) -> DataFrame:
        """Return those columns of the rows that have come, gone, become known or got a click."""
        assert self.before
        target, start = self.target, self.before.counted.cutoff
        is_known = known_between(
            start, target.cutoff, target.manifest.period, target.config.timezone
        )
        rows = log_rows(self.stored(self.waiting()), target.config.impressions)
        due = rows.where(is_known | clicked_between(start, target.cutoff))
        return self.stored(self.altered).select(*key).union(due.select(*key))

    def catalogue(self, position: Position) -> DataFrame:
        if position.ad_files == self.after.ad_files:
            return self.target.warehouse.table("ads").read(self.target.spark)
        return self.listed(position.ad_files)

    def listed(self, files: Iterable[str]) -> DataFrame:
        """Return the rows of some of the catalogue's present or former files."""
        return self._read("ads", files)

    def _read(self, name: str, files: Iterable[str]) -> DataFrame:
        table = self.target.warehouse.table(name)
        snapshot = self.snapshots[name].of_files(f"{table.path}/{file}" for file in files)
        return table.read_files(self.target.spark, snapshot)
