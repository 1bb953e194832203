"""Examples as shuffled Parquet shards of indices. Every arm of a backtest reads the same ones."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.model.arrays import to_arrow, to_bytes, to_numpy
from gace_core.model.features.space import FeatureSpace
from gace_core.model.inputs import LIVE_COLUMNS
from gace_core.model.live.examples import Replayer
from gace_core.model.rankers.behaviour import BEHAVIOUR_COLUMNS
from gace_core.model.training.shards import Batch, Shards
from gace_core.spark.tasks import task_number
from gace_core.training.ctr.replay import LogReplay
from gace_core.warehouse.log_rows import is_excess

# Workers share out and shuffle whole row groups, so this bounds their memory.
ROWS_PER_GROUP = 32_768
MOST_TINY_ROWS = 1_000_000
# A part whose rows only count in the statistics of others.
UNWRITTEN = "unwritten"
PLAIN_COLUMNS = ("row", "ad_index", "view", "key", "offset", "label", "sample_weight", "exposure")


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

    @property
    def are_tiny(self) -> bool:
        return self.part("").rows() <= MOST_TINY_ROWS

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def part(self, name: str, behaviour: bool = False, extra: Sequence[str] = ()) -> Shards:
        columns = [*PLAIN_COLUMNS, *self.space.inputs, *extra]
        columns += LIVE_COLUMNS if self.space.live else []
        columns += ["loss_share"] if self.space.live and self.space.live.huge_ads else []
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
        names = [name for name in parts if name != UNWRITTEN]
        live = self.space.live
        timeline = f"{self.folder}/_timeline"

        def write(table: pa.Table, replayer: Replayer) -> Iterator[pa.RecordBatch]:
            number, inputs_of = task_number(), replayer.on(table)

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
                    if live and live.huge_ads:
                        columns["loss_share"] = live.shares_of(group)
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
    if "new_share" in rows.column_names:  # A warm start has learnt the rest before.
        weight = weight * to_numpy(rows["new_share"])
    return {
        "view": to_numpy(rows["view"]),
        "key": (to_numpy(rows["identity"]) % (2**31 - 1)).astype(np.int32),
        "exposure": to_numpy(rows["exposure"]).astype(np.float32),
        "label": (clicks / shown).astype(np.float32),
        "sample_weight": (weight * shown * ~to_numpy(rows["is_excess"])).astype(np.float32),
    }
