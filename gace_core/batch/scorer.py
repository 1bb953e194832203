"""A version's CTR model over Spark rows, on one snapshot of that version's vectors."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.embedding import own_statistics
from gace_core.batch.histories import with_histories
from gace_core.batch.task_model import OPTIONAL_COLUMNS, Model, ad_vector
from gace_core.config import FIELD_KINDS, Config
from gace_core.errors import InputError
from gace_core.model.arrays import record_batch, to_numpy
from gace_core.model.embedders.neighbourhoods import FULL_VIEW
from gace_core.model.features.interaction import FOLDS, Count
from gace_core.model.features.space import FeatureSpace, field_columns
from gace_core.model.live.clock import Replay, Schedule, now
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.network import SCORING_BATCH, reads_behaviour
from gace_core.model.stored_ranker import effect_variance, space_of
from gace_core.model.training.shards import Batch, Shards
from gace_core.spark.parquet import read_parquet
from gace_core.spark.shards import write_shards
from gace_core.spark.timeline import last_instant
from gace_core.train.ctr.examples import with_fields, with_profiles
from gace_core.train.ctr.shards import LogReplay
from gace_core.update.counting import counted_through
from gace_core.update.log_changes import known_between, period_of, trained_sums
from gace_core.warehouse.live import version_nodes
from gace_core.warehouse.log_rows import read_log
from gace_core.warehouse.tables import Warehouse
from gace_core.warehouse.versions import ctr_trained_until, stored_calibration

RESULTS = ("score", "uncertainty", "shift")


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
        for_replay: bool = False,
    ) -> Self:
        """A replay makes its own sums, and may train on either of an ad's vectors."""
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
        folder = warehouse.scratch(f"scoring-{uuid.uuid4().hex}")
        cleanup.callback(storage.remove_folder, folder)
        ads = ads.withColumn("ad_index", F.coalesce("ad_index", "added"))
        kept = ["embedding", "prior"] if for_replay else [ad_vector(space)]
        ads = ads.withColumn("prior", F.coalesce("prior", "embedding"))
        write_shards(
            ads.select("ad_id", "ad_index", "is_active", "is_warm", *kept), f"{folder}/ads"
        )
        has_sums, home = space.live and not for_replay, warehouse.model(manifest.version)
        model = Model(
            folder=home,
            vectors_folder=f"{folder}/ads",
            ads=manifest.pool + Shards(f"{folder}/ads", []).rows(),
            sums_folder=warehouse.export(manifest.base_version),
            counted=counted_through(spark, config, manifest) if has_sums else None,
            calibration=stored_calibration(warehouse, manifest),
            effect_variance=effect_variance(home),
            time=now(),
        )
        return cls(
            config,
            Config.model_validate(manifest.configuration),
            manifest,
            model,
            read_parquet(spark, model.vectors_folder),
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
        """Add ad_index and is_warm, null for an ad without a vector, and the ad's fields."""
        rows = rows.join(self.ads.select("ad_id", "ad_index", "is_warm"), "ad_id", "left")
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
        return [*fields, *(given[name] for name in OPTIONAL_COLUMNS if name in given)]

    def scored(self, rows: DataFrame, keep: Sequence[str], end: int | None = None) -> DataFrame:
        """`keep` and what `Model.score` gives, from user_id, ad_id, page_id and any context."""
        model, rows = self.model, self.with_users(self.with_ads(rows), end)
        kept = rows.select(*keep, *(F.lit(0.0).alias(name) for name in RESULTS))
        rows = rows.withColumns({"is_unknown": F.isnull("ad_index"), "kept": F.struct(*keep)})
        rows = rows.fillna({"ad_index": 0, "is_warm": False})
        if not self.space.live:
            counts = own_statistics(rows.sparkSession, self.warehouse, self.manifest)
            none = F.array_repeat(F.lit(0).cast("float"), FOLDS * len(Count))
            rows = rows.join(counts, "ad_id", "left").withColumn(
                "ad_counts", F.coalesce("_counts", none)
            )

        def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                found, is_unknown = model.score(model.inputs(batch)), to_numpy(batch["is_unknown"])
                results = (pa.array(found[name], mask=is_unknown) for name in RESULTS)
                yield pa.RecordBatch.from_arrays(
                    [*batch["kept"].flatten(), *results], [*keep, *RESULTS]
                )

        slim = rows.select(*self.model_columns(rows), "is_unknown", "kept")
        return slim.mapInArrow(score, kept.schema.toNullable())

    def replay(self, log: DataFrame, shifts: DataFrame | None) -> tuple[DataFrame, LogReplay]:
        """For the rows after its CTR model's: all of the log that they need, and their replay."""
        live, period, earlier = self.space.live, period_of(self.manifest), None
        deployed = ctr_trained_until(self.warehouse, self.manifest) + period + 1
        if live and not self.history and (counted := trained_sums(self.warehouse, self.manifest)):
            earlier = counted.stores(self.model.sums_folder, live.sides)
        if earlier or not (live or self.history):
            log = log.where(known_between(deployed, None, period, self.config.timezone))
        rows = with_profiles(self.with_ads(log), self.warehouse, self.trained).dropna(
            subset="ad_index"
        )
        if not self.trained.impressions.columns.baseline_score:
            rows = rows.withColumn("baseline_score", F.lit(None).cast("double"))
        replay = Replay(Schedule.of(self.trained), deployed, live.span if live else 0)
        if shifts is not None:
            own = F.coalesce("shifts", F.lit([0, 0])).cast("array<float>")
            added = {"shifts": own, "warm_after": F.lit(self.config.nightly.warm_after)}
            rows = rows.join(shifts, ["day", "page_id"], "left").withColumns(added)
        return rows, LogReplay(self.space, replay, self.history, earlier or {})

    def replayed(self, is_wanted: Column, shifts: DataFrame | None = None) -> DataFrame:
        """identity and score of those later rows, each as of the last refresh before it."""
        model, (rows, replay) = (
            self.model,
            self.replay(read_log(self.ads.sparkSession, self.config), shifts),
        )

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

        rows, folder = rows.withColumn("is_wanted", is_wanted), f"{model.vectors_folder}-sums"
        return replay.mapped(rows, 1, folder, score, "identity bigint, score double")
