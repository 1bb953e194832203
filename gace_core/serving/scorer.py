"""A version's CTR model over Spark rows, on one snapshot of that version's vectors."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import FIELD_KINDS, Config
from gace_core.errors import InputError
from gace_core.model.arrays import record_batch, to_numpy
from gace_core.model.embedders.neighbourhoods import FULL_VIEW
from gace_core.model.features.space import FeatureSpace, field_columns
from gace_core.model.live.clock import Replay, Schedule, now
from gace_core.model.live.layers import Counted
from gace_core.model.live.statistics import Stores
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.behaviour import BEHAVIOUR_COLUMNS
from gace_core.model.rankers.network import SCORING_BATCH, ClickNetwork, reads_behaviour
from gace_core.model.stored_ranker import load_network, space_of
from gace_core.model.training.shards import Batch, Shards, map_by_ad
from gace_core.pipeline.counting.layers import counted_through
from gace_core.pipeline.ctr.examples import with_fields, with_profiles
from gace_core.pipeline.ctr.shards import LogReplay
from gace_core.registry.live import version_nodes
from gace_core.registry.versions import trained_until
from gace_core.serving.histories import with_histories
from gace_core.spark.log_rows import read_log
from gace_core.spark.shards import write_shards
from gace_core.spark.timeline import last_instant
from gace_core.storage.warehouse import Warehouse


def require_same_users(config: Config, manifest: Manifest) -> None:
    trained = Config.model_validate(manifest.configuration).users
    for kind in FIELD_KINDS if trained and manifest.ctr else ():
        if not field_columns(trained, kind).keys() <= field_columns(config.users, kind).keys():
            raise InputError(
                f"users.{kind}: the CTR model reads {getattr(trained, kind)}. Name them again, or "
                "train a new one with `gace run`."
            )


def with_ad_index(vectors: DataFrame, warehouse: Warehouse, manifest: Manifest) -> DataFrame:
    """The ads whose id the CTR model has learnt get their index; the others null."""
    pool = version_nodes(vectors.sparkSession, warehouse, manifest).where("has_history")
    return vectors.join(pool.select("ad_id", "ad_index"), "ad_id", "left")


def ad_vector(space: FeatureSpace) -> str:
    """The column of `embeddings` that a CTR model reads."""
    return "prior" if space.live else "embedding"


@dataclass(frozen=True)
class Model:
    """What a task needs to score."""

    folder: str
    vectors_folder: str
    ads: int
    sums_folder: str = field(compare=False)
    counted: Counted | None = field(compare=False)
    time: int = field(compare=False)
    """At which the scores hold."""

    @property
    def network(self) -> ClickNetwork:
        return _loaded(self)[0]

    @property
    def space(self) -> FeatureSpace:
        return _loaded(self)[1]

    def inputs(self, rows: pa.RecordBatch) -> Batch:
        """Those that `score` does not read from the sums. Keys' hashes are under their columns."""
        names, space = rows.schema.names, self.space
        inputs = space.encode(rows) | (space.live.hashes(rows) if space.live else {})
        inputs |= {
            name: to_numpy(rows[name]) for name in ("ad_index", *BEHAVIOUR_COLUMNS) if name in names
        }
        offsets = space.offsets(to_numpy(rows["baseline_score"]))
        return inputs | {"offset": offsets, "view": np.full(len(rows), FULL_VIEW)}

    def score(self, inputs: Batch) -> np.ndarray:
        network, space, stores = _loaded(self)
        if space.live and self.counted:
            inputs = space.live.as_of(stores, inputs, self.counted.cutoff, self.time)
        return network.score(inputs)


@lru_cache(maxsize=1)
def _loaded(model: Model) -> tuple[ClickNetwork, FeatureSpace, Stores]:
    """Once per worker process."""
    space = space_of(Manifest.load(model.folder))
    vectors = map_by_ad(model.vectors_folder, [ad_vector(space)], model.ads)[ad_vector(space)]
    stores = (
        model.counted.stores(model.sums_folder, space.live.sides)
        if model.counted and space.live
        else {}
    )
    return load_network(model.folder, vectors[:, None]), space, stores


