"""One split's grid: planned before any work, then read as scored rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.evaluate.arms import Arm, Fit, is_done
from gace_core.evaluate.correcting import SCORES, SERVED_ROWS, corrected, served_parts
from gace_core.evaluate.methods.base import Method, Prepared
from gace_core.evaluate.methods.own_vectors import vector_files
from gace_core.evaluate.prepared import SPACE_FILE, Preparation
from gace_core.evaluate.results import COUNTERS, MODEL
from gace_core.evaluate.split import PARTS, Split
from gace_core.model.embedders.registry import EMBEDDERS
from gace_core.model.features.space import FeatureSpace
from gace_core.model.features.text_model import TextModel
from gace_core.model.rankers.behaviour import reads_behaviour
from gace_core.spark.parquet import read_parquet
from gace_core.storage.formats import fingerprint
from gace_core.training.ctr.signals import has_signals

BASELINE = "baseline"
SCORED_ROWS = (
    "row bigint, user_id string, ad_id string, page_id string, time timestamp, click int, "
    "impressions int, weight double, baseline_score double, request bigint, ad_impressions float, "
    "exposure float, position double"
)


@dataclass(frozen=True)
class Backtest:
    config: Config
    split: Split
    plain_preparation: Preparation
    """It does not yet know whether an arm reads signals."""
    methods: dict[str, tuple[type[Method], str]]
    """Each embedding's class and folder."""
    arms: list[Arm]
    intervals: Sequence[Arm] = ()
    """One arm again, for each other interval between refreshes."""

    @classmethod
    def plan(
        cls,
        config: Config,
        split: Split,
        text_model: TextModel | None,
        models: Sequence[str],
        embeddings: Mapping[str, type[Method]],
    ) -> Self:
        preparation = Preparation.of(config, split, text_model)
        folder = preparation.folder
        methods, arms = {}, []
        for name, kind in embeddings.items():
            vector_source = config.evaluation.vectors.get(name)
            files = vector_source and [file.checksum for file in vector_files(config, name)]
            home = f"{folder}/methods/{name}-{fingerprint(config.vgae, vector_source, files)[:12]}"
            methods[name] = (kind, f"{home}/shared")
            for model in [MODEL] if name == COUNTERS else models:
                settings = config.ctr.model_copy(update={"model": model})
                arm_folder = f"{home}/{model}-{fingerprint(settings)[:12]}"
                arms.append(Arm(name, settings, config.refresh, arm_folder))
        return cls(config, split, preparation, methods, arms)

    def with_intervals(self, intervals: Sequence[str]) -> Self:
        """Add the study of refresh intervals: the first model with the served embedding, or ids."""
        for name in (self.config.vgae.method, *EMBEDDERS, "id"):
            for arm in (arm for arm in self.arms if arm.embedding == name):
                others = [
                    replace(arm, refresh=refresh, folder=f"{arm.folder}-{every}")
                    for every in intervals
                    if (refresh := arm.refresh.model_copy(update={"every": every})) != arm.refresh
                ]
                return replace(self, intervals=[arm, *others])
        return self

    @property
    def all_arms(self) -> list[Arm]:
        return [*self.arms, *self.intervals[1:]]

    @property
    def preparation(self) -> Preparation:
        return replace(self.plain_preparation, has_signals=bool(self._vectors_with_signals))

    def prepared(self, spark: SparkSession, with_histories: bool = True) -> Prepared:
        """Return the backtest's graph and shards, which by default suit any model."""
        data = self.preparation.clicks(spark, with_histories, (), self._signals_from)
        return data[self.config.refresh]

    @property
    def _vectors_with_signals(self) -> list[str]:
        refreshes = [self.config.refresh, *(arm.refresh for arm in self.intervals)]
        configs = [self.config.model_copy(update={"refresh": refresh}) for refresh in refreshes]
        return [
            folder
            for name, (_, folder) in self.methods.items()
            if any(has_signals(config, name) for config in configs)
        ]

    @property
    def _signals_from(self) -> str | None:
        """Return the folder of the fitted vectors from which the arms of `gace` get signals."""
        return next(filter(is_done, self._vectors_with_signals), None)

    def unfitted_vectors(self, spark: SparkSession) -> list[Fit]:
        """Build the graph, and list the embeddings that an unfinished arm is waiting for."""
        data = self.preparation.graph(spark)
        waiting = {arm.embedding for arm in self.all_arms if not arm.is_done}
        return [
            Fit(kind(name, data, folder))
            for name, (kind, folder) in self.methods.items()
            if name in waiting and kind is not Method and not is_done(folder)
        ]

    def unfitted_arms(self, spark: SparkSession) -> list[Fit]:
        """Write the shards of clicks, and list the CTR models that are still to fit."""
        models = {arm.settings.model for arm in self.arms} - {MODEL}
        histories, further = any(map(reads_behaviour, models)), self.intervals[1:]
        refreshes = [arm.refresh for arm in further]
        data = self.preparation.clicks(spark, histories, refreshes, self._signals_from)
        return [
            Fit(kind(name, data[arm.refresh].for_method(name), folder), arm)
            for name, (kind, folder) in self.methods.items()
            for arm in self.all_arms
            if arm.embedding == name and not arm.is_done
        ]

    def scored(self, spark: SparkSession, part: str, nodes: DataFrame | None = None) -> DataFrame:
        """Every arm's scores of a part, as rows of `predictions`.

        `nodes` says which ads are new, by default as this split's own graph does.
        """
        rows = self._rows(spark, part, nodes)
        scores = self._scores(spark, self.arms, part)
        if self.config.impressions.columns.baseline_score:
            models = sorted({arm.settings.model for arm in self.arms} - {MODEL})
            baseline = rows.select(
                "row", "baseline_score", F.explode(F.lit(models)), F.lit(BASELINE)
            )
            scores = scores.union(baseline)
        return rows.join(scores, "row")

    def scored_by_interval(self, spark: SparkSession) -> DataFrame:
        """Test rows, with the interval in place of the embedding's name."""
        scores = (
            self._scores(spark, [arm], "test").withColumn("embedding", F.lit(arm.refresh.every))
            for arm in self.intervals
        )
        return self._rows(spark, "test", None).join(reduce(DataFrame.union, scores), "row")

    def _rows(self, spark: SparkSession, part: str, nodes: DataFrame | None) -> DataFrame:
        scope, folder = self.split.scope, self.preparation.clicks_folder(self.config.refresh)
        rows = read_parquet(spark, f"{folder}/{part}", schema=SCORED_ROWS)
        nodes = nodes or scope.output.table("nodes").read(spark)
        rows = self.split.measured(rows.withColumn("ad_id", scope.catalogue_id()))
        derived = {
            "seed": F.lit(self.split.seed),
            "is_new": ~F.col("has_history"),
            "is_new_to_page": F.col("has_history")
            & ~F.array_contains("shown_on", F.col("page_id")),
            "ad_impressions": F.round("ad_impressions"),
        }
        rows = rows.join(nodes.select("ad_id", "has_history", "shown_on"), "ad_id")
        return rows.withColumns(derived).drop("has_history", "shown_on")

    def _scores(self, spark: SparkSession, arms: Sequence[Arm], part: str) -> DataFrame:
        """Return the scores of arms that share their refreshes, corrected as production would."""
        refresh = arms[0].refresh
        is_corrected = refresh.is_live and not self.config.impressions.negatives
        # The corrections of the first test rows come from the validation rows before them.
        parts = PARTS[1 : PARTS.index(part) + 1] if is_corrected else [part]
        folders = [f"{arm.folder}/{name}" for arm in arms for name in parts]
        files = [file for folder in folders for file in storage.files_under(folder)]
        scores = read_parquet(spark, *files, schema=SCORES)
        if not is_corrected:
            return scores
        folder = self.preparation.clicks_folder(refresh)
        rows = served_parts(spark, folder, parts, SERVED_ROWS)
        space = storage.read_json(f"{self.preparation.shared_folder}/{SPACE_FILE}")
        live = FeatureSpace(**space).live
        assert live
        return corrected(scores, rows, live, self.config, self.split.scope)
