"""Examples as shuffled Parquet shards of indices. Every arm of a backtest reads the same ones."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.model.arrays import to_arrow, to_bytes, to_numpy
from gace_core.model.features.space import FeatureSpace
from gace_core.model.live.clock import Replay
from gace_core.model.live.examples import Replayer, sums_in_time
from gace_core.model.live.signals import FASHION, VIEWERS
from gace_core.model.live.statistics import SIDES, Stores
from gace_core.model.live.sums import Layer
from gace_core.model.rankers.behaviour import BEHAVIOUR_COLUMNS
from gace_core.model.rankers.network import LIVE_COLUMNS
from gace_core.model.training.shards import Batch, Shards
from gace_core.readers.values import NO_USER
from gace_core.spark.sums import layer_for, pieces_of_rows, write_layers
from gace_core.training.ctr.signals import write_viewers
from gace_core.warehouse.log_rows import LOG_COLUMNS, is_excess

ROWS_PER_SHARD = 250_000
# Workers share out and shuffle whole row groups, so this bounds their memory.
ROWS_PER_GROUP = 32_768
# A part whose rows only count in the statistics of others.
UNWRITTEN = "unwritten"
PLAIN_COLUMNS = ("row", "ad_index", "view", "key", "offset", "label", "sample_weight", "exposure")
# The rows of `known_before` have these too.
OUTCOME_COLUMNS = ("value", "watched", "readings")
# Rows with one identity can still differ in these, and must come in the same order in every run.
TIE_BREAKERS = ("baseline_score", "weight", "impressions", "click", "repeat", "exposure")


@dataclass(frozen=True)
class LogReplay:
    """Gives rows of the log their inputs as of their own time. One task has all of a user's."""

    space: FeatureSpace
    replay: Replay
    history: int
    """How many clicks a history has; 0 for none."""
    config: Config
    earlier: Stores = field(default_factory=dict)
    """The sums of the log before the rows that it is given."""
    profiles: DataFrame | None = None
    """user_id and the users' fields, where the rows lack them."""
    factors: str = ""
    """For statistics with signals, the folder of the ads' factors."""

    def mapped(
        self,
        rows: DataFrame,
        workers: int,
        folder: str,
        work: Callable[[pa.Table, Replayer], Iterator[pa.RecordBatch]],
        schema: str,
    ) -> DataFrame:
        """`work` gets a task's rows in the order of `identity`, and the replayer for them.

        All the rows count in statistics and histories. Shared sums are left in `folder`.
        """
        space, count = self.space, rows.count()
        layers = self._written_layers(rows, count, folder) if space.live else {}
        shared = layers.pop(SIDES[0], Layer(folder, 1))
        others = {side: [layer, *self.earlier.get(side, [])] for side, layer in layers.items()}
        replayer = Replayer(
            space, self.replay, shared, self.history, {**self.earlier, **others}, self.config
        )

        # Rows without a user spread over the tasks, and meet no profile.
        nobody = F.concat(F.lit("\0"), F.col("identity").cast("string"))
        owner = F.when(F.col("user_id") == NO_USER, nobody).otherwise(F.col("user_id"))
        tasks = workers * max(1, math.ceil(count / (workers * ROWS_PER_SHARD)))
        rows = rows.withColumn("owner", owner).repartition(tasks, "owner")
        # Between the two, since Spark may replace a shuffle that directly feeds a join.
        rows = rows.withColumn("draw", F.coalesce("request", "identity"))
        if self.profiles:  # Joined only now, they need not travel with every row.
            profiles = self.profiles.withColumnRenamed("user_id", "owner").hint("shuffle_hash")
            rows = rows.join(profiles, "owner", "left")
        ties = [name for name in (*space.field_types, *TIE_BREAKERS) if name in rows.columns]
        order = [(name, "ascending") for name in ("identity", *ties)]

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            if held := list(batches):
                table = pa.Table.from_batches(held).combine_chunks().sort_by(order)
                held.clear()
                yield from work(table, replayer)

        return rows.drop("owner").mapInArrow(run, schema)

    def _written_layers(self, rows: DataFrame, count: int, folder: str) -> dict[str, Layer]:
        """Write the running sums of all sides but the users' keys, which each task sums."""
        space, replay, live, stores, numbers = (
            self.space,
            self.replay,
            self.space.live,
            self.earlier,
            {},
        )
        assert live
        if (signals := space.signals) and not self.earlier:
            numbers[VIEWERS] = replace(
                layer_for(f"{folder}/{VIEWERS}", count, VIEWERS), is_of_one_refresh=True
            )
            write_viewers(rows, signals, self.factors, numbers[VIEWERS])
            stores = {VIEWERS: [numbers[VIEWERS]]}
        sides = [side for side in live.sides if side != SIDES[1]]
        layers = [
            layer_for(f"{folder}/{side}", 0 if side == FASHION else count * live.keys_per_row(side))
            for side in sides
        ]
        further = [*(OUTCOME_COLUMNS if space.conversions else ()), *["prior"] * live.reads_content]
        summed_pieces = pieces_of_rows(
            rows.select(*LOG_COLUMNS, *further, *live.attributes),
            layers,
            lambda table: [sums_in_time(live, replay, table, side, stores) for side in sides],
        )
        write_layers(
            summed_pieces, layers, lambda number, sums: sums.running(live.lives_of(sides[number]))
        )
        return dict(zip(sides, layers, strict=True)) | numbers


