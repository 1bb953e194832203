"""One split's grid: planned before any work, then read as scored rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.evaluation.arms import Arm, Fit, is_done
from gace_core.evaluation.methods.base import Method
from gace_core.evaluation.methods.own_vectors import vector_files
from gace_core.evaluation.prepared import ROW_COLUMNS, prepare, split_folder
from gace_core.evaluation.split import Split
from gace_core.model.features.text_model import TextModel
from gace_core.model.rankers.network import reads_behaviour
from gace_core.storage.formats import fingerprint

BASELINE = "baseline"


@dataclass(frozen=True)
class Backtest:
    config: Config
    split: Split
    text_model: TextModel | None
    folder: str
    methods: dict[str, tuple[type[Method], str]]
    """Each embedding's class and folder."""
    arms: list[Arm]

    @classmethod
    def plan(
        cls,
        config: Config,
        split: Split,
        text_model: TextModel | None,
        models: Sequence[str],
        embeddings: Mapping[str, type[Method]],
    ) -> Self:
        folder = split_folder(config, split, text_model)
        methods, arms = {}, []
        for name, kind in embeddings.items():
            own = config.evaluation.vectors.get(name)
            files = own and [file.checksum for file in vector_files(config, name)]
            home = f"{folder}/methods/{name}-{fingerprint(config.vgae, own, files)[:12]}"
            methods[name] = (kind, f"{home}/shared")
            for model in models:
                settings = config.ctr.model_copy(update={"model": model})
                warms_up = (
                    config.evaluation.warm_up
                    and model == models[0]
                    and not split.scope.thinned_page
                )
                arm_folder = f"{home}/{model}-{fingerprint(settings, warms_up)[:12]}"
                arms.append(Arm(name, settings, warms_up, arm_folder))
        return cls(config, split, text_model, folder, methods, arms)

    def unfinished(self, spark: SparkSession) -> list[Fit]:
        """Prepares the shared data, and lists the fits that are still to make."""
        histories = any(reads_behaviour(arm.settings.model) for arm in self.arms)
        data = prepare(spark, self.config, self.split, self.folder, self.text_model, histories)
        fits = []
        for name, (kind, folder) in self.methods.items():
            method = kind(name, data, folder)
            arms = [
                Fit(method, arm) for arm in self.arms if arm.embedding == name and not arm.is_done
            ]
            fits += [Fit(method)] * (bool(arms) and not is_done(folder)) + arms
        return fits

    def has_scored(self, part: str) -> bool:
        return any(storage.exists(f"{arm.folder}/{part}") for arm in self.arms)

    def scored(self, spark: SparkSession, part: str, nodes: DataFrame | None = None) -> DataFrame:
        """Every arm's scores of a part, as rows of `predictions` and a warm-up `step`.

        `nodes` says which ads are new, by default as this split's own graph does.
        """
        scope = self.split.scope
        files = [file for arm in self.arms for file in storage.files_under(f"{arm.folder}/{part}")]
        schema = "row bigint, step bigint, score double, model string, embedding string"
        scores = spark.read.schema(schema).parquet(*files)
        rows = spark.read.parquet(f"{self.folder}/clicks/{part}").select("row", *ROW_COLUMNS)
        if self.config.impressions.columns.baseline_score and part != "warm-later":
            models = list(dict.fromkeys(arm.settings.model for arm in self.arms))
            own = rows.select(
                "row", F.lit(None), "baseline_score", F.explode(F.lit(models)), F.lit(BASELINE)
            )
            scores = scores.union(own)
        nodes = nodes or scope.output.table("nodes").read(spark)
        rows = rows.withColumn("ad_id", scope.catalogue_id())
        derived = {
            "seed": F.lit(self.split.seed),
            "is_new": ~F.col("has_history"),
            "is_new_to_page": F.col("has_history")
            & ~F.array_contains("shown_on", F.col("page_id")),
        }
        rows = rows.join(nodes.select("ad_id", "has_history", "shown_on"), "ad_id").withColumns(
            derived
        )
        return rows.drop("has_history", "shown_on").join(scores, "row")
