"""Tells which rows a change of the log adds to a version's sums, and which it takes away."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gace_core.batch.priors import cold_rows, last_edit, with_priors
from gace_core.model.features.space import field_columns
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.conversions import ConversionStatistics
from gace_core.model.live.layers import Counted
from gace_core.model.live.statistics import SIDES, LiveStatistics
from gace_core.model.live.sums import NOT_SEEN
from gace_core.model.manifest import FACTORS_FOLDER
from gace_core.spark.caching import for_joining
from gace_core.spark.progress import step
from gace_core.spark.tasks import map_batches
from gace_core.spark.timeline import local_day
from gace_core.training.ctr.examples import joined_size, with_fields
from gace_core.update.layering import ROUNDING, Sizes, of_whole_log, with_rows
from gace_core.update.log_changes import Changes
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import (
    LOG_COLUMNS,
    clicks_before,
    known_between,
)
from gace_core.warehouse.outcome_rows import known_before
from gace_core.warehouse.state import Position, State
from gace_core.warehouse.tables import day_of


def count(changes: Changes) -> Position:
    """Write the layers of the position that the changes lead to. They count once it is saved."""
    live = changes.target.manifest.statistics_of(changes.label)
    changes = _as_of_last_edit(changes) if live and live.reads_content else changes
    target, before = changes.target, changes.before
    counted = Counted(cutoff=target.cutoff, layers=before.counted.layers if before else [])
    folder = target.warehouse.export(target.manifest.base_version)
    if live and before is None:
        with step("Counting the live statistics"):
            counted = _counted_anew(changes, live, folder)
    elif live and before and (parts := _changed_rows(changes, before, live)):
        with step("Updating the live statistics"):
            counted = with_rows(counted, reduce(DataFrame.union, parts), live, folder)
    return changes.after.model_copy(update={"counted": counted})


def count_conversions(target: Target, state: State) -> dict[str, Position]:
    """Return the version's entry of `conversion_positions`, if it has a conversion model."""
    if not target.manifest.conversions:
        return {}
    base = target.manifest.base_version
    return {base: count(Changes.since(state.conversion_positions.get(base), target, CONVERSION))}


def served_sums(target: Target, state: State, label: Label = CLICK) -> Counted:
    """Return the sums of the state's own cutoff, counted anew if they are lost."""
    base = target.manifest.base_version
    position = state.positions_of(label).get(base)
    if position and position.counted.is_whole_in(target.warehouse.export(base)):
        return position.counted
    cutoff = Target.of(target.spark, target.config, state, target.manifest).cutoff
    return count(Changes.since(None, replace(target, cutoff=cutoff), label)).counted


def _as_of_last_edit(changes: Changes) -> Changes:
    """Rows that were counted before a version had a history must be counted anew."""
    target, before = changes.target, changes.before
    newest = last_edit(target.spark, target.warehouse, target.manifest)
    after = changes.after.model_copy(update={"last_edit": newest})
    return replace(changes, before=before if before and before.last_edit else None, after=after)


def _counted_anew(changes: Changes, live: LiveStatistics, folder: str) -> Counted:
    target = changes.target
    if changes.label == CLICK:
        sizes = Sizes.of(target.log())
        ads = joined_size(changes.catalogue(changes.after).count(), live.reads_content)
        log = target.log(spread=sizes.spread(live).before_joining(ads))
    else:
        log = target.outcomes()
        sizes = Sizes.of(log)
    rows = _term(changes, live, log, changes.after, 1, target.cutoff)
    factors = f"{target.warehouse.model(target.manifest.version)}/{FACTORS_FOLDER}"
    return of_whole_log(target.cutoff, rows, sizes, live, folder, factors)


