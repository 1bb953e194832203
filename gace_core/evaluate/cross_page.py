"""The paper's other claim: one graph across pages against one per page, where a page is thin."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from torch import Tensor

from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.evaluate.backtest import BASELINE, Backtest
from gace_core.evaluate.methods import METHODS
from gace_core.evaluate.methods.base import Method
from gace_core.evaluate.methods.served import ServedMethod
from gace_core.evaluate.metrics import NEW_TO_PAGE
from gace_core.evaluate.split import Split, empty_part
from gace_core.model.embedders.encoders import GaceEncoder
from gace_core.model.embedders.vectors import map_vectors
from gace_core.model.features.text_model import TextModel
from gace_core.model.rankers.ad_embedding import IdEmbedding, ProportionalEmbedding, looked_up
from gace_core.model.training.shards import map_by_ad
from gace_core.spark.shards import write_shards

PER_PAGE = "gace-per-page"
THIN_PAGE = "thin-page"


class SharedIds(ProportionalEmbedding):
    """An ad's nodes share one id vector, so that the arms differ in their graph alone."""

    def __init__(
        self, ads_with_history: int, width: int, vectors: np.ndarray, first_nodes: np.ndarray
    ) -> None:
        super().__init__(ads_with_history, width, vectors)
        self.first_nodes = torch.from_numpy(first_nodes)

    def forward(self, ads: Tensor, view_codes: Tensor) -> Tensor:
        ids = IdEmbedding.forward(self, looked_up(self.first_nodes, ads), view_codes)
        return ids + self.projected(self.stored(ads, view_codes), ads >= self.pool)


class GacePerPage(ServedMethod):
    embedder = GaceEncoder

    def prepare(self, spark: SparkSession) -> None:
        super().prepare(spark)
        # Nodes with history come first, so an ad's first node has history if any of them has.
        first = F.min("ad_index").over(Window.partitionBy(self.data.scope.catalogue_id()))
        write_shards(
            self.data.nodes(spark).select("ad_index", first.alias("first")), f"{self.folder}/ids"
        )

    def module(self, width: int) -> IdEmbedding:
        graph_size = self.data.graph_size
        first_nodes = map_by_ad(f"{self.folder}/ids", ["first"], graph_size.ads)["first"]
        return SharedIds(
            graph_size.pool, width, map_vectors(self.folder, graph_size.ads), first_nodes
        )


@dataclass(frozen=True)
class CrossPageStudy:
    page: str
    across: Backtest
    apart: Backtest

    @classmethod
    def plan(
        cls, impressions: DataFrame, config: Config, split: Split, text_model: TextModel | None
    ) -> "CrossPageStudy | None":
        """None where it cannot be made: for one page, or too few rows."""
        settings = config.evaluation
        sizes = impressions.where(split.training).groupBy("page_id").count()
        largest = [row.page_id for row in sizes.orderBy(F.desc("count"), "page_id").head(2)]
        page = settings.thin_page or largest[0]
        if settings.thin_page and sizes.where(F.col("page_id") == page).isEmpty():
            raise InputError(f"evaluation.thin_page: the training part has no page {page!r}")

        def thinned(name: str, per_page: bool) -> Split:
            output = split.scope.inputs.backtest(name)
            return replace(
                split,
                scope=replace(
                    split.scope, output=output, thinned_page=page, graph_per_page=per_page
                ),
            )

        across, apart = thinned("thinned", False), thinned("thinned-per-page", True)
        if len(largest) < 2 or empty_part(impressions, [across]):
            return None
        model = settings.models[:1]
        return cls(
            page,
            Backtest.plan(
                config, across, text_model, model, {"id": Method, "gace": METHODS["gace"]}
            ),
            Backtest.plan(config, apart, text_model, model, {PER_PAGE: GacePerPage}),
        )

    def scored(self, spark: SparkSession) -> DataFrame:
        """Test rows in two groups of `ads`: the thinned page's, and those new to any page."""
        nodes = self.across.split.scope.output.table("nodes").read(spark)
        apart = self.apart.scored(spark, "test", nodes).where(F.col("embedding") != BASELINE)
        groups = F.array(
            F.when(F.col("page_id") == self.page, THIN_PAGE),
            F.when(F.col("is_new_to_page"), NEW_TO_PAGE),
        )
        rows = self.across.scored(spark, "test").union(apart)
        return rows.withColumn("groups", F.array_compact(groups))
