"""Examples as shuffled Parquet shards of indices. Every arm of a backtest reads the same ones."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gace_core.model.arrays import to_arrow
from gace_core.model.features.space import SCORE_MARGIN, FeatureSpace
from gace_core.model.rankers.behaviour import BEHAVIOUR_COLUMNS
from gace_core.model.training.shards import Shards
from gace_core.spark.shards import write_shards

ROWS_PER_SHARD = 500_000
PLAIN_COLUMNS = ("row", "ad_index", "view", "key", "offset", "label", "sample_weight")


def row_identity() -> Column:
    """It depends neither on the label nor on how the input was split into files."""
    return F.xxhash64("user_id", "ad_id", "page_id", "time")


def offset_of(baseline_score: Column, space: FeatureSpace) -> Column:
    """The logit from which a row's score starts."""
    score = baseline_score * (1 - 2 * SCORE_MARGIN) + SCORE_MARGIN
    return F.coalesce(F.log(score / (1 - score)), F.lit(space.base_logit)).cast("float")


@dataclass(frozen=True)
class ClickShards:
    folder: str
    space: FeatureSpace
    reader: str

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def part(self, name: str, behaviour: bool = False, extra: Sequence[str] = ()) -> Shards:
        columns = [*PLAIN_COLUMNS, "categories", *extra]
        columns += ["numbers"] if self.space.scalers else []
        columns += BEHAVIOUR_COLUMNS if behaviour else []
        return Shards(self.path(name), columns, self.reader)

    def write(self, name: str, rows: DataFrame, workers: int, keep: Sequence[str] = ()) -> None:
        """Also stores the columns in `keep`, and a `row` number to join scores on."""
        space = self.space
        inputs = ["user_id", *space.vocabularies, *space.scalers]
        shards = workers * max(1, math.ceil(rows.count() / (workers * ROWS_PER_SHARD)))
        derived = {
            "key": F.pmod("order", F.lit(2**31 - 1)).cast("int"),
            "offset": offset_of(F.col("baseline_score"), space),
            "label": F.col("click").cast("float"),
            "sample_weight": F.col("weight").cast("float"),
            "row": F.monotonically_increasing_id(),
        }
        ordered = (
            rows.withColumn("order", row_identity())
            .repartition(shards, "order")
            .sortWithinPartitions("order", *inputs, "baseline_score", "weight", "click")
            .withColumns(derived)
        )
        carried = [*PLAIN_COLUMNS, *keep, *(c for c in BEHAVIOUR_COLUMNS if c in rows.columns)]

        def encode(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                encoded = {name: to_arrow(array) for name, array in space.encode(batch).items()}
                yield pa.RecordBatch.from_pydict({name: batch[name] for name in carried} | encoded)

        schema = [f"{name} {kind}" for name, kind in ordered.select(*carried).dtypes]
        schema += ["categories array<int>", *(["numbers array<float>"] if space.scalers else [])]
        needed = ordered.select(*dict.fromkeys([*carried, *inputs]))
        write_shards(needed.mapInArrow(encode, ", ".join(schema)), self.path(name))
