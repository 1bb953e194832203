"""One split's grid: planned before any work, run where unfinished, then read as scored rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config
from gace_core.evaluation.arms import Arm, fit_arms, is_done
from gace_core.evaluation.prepared import ROW_COLUMNS, prepare, split_folder
from gace_core.evaluation.split import Split
from gace_core.knowledge.text_model import TextModel
from gace_core.methods.base import Method
from gace_core.methods.own_vectors import vector_files
from gace_core.progress import step
from gace_core.training.launch import launch
from gace_core.warehouse import fingerprint

BASELINE = "baseline"


@dataclass(frozen=True)
class Backtest:
    config: Config
    split: Split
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
        return cls(config, split, folder, methods, arms)

    def run(self, spark: SparkSession) -> None:
        data = prepare(spark, self.config, self.split, self.folder)
        arms = [arm for arm in self.arms if not arm.is_done]
        needed = {arm.embedding for arm in arms}
        methods = {
            name: kind(name, data, folder)
            for name, (kind, folder) in self.methods.items()
            if name in needed
        }
        unfitted = [name for name, method in methods.items() if not is_done(method.folder)]
        if arms:
            with step(f"Fitting {len(arms)} CTR model(s) on {', '.join(methods)}"):
                for name in unfitted:
                    methods[name].prepare(spark)
                job = partial(fit_arms, methods=methods, unfitted=unfitted, arms=arms)
                launch(spark, self.config.training, job)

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
