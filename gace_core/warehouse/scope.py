"""Says which rows a stage may see and where it writes. Only this sets a backtest apart."""

from dataclasses import dataclass
from datetime import date, timedelta

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.config.inputs import ImpressionsInput
from gace_core.spark.tasks import Spread
from gace_core.warehouse.log_rows import clicks_before, stored_log
from gace_core.warehouse.outcome_rows import read_outcomes
from gace_core.warehouse.tables import Warehouse

DRAW_RESOLUTION = 2**24
THINNED_SHARE = 0.05
NODE_SEPARATOR = "\x1f"


def draw(seed: int, *columns: str | Column) -> Column:
    """A number in [0, 1) that depends only on the seed and the columns' values."""
    return F.pmod(F.xxhash64(F.lit(seed), *columns), F.lit(DRAW_RESOLUTION)) / DRAW_RESOLUTION


def _part_of_node(end: int) -> Column:
    # Without the cast, the embedded engine gives a type of text that older Arrows cannot read.
    return F.substring_index("ad_id", NODE_SEPARATOR, end).cast("string")


@dataclass(frozen=True)
class Scope:
    inputs: Warehouse
    output: Warehouse
    log: ImpressionsInput
    seed: int
    cutoff: int | None = None
    """Microseconds since 1970. Nothing from then on is seen."""
    hidden_share: float = 0
    """The seeded share of ads whose impressions are not seen."""
    thinned_page: str | None = None
    """A page of which only THINNED_SHARE of the rows are seen."""
    graph_per_page: bool = False
    """An ad is a separate node on each page, named by both, and edges stay within a page."""
    after: date | None = None
    """Of the log, only later days exist."""

    @classmethod
    def production(cls, config: Config, inputs: Warehouse | None = None) -> "Scope":
        output = Warehouse(config.warehouse)
        return cls(inputs or output, output, config.impressions, config.seed)

    @property
    def limits(self) -> list[object]:
        """All that decides what is seen."""
        return [
            self.seed,
            self.cutoff,
            self.hidden_share,
            self.thinned_page,
            self.graph_per_page,
            str(self.after),
        ]

    def impressions(self, spark: SparkSession, spread: Spread | None = None) -> DataFrame:
        """The whole log as `log_rows`, with `ad_id` naming the node."""
        first_day = self.after and self.after + timedelta(1)
        rows = stored_log(spark, self.log, self.inputs, first_day, spread)
        if self.cutoff is not None:
            # A training row's late click keeps its `clicked_at`, from which replay counts it.
            known = F.when(self.before_cutoff(), clicks_before(self.cutoff))
            rows = rows.withColumn("click", known.otherwise(F.col("click")))
        return self._on_nodes(rows)

    def outcomes(self, spark: SparkSession, config: Config) -> DataFrame:
        """Return all clicks as `outcome_rows`. `known_before` gives them their labels."""
        rows = read_outcomes(spark, config, self.inputs)
        return self._on_nodes(rows.where(F.col("day") > self.after) if self.after else rows)

    def _on_nodes(self, rows: DataFrame) -> DataFrame:
        if not self.graph_per_page:
            return rows
        return rows.withColumn("ad_id", F.concat_ws(NODE_SEPARATOR, "page_id", "ad_id"))

    def ads(self, spark: SparkSession) -> DataFrame:
        """The catalogue, with `ad_id` naming the node."""
        ads = self.inputs.table("ads").read(spark)
        if not self.graph_per_page:
            return ads
        nodes = self.impressions(spark).select("ad_id").distinct()
        nodes = nodes.withColumn("_listed_as", self.catalogue_id())
        return nodes.join(ads.withColumnRenamed("ad_id", "_listed_as"), "_listed_as", "left")

    def catalogue_id(self) -> Column:
        """The ad behind the node in `ad_id`."""
        return _part_of_node(-1) if self.graph_per_page else F.col("ad_id")

    def graph_id(self) -> Column:
        """Equal for the nodes that an edge may join."""
        return _part_of_node(1) if self.graph_per_page else F.lit("")

    def before_cutoff(self) -> Column:
        return F.lit(True) if self.cutoff is None else F.unix_micros("time") < self.cutoff

    def ad_draw(self) -> Column:
        return draw(self.seed, F.lit("hold-out"), self.catalogue_id())

    def survives_thinning(self) -> Column:
        if self.thinned_page is None:
            return F.lit(True)
        row_draw = draw(self.seed, "user_id", self.catalogue_id(), "time")
        return (F.col("page_id") != self.thinned_page) | (row_draw < THINNED_SHARE)

    def sees(self) -> Column:
        """Whether an impression is in the training part."""
        is_shown = self.ad_draw() >= self.hidden_share
        return self.before_cutoff() & is_shown & self.survives_thinning()
