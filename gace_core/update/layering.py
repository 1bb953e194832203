"""Writes rows into a version's sums, as one more layer that absorbs the small ones."""

import uuid
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.model.live.layers import Counted, StoredLayer
from gace_core.model.live.signals import AUDIENCE, FASHION, VIEWERS, SignalStatistics
from gace_core.model.live.statistics import SIDES, LiveStatistics
from gace_core.model.live.sums import Layer, Sums, mapped_sums
from gace_core.spark.sums import (
    PIECES,
    ROWS_PER_PASS,
    layer_for,
    pieces,
    pieces_of_rows,
    write_layers,
)
from gace_core.training.ctr.signals import write_viewers

LAYER = "sums"
# A layer is absorbed by one of a quarter of its size, or if it is small. So they stay few.
GROWTH, SMALL_LAYER = 4, 200_000
MOST_SENT_PER_KEPT = 3
# What is left of a row that was added and taken away again.
ROUNDING = 1e-6


def viewers_layer(log: DataFrame, live: SignalStatistics, factors: str, folder: str) -> StoredLayer:
    """Write every user's numbers. They stay as they are until the log is next counted anew."""
    users, row_count = log.agg(F.approx_count_distinct("user_id"), F.count("*")).collect()[0]
    name = _new_name()
    layer = layer_for(f"{folder}/{name}/{VIEWERS}", sizing_count(users, row_count), VIEWERS)
    entries = write_viewers(log, live.since_training(), factors, layer)
    size = storage.total_size(f"{folder}/{name}")
    return StoredLayer(
        name=name, parts={VIEWERS: layer.parts}, entries={VIEWERS: entries}, size=size
    )


def with_rows(counted: Counted, rows: DataFrame, live: LiveStatistics, folder: str) -> Counted:
    counts = rows.agg(F.approx_count_distinct(F.xxhash64("ad_id", "page_id")), F.count("*"))
    placements, row_count = counts.collect()[0]
    if not row_count:
        return counted
    of_ads = sizing_count(placements, row_count)
    sides, sizes = live.sides, {SIDES[0]: of_ads, AUDIENCE: of_ads, FASHION: 1}
    entries = {side: sizes.get(side, row_count) * live.keys_per_row(side) for side in sides}
    kept, absorbed, cutoff = list(counted.layers), [], counted.cutoff
    while kept and VIEWERS not in kept[-1].entries:
        if sum(kept[-1].entries.values()) > max(SMALL_LAYER, GROWTH * sum(entries.values())):
            break
        absorbed.append(kept.pop())
        entries = {side: count + absorbed[-1].entries[side] for side, count in entries.items()}

    name, viewers = _new_name(), counted.stores(counted.paths_in(folder), [])
    layers = [layer_for(f"{folder}/{name}/{side}", entries[side], side) for side in sides]

    def sums_of(table: pa.Table) -> list[Sums]:
        return [live.sums_of(table, side, np.full(len(table), cutoff), viewers) for side in sides]

    summed_pieces = pieces_of_rows(rows, layers, sums_of)
    files = [
        (number, path)
        for layer in absorbed
        for number, side in enumerate(sides)
        for path in storage.files_under(f"{folder}/{layer.name}/{side}")
    ]
    if files:
        lives = list(map(live.lives_of, sides))
        summed_pieces = summed_pieces.union(
            _stored_pieces(rows.sparkSession, files, layers, cutoff, lives)
        )
    written = write_layers(summed_pieces, layers, _without_zeros)
    added = StoredLayer(
        name=name,
        parts={side: layer.parts for side, layer in zip(sides, layers, strict=True)},
        entries=dict(zip(sides, written, strict=True)),
        size=storage.total_size(f"{folder}/{name}"),
    )
    return Counted(cutoff=cutoff, layers=[*kept, added] if any(written) else kept)


def sizing_count(keys: int, rows: int) -> int:
    """Return the keys by which to size a layer's parts.

    Every pass over rows sends its keys again, and Arrow holds at most 2 GB of a part's pieces.
    """
    sent = min(rows, keys * (1 + rows // ROWS_PER_PASS))
    return max(keys, sent // MOST_SENT_PER_KEPT)


def _new_name() -> str:
    """Each layer has a new one, since readers keep what they have mapped."""
    return f"{LAYER}-{uuid.uuid4().hex[:12]}"


def _stored_pieces(
    spark: SparkSession,
    files: list[tuple[int, str]],
    layers: list[Layer],
    cutoff: int,
    lives: list[np.ndarray],
) -> DataFrame:
    def read(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number, path in (files[at] for batch in batches for at in batch["id"].to_pylist()):
            stored = mapped_sums(path)
            for start in range(0, len(stored), ROWS_PER_PASS):
                some = stored.take(slice(start, start + ROWS_PER_PASS))
                yield from pieces(some.decayed_to(cutoff, lives[number]), number, layers[number])

    return spark.range(len(files), numPartitions=len(files)).mapInArrow(read, PIECES)


def _without_zeros(_: int, sums: Sums) -> Sums:
    return sums.take(abs(sums.values).max(axis=1) > ROUNDING)