@dataclass(frozen=True)
class Scorer:
    config: Config
    trained: Config
    """The configuration that the version was trained with."""
    manifest: Manifest
    model: Model
    ads: DataFrame
    """The rows of `embeddings`, with ad_index."""

    @classmethod
    def of(
        cls,
        config: Config,
        manifest: Manifest,
        vectors: DataFrame,
        cleanup: ExitStack,
        with_sums: bool = True,
    ) -> Self:
        spark, warehouse, space = (
            vectors.sparkSession,
            Warehouse(config.warehouse),
            space_of(manifest),
        )
        require_same_users(config, manifest)
        ads = with_ad_index(vectors, warehouse, manifest)
        unknown = ads.where(F.isnull("ad_index")).select("ad_id")
        added = manifest.pool - 1 + F.row_number().over(Window.orderBy("ad_id"))
        ads = ads.join(unknown.withColumn("added", added), "ad_id", "left")
        # A new name each time, since workers keep what they have loaded.
        folder = warehouse.scratch(f"scoring/{uuid.uuid4().hex}")
        cleanup.callback(storage.remove_folder, warehouse.scratch("scoring"))
        ads = ads.withColumn("ad_index", F.coalesce("ad_index", "added"))
        write_shards(
            ads.select("ad_id", "ad_index", "is_active", "is_warm", ad_vector(space)), folder
        )
        counted = counted_through(spark, config, manifest) if space.live and with_sums else None
        version, count = manifest.version, Shards(folder, []).rows()
        model = Model(
            warehouse.model(version), folder, count, warehouse.export(version), counted, now()
        )
        return cls(
            config,
            Config.model_validate(manifest.configuration),
            manifest,
            model,
            spark.read.parquet(folder),
        )

    @cached_property
    def warehouse(self) -> Warehouse:
        return Warehouse(self.config.warehouse)

    @cached_property
    def space(self) -> FeatureSpace:
        return space_of(self.manifest)

    @property
    def history(self) -> int:
        return self.trained.ctr.history * reads_behaviour(self.trained.ctr.model)

    def with_ads(self, rows: DataFrame) -> DataFrame:
        """Add ad_index, null for an ad without a vector, and the ad's fields."""
        rows = rows.join(self.ads.select("ad_id", "ad_index"), "ad_id", "left")
        return with_fields(
            rows, self.warehouse.table("ads").read(rows.sparkSession), self.trained.ads, "ad_id"
        )

    def with_users(self, rows: DataFrame, end: int | None = None) -> DataFrame:
        """Add the user's fields and behaviour. A frozen model's ends at `end`, or with the log."""
        rows = with_profiles(rows, self.warehouse, self.trained)
        if not self.history:
            return rows
        log, counted = read_log(rows.sparkSession, self.config), self.model.counted
        end = counted.cutoff if counted else end or last_instant(log) + 1
        return with_histories(rows, log, self.ads, self.history, self.space, end)

    def model_columns(self, rows: DataFrame) -> list[Column]:
        """All that `Model.inputs` reads. A field that the rows lack is unknown."""
        kinds = self.space.field_types | {"ad_id": "string", "baseline_score": "double"}
        given = {name: F.col(name) for name in rows.columns}
        if not self.trained.impressions.columns.baseline_score:
            given.pop("baseline_score", None)
        fields = [
            given.get(name, F.lit(None)).cast(kind).alias(name) for name, kind in kinds.items()
        ]
        return [*fields, *(given[name] for name in BEHAVIOUR_COLUMNS if name in given)]

    def scored(self, rows: DataFrame, keep: Sequence[str]) -> DataFrame:
        """`keep` and `score` as of now, from user_id, ad_id, page_id and any context fields."""
        model, rows = self.model, self.with_users(self.with_ads(rows))
        slim = rows.select(
            *self.model_columns(rows),
            F.coalesce("ad_index", F.lit(0)).alias("ad_index"),
            F.isnull("ad_index").alias("is_unknown"),
            F.struct(*keep).alias("kept"),
        )

        def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                scores = pa.array(
                    model.score(model.inputs(batch)), mask=to_numpy(batch["is_unknown"])
                )
                yield pa.RecordBatch.from_arrays(
                    [*batch["kept"].flatten(), scores], [*keep, "score"]
                )

        return slim.mapInArrow(
            score, rows.select(*keep, F.lit(0.0).alias("score")).schema.toNullable()
        )

    def replayed(self, is_wanted: Column) -> DataFrame:
        """identity and score of those rows of the log, each as of the last refresh before it."""
        model, log = self.model, read_log(self.ads.sparkSession, self.config)
        rows = with_profiles(self.with_ads(log), self.warehouse, self.trained).dropna(
            subset="ad_index"
        )
        rows = rows.withColumn("is_wanted", is_wanted)
        if not self.trained.impressions.columns.baseline_score:
            rows = rows.withColumn("baseline_score", F.lit(None).cast("double"))

        def score(
            table: pa.Table, inputs_of: Callable[[pa.Table], Batch]
        ) -> Iterator[pa.RecordBatch]:
            wanted = table.filter(table["is_wanted"])
            for start in range(0, len(wanted), SCORING_BATCH):
                own = wanted[start : start + SCORING_BATCH]
                scores = model.network.score(
                    inputs_of(own) | {"view": np.full(len(own), FULL_VIEW)}
                )
                yield record_batch({"identity": to_numpy(own["identity"]), "score": scores})

        deployed, live = trained_until(self.warehouse, self.manifest) + 1, self.space.live
        replay = Replay(Schedule.of(self.trained), deployed, live.span if live else 0)
        folder = f"{model.vectors_folder}-sums"
        return LogReplay(self.space, replay, self.history).mapped(
            rows, 1, folder, score, "identity bigint, score double"
        )
