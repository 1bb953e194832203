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
from gace_core.spark.progress import Summary, step
from gace_core.storage.formats import fingerprint
from gace_core.training.features.budget import within_budget
from gace_core.training.features.nodes import build_nodes
from gace_core.training.graph.approximate import nearest_by_index
from gace_core.training.graph.blocks import Blocks, GraphSize
from gace_core.training.graph.by_values import nearest_by_values
from gace_core.training.graph.edges import edge_rows
from gace_core.training.graph.exact import nearest, write_blocks
from gace_core.training.graph.page_effect import PageEffect, page_effect
from gace_core.warehouse.scope import Scope

OUTPUTS = ("page_stats", "nodes", "edges")
MOST_EXACT = 100_000
SEARCH_FOLDER = "search"


class Graph(BaseModel):
    """The record of the last finished build in a scope."""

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
    states = scope.inputs.states(*(part.table for part in sources))
    if config.has_conversions:
        states += [*scope.inputs.states("outcomes"), config.conversion_window]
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
    with step(f"Finding the neighbours of {graph_size.ads:,} ads"):
        probing, block_paths = write_edges(
            rows, graph_size, config.graph, scope, knowledge.joins_by_values
        )
        is_measured = is_live and not knowledge.joins_by_values
        effect = (
            page_effect(rows, graph_size, block_paths, config.graph.neighbours)
            if is_measured
            else None
        )
        storage.remove_folder(scope.output.scratch(SEARCH_FOLDER))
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
    how = "by shared values" if knowledge.joins_by_values else probing or "exact"
    summary.wrote(edges.path, f"{count:,} edges, {how}", *([str(effect)] if effect else []))
    if config.has_conversions and not knowledge.conversions:
        summary.notes.append("WARNING: no click has a conversion, so there is no model of them.")
    if not knowledge.features:
        summary.notes.append(
            "The graph has no edges: name the ads' text, vectors or attributes under `ads`."
        )
    return summary


def write_edges(
    nodes: DataFrame,
    graph_size: GraphSize,
    config: GraphConfig,
    scope: Scope,
    by_values: bool = False,
) -> tuple[Probing | None, list[str]]:
    """Write the edges and any index, and return the blocks of the ads with history."""
    edge_lists, probing, graphs = search(nodes, graph_size, config, scope, by_values)
    scope.output.table("edges").replace(edge_rows(nodes, edge_lists, graph_size.ads))
    return probing, [path for graph in graphs for path in graph.pool]


def search(
    nodes: DataFrame,
    graph_size: GraphSize,
    config: GraphConfig,
    scope: Scope,
    by_values: bool = False,
) -> tuple[DataFrame, Probing | None, list[Blocks]]:
    index, scratch = scope.output.index, scope.output.scratch(SEARCH_FOLDER)
    storage.remove_folder(index)
    storage.remove_folder(scratch)
    nodes = nodes.withColumn("graph", F.xxhash64(scope.graph_id()))
    if by_values:
        return nearest_by_values(nodes, config.neighbours, index, scope.graph_per_page), None, []
    is_large = config.search != "exact" and graph_size.ads > MOST_EXACT
    if scope.graph_per_page and is_large:
        return _nearest_per_page(nodes, graph_size, config, scratch), None, []
    if is_large or (config.search == "approximate" and not scope.graph_per_page):
        edge_lists, probing, blocks = nearest_by_index(nodes, graph_size, config, index, scratch)
        return edge_lists, probing, [blocks]
    graphs = write_blocks(nodes, graph_size, config, scratch)
    return nearest(nodes.sparkSession, graphs, config.neighbours, scratch), None, graphs


def _nearest_per_page(
    nodes: DataFrame, graph_size: GraphSize, config: GraphConfig, scratch: str
) -> DataFrame:
    """Each large page has an index of its own."""
    sizes = nodes.groupBy("graph").agg(
        F.count("*").alias("ads"), F.count_if("has_history").alias("pool")
    )
    large = sizes.where(f"ads > {MOST_EXACT} AND pool > 0").collect()
    small = nodes.where(~F.col("graph").isin([page for page, *_ in large]))
    # No page here has more than MOST_EXACT ads, so few block numbers will do.
    whole = config.model_copy(
        update={"block_size": config.block_size * graph_size.ads // MOST_EXACT}
    )
    graphs = write_blocks(small, graph_size, whole, scratch)
    edge_lists = nearest(nodes.sparkSession, graphs, config.neighbours, scratch)
    for page, *size in large:
        page_nodes = nodes.where(F.col("graph") == page)
        folders = (f"{scratch}/{page}/{name}" for name in ("index", "queries"))
        edge_lists = edge_lists.union(
            nearest_by_index(page_nodes, GraphSize(*size), config, *folders)[0]
        )
    return edge_lists
