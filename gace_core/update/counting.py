"""Adds a change of the log to a version's sums, as one more layer that absorbs the small ones."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.model.features.space import field_columns
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.live.conversions import ConversionStatistics
from gace_core.model.live.layers import Counted, StoredLayer
from gace_core.model.live.statistics import SIDES, LiveStatistics
from gace_core.model.live.sums import NOT_SEEN, Layer, Sums, mapped_sums
from gace_core.spark.progress import step
from gace_core.spark.sums import (
    PIECES,
    ROWS_PER_PASS,
    layer_for,
    pieces,
    pieces_of_rows,
    write_layers,
)
from gace_core.spark.timeline import local_day
from gace_core.training.ctr.examples import with_fields
from gace_core.training.ctr.shards import LOG_COLUMNS
from gace_core.update.log_changes import Changes
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import clicked_between, clicks_before, known_between, log_rows
from gace_core.warehouse.outcome_rows import known_before, read_outcomes
from gace_core.warehouse.state import Position, State
from gace_core.warehouse.tables import day_of

LAYER = "sums"
# A layer is absorbed by one of a quarter of its size, or if it is small. So they stay few.
GROWTH, SMALL_LAYER = 4, 200_000
# What is left of a row that was added and taken away again.
ROUNDING = 1e-6


def count(changes: Changes) -> Position:
    """Write the layers of the position that the changes lead to. They count once it is saved."""
    target, before = changes.target, changes.before
    live, layers = (
        target.manifest.statistics_of(changes.label),
        before.counted.layers if before else [],
    )
    counted = Counted(cutoff=target.cutoff, layers=layers)
    if live and (parts := _changed_rows(changes, live)):
        with step("Updating the live statistics"):
            folder = target.warehouse.export(target.manifest.base_version)
            counted = _with_rows(counted, reduce(DataFrame.union, parts), live, folder)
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


def _changed_rows(changes: Changes, live: LiveStatistics) -> list[DataFrame]:
    """Return the rows to add, and with negative weights those to take away."""
    target, before, after = changes.target, changes.before, changes.after
    zone, source = target.config.timezone, target.manifest.configuration.ads

    def term(rows: DataFrame, position: Position, sign: int, end: int) -> DataFrame:
        columns = [*LOG_COLUMNS, *live.attributes]
        if isinstance(live, ConversionStatistics):
            # Its sums take a click's maturity from its age, so a mere lapse of time changes no row.
            rows = known_before(rows, end, live.terms).where("exposure > 0")
            rows, columns = rows.withColumn("exposure", F.lit(1.0)), [*columns, "value", "watched"]
        else:
            rows = rows.where(known_between(None, end, live.period, zone))
            rows = rows.withColumn("click", clicks_before(end))
        if live.attributes:
            rows = with_fields(rows, changes.catalogue(position), source, "ad_id")
        return rows.withColumn("weight", sign * F.col("weight")).select(*columns)

    if before is None:
        is_click = changes.label == CLICK
        log = (
            target.log()
            if is_click
            else read_outcomes(target.spark, target.config, target.warehouse)
        )
        return [term(log, after, 1, target.cutoff)]
    start, parts, files = before.counted.cutoff, [], {*before.log_files, *after.log_files}
    if before.ad_files != after.ad_files:
        # An edit moves the ad's earlier rows from its old attributes' sums to its new ones'.
        edited, first_shown = _edited_ads(changes, before, live)
        if first_shown != NOT_SEEN:
            since = local_day(first_shown, zone)
            rows = changes.log(before, {file for file in files if day_of(file) >= since}, edited)
            parts += [term(rows, before, -1, start), term(rows, after, 1, start)]
    waiting = changes.waiting()
    days = set(map(day_of, changes.altered | waiting))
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
        is_due = known_between(start, target.cutoff, live.period, zone)
        due = log_rows(changes.stored(waiting), target.config.impressions).where(
            is_due | clicked_between(start, target.cutoff)
        )
        key = ["user_id", "ad_id"] if target.config.has_users else ["ad_id", "page_id", "time"]
        keys = changes.stored(changes.altered).select(*key).union(due.select(*key))
        parts.append(term(changes.log(before, files, keys), after, -1, start))
        parts.append(term(changes.log(after, files, keys), after, 1, target.cutoff))
    return parts


def _edited_ads(changes: Changes, before: Position, live: LiveStatistics) -> tuple[DataFrame, int]:
    """Return the ads whose attributes differ, and the time of their first row that was counted."""
    target, counted = changes.target, before.counted
    fields = field_columns(target.manifest.configuration.ads)
    columns = ["ad_id", *(fields[name] for name in live.attributes)]
    old, new = (changes.catalogue(at).select(*columns) for at in (before, changes.after))
    edited = old.union(new).groupBy(*columns).count().where("count = 1").select("ad_id")
    paths = counted.paths_in(target.warehouse.export(target.manifest.base_version))

    def first_shown(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        stores = counted.stores(paths, live.sides)[SIDES[0]]
        for ads in batches:
            first = live.of_ads(stores, ads, np.full(len(ads), counted.cutoff))[1]
            yield pa.record_batch([[first.min(initial=NOT_SEEN)]], ["first"])

    firsts = edited.mapInArrow(first_shown, "first bigint").collect()
    return edited, min((row["first"] for row in firsts), default=NOT_SEEN)


def _with_rows(counted: Counted, rows: DataFrame, live: LiveStatistics, folder: str) -> Counted:
    counts = rows.agg(F.approx_count_distinct(F.xxhash64("ad_id", "page_id")), F.count("*"))
    sizes = dict(zip(SIDES, counts.collect()[0], strict=True))
    if not sizes[SIDES[1]]:
        return counted
    entries = {side: sizes[side] * len(live.keys[side]) for side in live.sides}
    kept, absorbed, cutoff = list(counted.layers), [], counted.cutoff
    while kept and sum(kept[-1].entries.values()) <= max(
        SMALL_LAYER, GROWTH * sum(entries.values())
    ):
        absorbed.append(kept.pop())
        entries = {side: count + absorbed[-1].entries[side] for side, count in entries.items()}
    # A new name each time, since readers keep what they have mapped.
    name = f"{LAYER}-{uuid.uuid4().hex[:12]}"
    layers = [layer_for(f"{folder}/{name}/{side}", entries[side]) for side in live.sides]
    found = pieces_of_rows(
        rows,
        layers,
        lambda table: [
            live.sums_of(table, side, np.full(len(table), cutoff)) for side in live.sides
        ],
    )
    files = [
        (number, path)
        for layer in absorbed
        for number, side in enumerate(live.sides)
        for path in storage.files_under(f"{folder}/{layer.name}/{side}")
    ]
    if files:
        found = found.union(_stored_pieces(rows.sparkSession, files, layers, cutoff, live.lives))
    written = write_layers(found, layers, _without_zeros)
    added = StoredLayer(
        name=name,
        parts={side: layer.parts for side, layer in zip(live.sides, layers, strict=True)},
        entries=dict(zip(live.sides, written, strict=True)),
        size=storage.total_size(f"{folder}/{name}"),
    )
    return Counted(cutoff=cutoff, layers=[*kept, added] if any(written) else kept)


def _stored_pieces(
    spark: SparkSession,
    files: list[tuple[int, str]],
    layers: list[Layer],
    cutoff: int,
    lives: np.ndarray,
) -> DataFrame:
    def read(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number, path in (files[at] for batch in batches for at in batch["id"].to_pylist()):
            stored = mapped_sums(path)
            for start in range(0, len(stored), ROWS_PER_PASS):
                some = stored.take(slice(start, start + ROWS_PER_PASS))
                yield from pieces(some.decayed_to(cutoff, lives), number, layers[number])

    return spark.range(len(files), numPartitions=len(files)).mapInArrow(read, PIECES)


def _without_zeros(sums: Sums) -> Sums:
    return sums.take(abs(sums.values).max(axis=1) > ROUNDING)