def _term(
    changes: Changes, live: LiveStatistics, rows: DataFrame, position: Position, sign: int, end: int
) -> DataFrame:
    """Return the rows as they counted at a position, with weights of that sign."""
    target, columns = changes.target, [*LOG_COLUMNS, *live.attributes]
    if isinstance(live, ConversionStatistics):
        # Its sums take a click's maturity from its age, so a mere lapse of time changes no row.
        rows = known_before(rows, end, live.terms).where("exposure > 0")
        rows, columns = rows.withColumn("exposure", F.lit(1.0)), [*columns, "value", "watched"]
    else:
        rows = rows.where(known_between(None, end, live.period, target.config.timezone))
        rows = rows.withColumn("click", clicks_before(end))
    if live.attributes:
        catalogue = changes.catalogue(position)
        # The whole log is too large to be shuffled by ad.
        catalogue = catalogue if changes.before else for_joining(catalogue, catalogue.count())
        rows = with_fields(rows, catalogue, target.manifest.configuration.ads, "ad_id")
    if live.reads_content:
        rows = with_priors(rows, target.warehouse, target.manifest, position.last_edit)
        columns.append("prior")
    return rows.withColumn("weight", sign * F.col("weight")).select(*columns)


def _changed_rows(changes: Changes, before: Position, live: LiveStatistics) -> list[DataFrame]:
    """Return the rows to add, and with negative weights those to take away."""
    target, after, term = changes.target, changes.after, partial(_term, changes, live)
    zone = target.config.timezone
    start, parts, files = before.counted.cutoff, [], {*before.log_files, *after.log_files}
    if (before.ad_files, before.last_edit) != (after.ad_files, after.last_edit):
        # An edit moves the ad's earlier rows from its old attributes and content to its new ones.
        edited, first_shown = _edited_ads(changes, before, live)
        if first_shown != NOT_SEEN:
            since = local_day(first_shown, zone)
            rows = changes.log(before, {file for file in files if day_of(file) >= since}, edited)
            parts += [term(rows, before, -1, start), term(rows, after, 1, start)]
    days = set(map(day_of, changes.altered | changes.waiting()))
    files = {file for file in files if day_of(file) in days}
    if files and changes.label == CONVERSION:
        # Of the clicks that are still waiting, most are as they were, and cancel out.
        both = term(changes.log(before, files), after, -1, start).union(
            term(changes.log(after, files), after, 1, target.cutoff)
        )
        alike = both.groupBy(*(name for name in both.columns if name != "weight"))
        balance = alike.agg(F.sum("weight").alias("weight"))
        parts.append(balance.where(F.abs("weight") > ROUNDING).select(*both.columns))
    elif files:
        # A cap does not add up, so what a user has added to an ad in a day is replaced as a whole.
        key = ["user_id", "ad_id"] if target.config.has_users else ["ad_id", "page_id", "time"]
        keys = changes.touched(*key)
        parts.append(term(changes.log(before, files, keys), after, -1, start))
        parts.append(term(changes.log(after, files, keys), after, 1, target.cutoff))
    return parts


def _edited_ads(changes: Changes, before: Position, live: LiveStatistics) -> tuple[DataFrame, int]:
    """Return the ads that were edited, and the time of their first row that was counted."""
    target, counted = changes.target, before.counted
    fields = field_columns(target.manifest.configuration.ads)
    columns = ["ad_id", *(fields[name] for name in live.attributes)]
    differing = changes.listed({*before.ad_files} ^ {*changes.after.ad_files})
    edited = differing.groupBy(*columns).count().where("count = 1").select("ad_id")
    if before.last_edit and (priors := cold_rows(target.spark, target.warehouse, target.manifest)):
        edited = edited.union(priors.where(F.col("since") > before.last_edit).select("ad_id"))
    paths = counted.paths_in(target.warehouse.export(target.manifest.base_version))

    def first_shown(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        stores = counted.stores(paths, live.sides)[SIDES[0]]
        for ads in batches:
            first = live.of_ads(stores, ads, np.full(len(ads), counted.cutoff))[1]
            yield pa.record_batch([[first.min(initial=NOT_SEEN)]], ["first"])

    firsts = map_batches(edited, first_shown, "first bigint").collect()
    return edited, min((row["first"] for row in firsts), default=NOT_SEEN)
