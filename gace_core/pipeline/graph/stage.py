"""`build-graph`: text vectors, page aggregates, nodes and edges."""

from importlib import metadata

from pydantic import BaseModel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core import storage
from gace_core.config import Config, GraphConfig
from gace_core.ingest.stage import on_ingested
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.features.text_model import TextModel
from gace_core.model.graph.index import Probing
from gace_core.pipeline.features.budget import within_budget
from gace_core.pipeline.features.nodes import build_nodes
from gace_core.pipeline.graph.approximate import QUERIES, nearest_by_index
from gace_core.pipeline.graph.page_effect import PageEffect, page_effect
from gace_core.pipeline.graph.search import GraphSize, edge_rows, nearest
from gace_core.spark.progress import Summary, step
from gace_core.spark.scope import Scope
from gace_core.storage.formats import fingerprint

OUTPUTS = ("page_stats", "nodes", "edges")
MOST_EXACT = 100_000


class Graph(BaseModel):
    """What the last finished build in a scope made."""

    fingerprint: str
    table_states: list[str | None]
    graph_size: GraphSize
    neighbours: int
    knowledge: KnowledgeBase
    page_effect: PageEffect | None
    """Measured for the live graph alone."""
    probing: Probing | None = None
    """Of an approximate search."""

    @classmethod
    def load(cls, scope: Scope) -> "Graph":
        return cls.model_validate(storage.read_json(scope.output.stamp("graph")))


def graph_fingerprint(config: Config, scope: Scope, text_model: TextModel | None) -> str:
    sources = [part for part in (config.impressions, config.ads, config.placements) if part]
    states = [scope.inputs.table(part.table).state() for part in sources]
    # All later stages build on this, so an upgrade reuses nothing that older code made.
    release = metadata.version("gace")
    return fingerprint(
        release,
        states,
        config.ads.text,
        config.ads.columns.group,
        config.ads.tag_separators,
        text_model,
        config.graph,
        scope.limits,
    )


def build_graph(spark: SparkSession, config: Config) -> Summary:
    """Build the live graph, unless it is up to date."""
    with on_ingested(spark, config) as (scope, summary):
        scope = within_budget(spark, config, scope, summary)
        return summary + build_scope(spark, config, scope, TextModel.of(config))


def build_scope(
    spark: SparkSession, config: Config, scope: Scope, text_model: TextModel | None
) -> Summary:
    summary, wanted = Summary(), graph_fingerprint(config, scope, text_model)
    page_stats, nodes, edges = tables = [scope.output.table(name) for name in OUTPUTS]
    stamp = storage.read_json(scope.output.stamp("graph")) or {}
    states = [table.state() for table in tables]
    if (stamp.get("fingerprint"), stamp.get("table_states")) == (wanted, states):
        return summary

    texts = scope.inputs.table("text_vectors")
    texts_before = texts.state()
    knowledge = build_nodes(spark, config, scope, text_model)
    rows = nodes.read(spark)
    graph_size = GraphSize.of(rows)
    is_live = scope.output == scope.inputs
    with step(f"Comparing up to {graph_size.pairs:,} pairs of ads"):
        probing = write_edges(rows, graph_size, config.graph, scope)
        effect = page_effect(rows, config.graph.neighbours) if is_live else None
    graph = Graph(
        fingerprint=wanted,
        table_states=[table.state() for table in tables],
        graph_size=graph_size,
        neighbours=config.graph.neighbours,
        knowledge=knowledge,
        page_effect=effect,
        probing=probing,
    )
    storage.write_json(scope.output.stamp("graph"), graph.model_dump(mode="json"))
    if not is_live:
        return summary

    if texts.state() != texts_before:
        summary.wrote(texts.path, "one vector per distinct text")
    summary.wrote(page_stats.path, f"{len(knowledge.pages):,} pages")
    summary.wrote(nodes.path, f"{graph_size.ads:,} ads, {graph_size.pool:,} with history")
    count = edges.read(spark).count()
    summary.wrote(edges.path, f"{count:,} edges, {probing or 'exact'}", str(effect))
    if not knowledge.features:
        summary.notes.append(
            "The graph has no edges: name ads.text, ads.categorical, ads.tags or ads.numeric."
        )
    return summary


def write_edges(
    nodes: DataFrame, graph_size: GraphSize, config: GraphConfig, scope: Scope
) -> Probing | None:
    """Also writes the scope's index, where the search is approximate."""
    storage.remove_folder(scope.output.index)
    is_large, probing = config.search != "exact" and graph_size.ads > MOST_EXACT, None
    if scope.graph_per_page and is_large:
        found = _nearest_per_page(nodes, graph_size, config, scope)
    elif is_large or (config.search == "approximate" and not scope.graph_per_page):
        found, probing = nearest_by_index(nodes, graph_size, config, scope.output.index)
    else:
        found = nearest(nodes, graph_size, config, scope.graph_id())
    scope.output.table("edges").replace(edge_rows(nodes, found))
    storage.remove_folder(f"{scope.output.index}/{QUERIES}")
    return probing


def _nearest_per_page(
    nodes: DataFrame, graph_size: GraphSize, config: GraphConfig, scope: Scope
) -> DataFrame:
    """Each large page has an index of its own."""
    nodes = nodes.withColumn("graph", scope.graph_id())
    sizes = nodes.groupBy("graph").agg(F.count("*").alias("ads"), F.count_if("has_history"))
    large = sizes.where(F.col("ads") > MOST_EXACT).collect()
    small = nodes.where(~F.col("graph").isin([page for page, *_ in large]))
    found = nearest(small, graph_size, config, F.col("graph"))
    for number, (page, *size) in enumerate(large):
        own, folder = nodes.where(F.col("graph") == page), f"{scope.output.index}/{number}"
        found = found.union(nearest_by_index(own, GraphSize(*size), config, folder)[0])
    return found
