"""A version's CTR model over Spark rows, on one snapshot of that version's vectors."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config, InputWithFeatures
from gace_core.errors import InputError
from gace_core.model.arrays import to_numpy
from gace_core.model.embedders.neighbourhoods import FULL_VIEW
from gace_core.model.features.space import FeatureSpace, field_columns
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.behaviour import BEHAVIOUR_COLUMNS
from gace_core.model.rankers.network import ClickNetwork, reads_behaviour
from gace_core.model.stored_ranker import load_network, space_of
from gace_core.model.training.shards import Batch, Shards, map_by_ad
from gace_core.pipeline.ctr.behaviour import with_behaviour
from gace_core.pipeline.ctr.shards import offset_of
from gace_core.registry.live import version_nodes
from gace_core.spark.shards import write_shards
from gace_core.storage.warehouse import Warehouse


def require_same_users(config: Config, manifest: Manifest) -> None:
    trained = Config.model_validate(manifest.configuration).users
    for kind in ("categorical", "numeric") if trained and manifest.ctr else ():
        if not field_columns(trained, kind).keys() <= field_columns(config.users, kind).keys():
            raise InputError(
                f"users.{kind}: the CTR model reads {getattr(trained, kind)}. Name them again, or "
                "train a new one with `gace run`."
            )


def with_ad_index(vectors: DataFrame, warehouse: Warehouse, manifest: Manifest) -> DataFrame:
    """The ads whose id the CTR model has learnt get their index; the others null."""
    pool = version_nodes(vectors.sparkSession, warehouse, manifest).where("has_history")
    return vectors.join(pool.select("ad_id", "ad_index"), "ad_id", "left")


def with_fields(
    rows: DataFrame, warehouse: Warehouse, source: InputWithFeatures | None, key: str
) -> DataFrame:
    if not (source and (fields := field_columns(source))):
        return rows
    table = warehouse.table(source.table).read(rows.sparkSession)
    named = table.select(key, *(F.col(name).alias(field) for field, name in fields.items()))
    return rows.join(named, key, "left")


def with_histories(
    rows: DataFrame, log: DataFrame, ads: DataFrame, length: int, click_rate: float
) -> DataFrame:
    """Add each user's behaviour before `time`, on these ads and with their `ad_index`."""
    log = log.join(ads.select("ad_id", "ad_index"), "ad_id")
    events = log.select("user_id", "time", "ad_id", "ad_index", "click")
    events = events.unionByName(rows.select("user_id", "time").distinct(), allowMissingColumns=True)
    found = with_behaviour(events, F.isnotnull("click"), length, click_rate)
    found = found.where(F.isnull("click")).select("user_id", "time", *BEHAVIOUR_COLUMNS)
    return rows.join(found, ["user_id", "time"])


@dataclass(frozen=True)
class Model:
    """What a task needs to score."""

    folder: str
    vectors_folder: str
    ads: int

    @property
    def network(self) -> ClickNetwork:
        return _loaded(self)[0]

    def inputs(self, rows: pa.RecordBatch) -> Batch:
        plain = [
            name for name in ("ad_index", "offset", *BEHAVIOUR_COLUMNS) if name in rows.schema.names
        ]
        inputs = _loaded(self)[1].encode(rows) | {name: to_numpy(rows[name]) for name in plain}
        return inputs | {"view": np.full(len(rows), FULL_VIEW)}


@lru_cache(maxsize=1)
def _loaded(model: Model) -> tuple[ClickNetwork, FeatureSpace]:
    """Once per worker process."""
    vectors = map_by_ad(model.vectors_folder, ["embedding"], model.ads)["embedding"]
    return load_network(model.folder, vectors[:, None]), space_of(Manifest.load(model.folder))


@dataclass(frozen=True)
class Scorer:
    warehouse: Warehouse
    trained: Config
    """The configuration that the version was trained with."""
    space: FeatureSpace
    model: Model
    ads: DataFrame
    """The rows of `embeddings`, with ad_index."""

    @classmethod
    def of(cls, config: Config, manifest: Manifest, vectors: DataFrame, cleanup: ExitStack) -> Self:
        warehouse, space = Warehouse(config.warehouse), space_of(manifest)
        require_same_users(config, manifest)
        ads = with_ad_index(vectors, warehouse, manifest)
        unknown = ads.where(F.isnull("ad_index")).select("ad_id")
        added = manifest.pool - 1 + F.row_number().over(Window.orderBy("ad_id"))
        ads = ads.join(unknown.withColumn("added", added), "ad_id", "left")
        # A new name each time, since workers keep what they have loaded.
        folder = warehouse.scratch(f"scoring/{uuid.uuid4().hex}")
        cleanup.callback(storage.remove_folder, warehouse.scratch("scoring"))
        write_shards(ads.withColumn("ad_index", F.coalesce("ad_index", "added")), folder)
        model = Model(warehouse.model(manifest.version), folder, Shards(folder, []).rows())
        trained = Config.model_validate(manifest.configuration)
        return cls(warehouse, trained, space, model, vectors.sparkSession.read.parquet(folder))

    def with_ads(self, rows: DataFrame) -> DataFrame:
        """Add ad_index, null for an ad without a vector, and the ad's fields."""
        rows = rows.join(self.ads.select("ad_id", "ad_index"), "ad_id", "left")
        return with_fields(rows, self.warehouse, self.trained.ads, "ad_id")

    def with_users(self, rows: DataFrame) -> DataFrame:
        """Add the user's fields and, for a model that reads it, their behaviour before `time`."""
        rows = with_fields(rows, self.warehouse, self.trained.users, "user_id")
        if not reads_behaviour(self.trained.ctr.model):
            return rows
        log = self.warehouse.table("impressions").read(rows.sparkSession)
        return with_histories(rows, log, self.ads, self.trained.ctr.history, self.space.click_rate)

    def model_columns(self, rows: DataFrame) -> list[Column]:
        """All that `Model.inputs` reads. A field that the rows lack is unknown."""
        kinds = dict.fromkeys(["user_id", *self.space.vocabularies], "string")
        kinds |= dict.fromkeys(self.space.scalers, "double")
        given = {name: F.col(name) for name in rows.columns}
        fields = [
            given.get(name, F.lit(None)).cast(kind).alias(name) for name, kind in kinds.items()
        ]
        has_baseline = self.trained.impressions.columns.baseline_score
        baseline = F.col("baseline_score") if has_baseline else F.lit(None).cast("double")
        behaviour = [given[name] for name in BEHAVIOUR_COLUMNS if name in given]
        return [*fields, *behaviour, offset_of(baseline, self.space).alias("offset")]

    def scored(self, rows: DataFrame, keep: Sequence[str]) -> DataFrame:
        """`keep` and `score`, from user_id, ad_id, page_id, time and any context fields."""
        model, rows = self.model, self.with_users(self.with_ads(rows.drop(*BEHAVIOUR_COLUMNS)))
        slim = rows.select(
            *self.model_columns(rows),
            F.coalesce("ad_index", F.lit(0)).alias("ad_index"),
            F.isnull("ad_index").alias("is_unknown"),
            F.struct(*keep).alias("kept"),
        )

        def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                scores = pa.array(
                    model.network.score(model.inputs(batch)), mask=to_numpy(batch["is_unknown"])
                )
                yield pa.RecordBatch.from_arrays(
                    [*batch["kept"].flatten(), scores], [*keep, "score"]
                )

        return slim.mapInArrow(
            score, rows.select(*keep, F.lit(0.0).alias("score")).schema.toNullable()
        )
