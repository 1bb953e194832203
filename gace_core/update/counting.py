"""Adds a change of the log to a version's sums, as one more layer that absorbs the small ones."""

import uuid
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.model.live.layers import Counted, StoredLayer
from gace_core.model.live.statistics import SIDES, LiveStatistics
from gace_core.model.live.sums import Layer, Sums, mapped_sums
from gace_core.model.manifest import Manifest
from gace_core.model.stored_ranker import live_statistics_of
from gace_core.spark.progress import step
from gace_core.spark.sums import (
    PIECES,
    ROWS_PER_PASS,
    layer_for,
    pieces,
    pieces_of_rows,
    write_layers,
)
from gace_core.train.ctr.examples import with_fields
from gace_core.train.ctr.shards import LOG_COLUMNS
from gace_core.update.log_changes import Change, Position
from gace_core.warehouse.tables import Warehouse

LAYER = "sums"
# A layer is absorbed by one of a quarter of its size, or if it is small. So they stay few.
GROWTH, SMALL_LAYER = 4, 200_000
# What is left of a row that was added and taken away again.
ROUNDING = 1e-6


def counted_through(
    spark: SparkSession, config: Config, manifest: Manifest, cutoff: int = 0
) -> Counted:
    """The version's sums as of its last refresh, or of `cutoff` if that is later."""
    warehouse = Warehouse(config.warehouse)
    position = Position.load(warehouse, manifest)
    if position.counted.cutoff >= cutoff and position.is_whole(warehouse, manifest.base_version):
        return position.counted
    position = counted_position(Change.until(spark, config, manifest, cutoff), config, manifest)
    position.save(warehouse, manifest.base_version)
    return position.counted


def counted_position(change: Change, config: Config, manifest: Manifest) -> Position:
    """Its layers are written, and count once it is saved."""
    warehouse, position = Warehouse(config.warehouse), change.after
    if change.rows is not None and (live := live_statistics_of(manifest)):
        rows = change.rows
        if live.attributes:
            ads = warehouse.table("ads").read(rows.sparkSession)
            rows = with_fields(
                rows, ads, Config.model_validate(manifest.configuration).ads, "ad_id"
            )
        with step("Updating the live statistics"):
            counted = _with_rows(
                position.counted, change.rows, rows, live, warehouse.export(manifest.base_version)
            )
        position = position.model_copy(update={"counted": counted})
    return position


def _with_rows(
    counted: Counted, changed: DataFrame, rows: DataFrame, live: LiveStatistics, folder: str
) -> Counted:
    """`rows` are the `changed` ones with their ads' fields."""
    counts = changed.agg(F.approx_count_distinct(F.xxhash64("ad_id", "page_id")), F.count("*"))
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
        rows.select(*LOG_COLUMNS, *live.attributes),
        layers,
        lambda table: [
            live.sums_of(table, side, np.full(len(table), cutoff)) for side in live.sides
        ],
    )
    files = [
        (number, path)
        for layer in absorbed
        for number, side in enumerate(live.sides)
        for path in storage.files_under(layer.side(folder, side).folder)
    ]
    if files:
        found = found.union(_stored_pieces(rows.sparkSession, files, layers, cutoff, live.lives))
    written = write_layers(found, layers, _without_zeros)
    added = StoredLayer(
        name=name,
        parts={side: layer.parts for side, layer in zip(live.sides, layers, strict=True)},
        entries=dict(zip(live.sides, written, strict=True)),
    )
    return Counted(cutoff=cutoff, layers=kept + [added] * any(written))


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