@dataclass(frozen=True)
class ClickShards:
    folder: str
    space: FeatureSpace
    reader: str

    def frozen(self) -> Self:
        """The same rows, for a model without live statistics."""
        return replace(self, space=self.space.frozen())

    def plain(self) -> Self:
        """The same rows, for a model without signals."""
        live = self.space.live
        return replace(self, space=self.space.with_statistics(live.plain())) if live else self

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def part(self, name: str, behaviour: bool = False, extra: Sequence[str] = ()) -> Shards:
        columns = [*PLAIN_COLUMNS, *self.space.inputs, *extra]
        columns += LIVE_COLUMNS if self.space.live else []
        columns += ["signals"] if self.space.signals else []
        columns += BEHAVIOUR_COLUMNS if behaviour else []
        return Shards(self.path(name), columns, self.reader)

    def write(
        self,
        rows: DataFrame,
        parts: Mapping[str, Column],
        replay: LogReplay,
        workers: int,
        keep: Mapping[str, Sequence[str]],
    ) -> None:
        """Each part's rows, with a `row` number to join scores on and its columns in `keep`."""
        part = F.coalesce(*(F.when(is_in, name) for name, is_in in parts.items()))
        names, live, timeline = (
            [name for name in parts if name != UNWRITTEN],
            self.space.live,
            f"{self.folder}/_timeline",
        )

        def write(table: pa.Table, replayer: Replayer) -> Iterator[pa.RecordBatch]:
            task, inputs_of = TaskContext.get(), replayer.on(table)
            number = task.partitionId() if task else 0

            def groups(name: str) -> Iterator[pa.RecordBatch]:
                places = np.flatnonzero(to_numpy(pc.equal(table["part"], name)))
                for start in range(0, len(places), ROWS_PER_GROUP):
                    group_places = places[start : start + ROWS_PER_GROUP]
                    group = table.take(group_places)
                    columns = (
                        inputs_of(group) | _labels(group) | {"row": (number << 32) + group_places}
                    )
                    kept = {column: group[column].combine_chunks() for column in keep.get(name, ())}
                    if live and kept:
                        columns |= replayer.as_served(group)
                    if live:
                        kept["sums"] = to_bytes(columns.pop("sums"))
                    yield pa.RecordBatch.from_pydict(
                        {column: to_arrow(array) for column, array in columns.items()} | kept
                    )

            for name in names:
                path = f"{self.path(name)}/part-{number:05}.parquet"
                storage.write_parquet(
                    path, groups(name), use_dictionary=False, write_statistics=False
                )
            return iter(())

        with ExitStack() as cleanup:
            storage.remove_folder(self.folder)
            cleanup.callback(storage.remove_folder, timeline)
            rows = rows.withColumns({"part": part, "is_excess": is_excess()})
            rows = rows.where(F.isnotnull("part")).drop("seen")
            replay.mapped(rows, workers, timeline, write, "nothing int").collect()


def _labels(rows: pa.Table) -> Batch:
    """A total is one row, with the loss of all its impressions."""
    clicks, shown, weight = (to_numpy(rows[name]) for name in ("click", "impressions", "weight"))
    return {
        "view": to_numpy(rows["view"]),
        "key": (to_numpy(rows["identity"]) % (2**31 - 1)).astype(np.int32),
        "exposure": to_numpy(rows["exposure"]).astype(np.float32),
        "label": (clicks / shown).astype(np.float32),
        "sample_weight": (weight * shown * ~to_numpy(rows["is_excess"])).astype(np.float32),
    }
