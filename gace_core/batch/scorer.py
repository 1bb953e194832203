"""A version's CTR model over Spark rows, on one snapshot of that version's vectors."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.batch.embedding import of_warm_ads, stored_statistics, with_ad_index
from gace_core.batch.histories import with_histories
from gace_core.batch.priors import joined_priors
from gace_core.batch.task_model import RESULTS, Model
from gace_core.config import Config
from gace_core.model.arrays import record_batch, to_numpy
from gace_core.model.features.interaction import FOLDS, Count
from gace_core.model.features.space import FeatureSpace
from gace_core.model.labels import CLICK, CONVERSION
from gace_core.model.live.calibration import Calibration
from gace_core.model.live.clock import Replay, Schedule, now
from gace_core.model.live.examples import Replayer
from gace_core.model.live.layers import Counted
from gace_core.model.manifest import FACTORS_FOLDER, Manifest
from gace_core.model.predictor import SCORING_BATCH, ad_vector, stored_graph
from gace_core.model.rankers.behaviour import BEHAVIOUR_COLUMNS, reads_behaviour
from gace_core.model.training.shards import Shards
from gace_core.spark.parquet import read_parquet
from gace_core.spark.shards import write_shards
from gace_core.spark.tasks import map_batches
from gace_core.spark.timeline import last_instant
from gace_core.training.ctr.examples import with_fields, with_profiles
from gace_core.training.ctr.replay import LogReplay
from gace_core.warehouse.log_rows import as_trained, known_between, read_log, with_exposure
from gace_core.warehouse.outcome_rows import known_before, read_outcomes
from gace_core.warehouse.tables import Warehouse

# The columns that rows may have beside the model's fields.
OPTIONAL_COLUMNS = ("ad_index", "is_warm", "ad_counts", "instant", "prior", *BEHAVIOUR_COLUMNS)


@dataclass(frozen=True)
class Scorer:
    config: Config
    manifest: Manifest
    model: Model
    ads: DataFrame
    """The rows of `embeddings`, with ad_index."""
    further: tuple[Model, ...] = ()
    """The models whose results `scored` also gives."""

    @classmethod
    def of(
        cls,
        config: Config,
        manifest: Manifest,
        vectors: DataFrame,
        cleanup: ExitStack,
        counted: Counted | None,
        calibration: Calibration,
    ) -> Self:
        """Make a scorer. Without `counted` it serves a replay, which makes its own sums."""
        warehouse, space = Warehouse(config.warehouse), manifest.require_ctr().features
        ads = with_ad_index(vectors, warehouse, manifest)
        unknown = ads.where(F.isnull("ad_index")).select("ad_id")
        added = manifest.pool - 1 + F.row_number().over(Window.orderBy("ad_id"))
        ads = ads.join(unknown.withColumn("added", added), "ad_id", "left")
        # A new name each time, since workers keep what they have loaded.
        folder = warehouse.scratch(f"scoring-{uuid.uuid4().hex}")
        cleanup.callback(storage.remove_folder, folder)
        ads = ads.withColumn("ad_index", F.coalesce("ad_index", "added"))
        kept = (
            [ad_vector(space)] if counted and not manifest.conversions else ["embedding", "prior"]
        )
        ads = ads.select("ad_id", "ad_index", "is_active", "is_warm", *kept)
        write_shards(ads, folder)
        for label in manifest.labels:  # Each task would otherwise convert an earlier release's.
            stored_graph(warehouse.model(manifest.version), manifest, label)
        model = Model(
            folder=warehouse.model(manifest.version),
            vectors_folder=folder,
            ads=manifest.pool + Shards(folder, []).rows(),
            sums_folder=warehouse.export(manifest.base_version),
            counted=counted or Counted(cutoff=0),
            calibration=calibration,
            time=now(),
        )
        return cls(
            config, manifest, model, read_parquet(ads.sparkSession, folder, schema=ads.schema)
        )

    def conversion_model(self, counted: Counted) -> Model:
        return replace(self.model, label=CONVERSION, counted=counted, calibration=Calibration())

    @property
    def trained(self) -> Config:
        return self.manifest.configuration

    @cached_property
    def warehouse(self) -> Warehouse:
        return Warehouse(self.config.warehouse)

    @property
    def space(self) -> FeatureSpace:
        return self.manifest.space_of(self.model.label)

    @property
    def history(self) -> int:
        reads_history = self.model.label == CLICK and reads_behaviour(self.trained.ctr.model)
        return self.trained.ctr.history * reads_history

    def with_ads(self, rows: DataFrame) -> DataFrame:
        """Add ad_index and is_warm, null for an ad without a vector, and the ad's fields."""
        rows = rows.join(self.ads.select("ad_id", "ad_index", "is_warm"), "ad_id", "left")
        if self.space.reads_content:
            rows = joined_priors(rows, self.ads, self.manifest)
        return with_fields(
            rows, self.warehouse.table("ads").read(rows.sparkSession), self.trained.ads, "ad_id"
        )

    def with_users(self, rows: DataFrame, end: int | None = None) -> DataFrame:
        """Add the user's fields and behaviour. A frozen model's ends at `end`, or with the log."""
        rows = with_profiles(rows, self.warehouse, self.trained)
        if not self.history:
            return rows
        log, counted = read_log(rows.sparkSession, self.config), self.model.counted
        end = counted.cutoff if self.space.live else end or last_instant(log) + 1
        return with_histories(rows, log, self.ads, self.history, self.space, end)

    def model_columns(self, rows: DataFrame) -> list[Column]:
        """All that `Model.encoded` reads. A field that the rows lack is unknown."""
        kinds = self.space.field_types | {"ad_id": "string", "baseline_score": "double"}
        given = {name: F.col(name) for name in rows.columns}
        fields = [
            given.get(name, F.lit(None)).cast(kind).alias(name) for name, kind in kinds.items()
        ]
        return [*fields, *(given[name] for name in OPTIONAL_COLUMNS if name in given)]

    def scored(self, rows: DataFrame, keep: Sequence[str], end: int | None = None) -> DataFrame:
        """`keep` and what `Model.score` gives, from user_id, ad_id, page_id and any context."""
        models, rows = [self.model, *self.further], self.with_users(self.with_ads(rows), end)
        names = [name for model in models for name in RESULTS[model.label]]
        kept = rows.select(*keep, *(F.lit(0.0).alias(name) for name in names))
        rows = rows.withColumns({"is_unknown": F.isnull("ad_index"), "kept": F.struct(*keep)})
        rows = rows.fillna({"ad_index": 0, "is_warm": False})
        if not self.space.live:
            counts = of_warm_ads(
                stored_statistics(rows.sparkSession, self.warehouse, self.manifest), self.config
            )
            none = F.array_repeat(F.lit(0).cast("float"), FOLDS * len(Count))
            rows = rows.join(counts, "ad_id", "left").withColumn(
                "ad_counts", F.coalesce("_counts", none)
            )

        def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                is_unknown = to_numpy(batch["is_unknown"])
                results = (
                    pa.array(column, mask=is_unknown | np.isnan(column))
                    for model in models
                    for column in model.score(model.encoded(batch)).values()
                )
                yield pa.RecordBatch.from_arrays(
                    [*batch["kept"].flatten(), *results], [*keep, *names]
                )

        slim = rows.select(*self.model_columns(rows), "is_unknown", "kept")
        return map_batches(slim, score, kept.schema.toNullable())

    def replay(
        self, log: DataFrame, shifts: DataFrame | None, trained_sums: Counted | None
    ) -> tuple[DataFrame, LogReplay]:
        """Return all of the log that the rows after the CTR model's need, and their replay."""
        live, period, earlier = self.space.live, self.manifest.period, None
        log = as_trained(log, self.trained.impressions)
        deployed, folder = self.manifest.ctr_trained_until + period + 1, self.model.sums_folder
        if conversions := self.space.conversions:  # A warm start leaves their model as it is.
            deployed = self.manifest.trained_until + conversions.period + 1
        else:
            log = with_exposure(log, self.manifest.knowledge.positions)
        if live and not self.history and trained_sums and trained_sums.is_whole_in(folder):
            earlier = trained_sums.stores(trained_sums.paths_in(folder), live.sides)
        if earlier or not (live or self.history):
            is_later = known_between(deployed, None, period, self.config.timezone)
            # The earlier sums have the impression of such a click, but not yet the click.
            has_late_click = F.unix_micros("clicked_at") >= deployed
            log = log.where(is_later | has_late_click if self.config.clicks else is_later)
            log = log.withColumn("impressions", F.col("impressions") * is_later.cast("int"))
        rows = with_profiles(self.with_ads(log), self.warehouse, self.trained).dropna(
            subset="ad_index"
        )
        replay = Replay(Schedule.of(self.trained), deployed, live.span if live else 0)
        if shifts is not None:
            filled = F.coalesce("shifts", F.lit([0, 0])).cast("array<float>")
            rows = rows.join(shifts, ["day", "page_id"], "left").withColumn("shifts", filled)
        signals, factors = self.space.signals, f"{self.model.folder}/{FACTORS_FOLDER}"
        space = self.space.with_statistics(signals.since_training()) if signals else self.space
        return rows, LogReplay(
            space, replay, self.history, self.config, earlier or {}, factors=factors
        )

    def replayed(
        self,
        is_wanted: Column,
        shifts: DataFrame | None = None,
        trained_sums: Counted | None = None,
    ) -> DataFrame:
        """Return identity and score of those later rows, each as of the last refresh before it."""
        model, spark = self.model, self.ads.sparkSession
        if conversions := self.space.conversions:
            clicks = read_outcomes(spark, self.config, self.warehouse)
            log = known_before(clicks, now(), conversions.terms).drop("seen")
        else:
            log = read_log(spark, self.config)
        rows, replay = self.replay(log, shifts, trained_sums)

        def score(table: pa.Table, replayer: Replayer) -> Iterator[pa.RecordBatch]:
            wanted, inputs_of = table.filter(table["is_wanted"]), replayer.on(table)
            for start in range(0, len(wanted), SCORING_BATCH):
                batch = wanted[start : start + SCORING_BATCH]
                scores = model.chances(inputs_of(batch))
                yield record_batch({"identity": to_numpy(batch["identity"]), "score": scores})

        rows, folder = rows.withColumn("is_wanted", is_wanted), f"{model.vectors_folder}/_sums"
        return replay.mapped(rows, 1, folder, score, "identity bigint, score double")
