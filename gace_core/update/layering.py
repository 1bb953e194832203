"""Writes rows into a version's sums, as one more layer that absorbs the small ones."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.model.live.layers import Counted, StoredLayer
from gace_core.model.live.signals import AUDIENCE, FASHION, TASTE, VIEWERS, SignalStatistics
from gace_core.model.live.statistics import SIDES, LiveStatistics, Stores
from gace_core.model.live.sums import Layer, Sums, mapped_sums
from gace_core.spark.caching import cached
from gace_core.spark.sums import SENT, layer_for, paths_in, send, write_layers
from gace_core.spark.tasks import ROWS_PER_TASK, Spread, map_tables, task_for_each
from gace_core.storage.blocks import ROUNDING
from gace_core.update.block_layers import absorbed_count, new_layer_name

# It gives rows the columns that the statistics read of their ads.
Described = Callable[[pa.Table], pa.Table]


@dataclass(frozen=True)
class _NewLayer:
    folder: str
    name: str
    sides: dict[str, Layer]

    @classmethod
    def of(cls, folder: str, entries: dict[str, int]) -> Self:
        name = new_layer_name("sums")
        sides = {side: layer_for(f"{folder}/{name}/{side}", n, side) for side, n in entries.items()}
        return cls(folder, name, sides)

    def send_rows(
        self, rows: pa.Table, live: LiveStatistics, cutoff: int, viewers: Stores
    ) -> Iterator[pa.RecordBatch]:
        for layer, side in zip(self.sides.values(), live.sides, strict=True):
            yield send(live.sums_of(rows, side, np.full(len(rows), cutoff), viewers), layer)

    def write(self, spark: SparkSession, sent: Sequence[str]) -> StoredLayer:
        written = write_layers(spark, sent, list(self.sides.values()), _without_zeros)
        return StoredLayer(
            name=self.name,
            parts={side: layer.parts for side, layer in self.sides.items()},
            entries=dict(zip(self.sides, written, strict=True)),
            size=storage.total_size(f"{self.folder}/{self.name}"),
        )


@dataclass(frozen=True)
class Sizes:
    """How many rows there are, and about how many users and pairs of an ad and a page."""

    rows: int
    users: int
    placements: int

    @classmethod
    def of(cls, rows: DataFrame) -> Self:
        distinct = map(F.approx_count_distinct, [F.col("user_id"), F.xxhash64("ad_id", "page_id")])
        return cls(*rows.agg(F.count("*"), *distinct).collect()[0])

    def entries(self, live: LiveStatistics) -> dict[str, int]:
        """Return about how many keys each side gets."""
        keyed = {
            SIDES[0]: self.placements,
            AUDIENCE: self.placements,
            TASTE: self.users,
            FASHION: 1,
        }
        return {side: keyed.get(side, self.rows) * live.keys_per_row(side) for side in live.sides}

    def spread(self, live: LiveStatistics) -> Spread:
        return Spread.by_user(self.rows, live.has_users)


def of_whole_log(
    cutoff: int,
    rows: DataFrame,
    described: Described,
    sizes: Sizes,
    live: LiveStatistics,
    folder: str,
    factors: str,
) -> Counted:
    """Count a log from its start. The users' numbers then stay until it is next counted so."""
    counts = _NewLayer.of(folder, sizes.entries(live))
    signals = live.since_training() if isinstance(live, SignalStatistics) else None
    numbers = _NewLayer.of(folder, {VIEWERS: sizes.users})

    def send_all(table: pa.Table) -> Iterator[pa.RecordBatch]:
        table, viewers = live.with_hashes(described(table)), []
        if signals:
            viewers.append(signals.viewer_numbers(table, factors))
            yield send(viewers[0], numbers.sides[VIEWERS])
        # One user may have millions of rows, whose sums would not fit in memory together.
        for start in range(0, len(table), 2 * ROWS_PER_TASK):
            some = table.slice(start, 2 * ROWS_PER_TASK)
            yield from counts.send_rows(some, live, cutoff, {VIEWERS: viewers})

    sent = paths_in(map_tables(sizes.spread(live)(rows), send_all, SENT))
    layers = [numbers.write(rows.sparkSession, sent)] if signals else []
    return _with_layer(cutoff, layers, counts.write(rows.sparkSession, sent))


def with_rows(
    counted: Counted, rows: DataFrame, described: Described, live: LiveStatistics, folder: str
) -> Counted:
    spark = rows.sparkSession
    kept = list(counted.layers)
    cutoff = counted.cutoff
    with ExitStack() as cleanup:
        rows = cached(rows, cleanup)
        if not (sizes := Sizes.of(rows)).rows:
            return counted
        entries, absorbed = sizes.entries(live), []
        of_rows = [sum(layer.entries.values()) for layer in kept if VIEWERS not in layer.entries]
        for _ in range(absorbed_count(of_rows, sum(entries.values()))):
            absorbed.append(kept.pop())
            entries = {side: size + absorbed[-1].entries[side] for side, size in entries.items()}
        new, viewers = _NewLayer.of(folder, entries), counted.stores(counted.paths_in(folder), [])

        def send_rows(table: pa.Table) -> Iterator[pa.RecordBatch]:
            return new.send_rows(live.with_hashes(described(table)), live, cutoff, viewers)

        def send_stored(side_and_path: tuple[str, str]) -> Iterator[pa.RecordBatch]:
            side, path = side_and_path
            yield send(mapped_sums(path).decayed_to(cutoff, live.lives_of(side)), new.sides[side])

        files = [
            (side, path)
            for layer in absorbed
            for side in live.sides
            for path in storage.files_under(f"{folder}/{layer.name}/{side}")
        ]
        sent = map_tables(rows, send_rows, SENT, at_once=ROWS_PER_TASK)
        sent = sent.union(task_for_each(spark, files, send_stored, SENT)) if files else sent
        return _with_layer(cutoff, kept, new.write(spark, paths_in(sent)))


def _with_layer(cutoff: int, kept: list[StoredLayer], added: StoredLayer) -> Counted:
    return Counted(cutoff=cutoff, layers=[*kept, added] if any(added.entries.values()) else kept)


def _without_zeros(_: int, sums: Sums) -> Sums:
    return sums.take(abs(sums.values).max(axis=1) > ROUNDING)
