from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from gace_core.commands.training import train_vgae
from gace_core.config import GraphConfig
from gace_core.model.inference import VersionEmbedder
from gace_core.spark import caching
from gace_core.training.graph.blocks import GraphSize, each
from gace_core.training.graph.edges import FOUND, edge_rows
from gace_core.training.graph.stage import Graph, write_edges
from gace_core.warehouse.scope import Scope
from gace_core.warehouse.tables import Warehouse
from tests.support.helpers import (
    QUICK,
    brute_force_edges,
    configure,
    embeddings,
    full_config,
    matrix,
    table,
)


def expected_edges(nodes, k=16, flat_pages=False):
    nodes = nodes.sort_values("ad_id")
    ids, page = nodes["ad_id"].to_numpy(), matrix(nodes["page"])
    page = np.ones((len(page), 1)) if flat_pages else page
    found = brute_force_edges(matrix(nodes["semantic"]), page, nodes["has_history"].to_numpy(), k)
    return {
        (src, ids[dst]): weight
        for src, (neighbours, weights) in zip(ids, found, strict=True)
        for dst, weight in zip(neighbours, weights, strict=True)
    }


def as_dict(edges):
    assert not edges.duplicated(["src", "dst"]).any()
    return edges.set_index(["src", "dst"])["weight"].to_dict()


def test_edges_equal_brute_force_over_nodes(spark, config):
    expected = expected_edges(table(spark, config, "nodes"))
    assert len(expected) > 1000
    assert as_dict(table(spark, config, "edges")) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("block_size", [13, 50])
def test_the_block_size_changes_no_edge(spark, config, tmp_path, block_size):
    # The backtest's graph, because many of its ads have no history.
    nodes = Warehouse(config.warehouse).backtest("seed-0").table("nodes").read(spark)
    scope = replace(Scope.production(config), output=Warehouse(str(tmp_path)))
    write_edges(nodes, GraphSize.of(nodes), GraphConfig(block_size=block_size), scope)
    edges = as_dict(scope.output.table("edges").read(spark).toPandas())
    assert edges == pytest.approx(expected_edges(nodes.toPandas()), abs=1e-5)


@pytest.mark.spark
def test_the_edges_from_an_index_are_not_taken_for_a_table_small_enough_to_broadcast(
    spark, config, request, monkeypatch
):
    monkeypatch.setattr(caching, "MOST_BROADCAST", 100)
    nodes = Warehouse(config.warehouse).table("nodes").read(spark)
    found = each(spark, [0], lambda _: None, FOUND)
    # Fewer bytes than the ids alone have.
    limit = "spark.sql.autoBroadcastJoinThreshold"
    request.addfinalizer(partial(spark.conf.set, limit, spark.conf.get(limit)))
    spark.conf.set(limit, 200)
    plan = edge_rows(nodes, found, nodes.count())._jdf.queryExecution().executedPlan().toString()
    assert "Join" in plan
    assert "Broadcast" not in plan


def test_the_share_of_edges_that_pages_change(spark, config):
    nodes = table(spark, config, "nodes")
    paged, flat = expected_edges(nodes), expected_edges(nodes, flat_pages=True)
    effect = Graph.load(Scope.production(config)).page_effect
    assert effect.changed_edges == pytest.approx(len(paged.keys() - flat.keys()) / len(paged))
    assert effect.changed_edges > 0


def test_two_very_different_pages_are_linked(spark, tmp_path):
    """Also a log with no text, and fewer ads than neighbours."""
    rows = [
        (f"u{n}", f"big{n % 6}", "feed", 1_700_000_000 + n, int(n % 50 == 0)) for n in range(600)
    ]
    rows += [(f"u{n}", "small", "banner", 1_700_000_000, n % 2) for n in range(4)]
    log = pd.DataFrame(rows, columns=["user_id", "ad_id", "page_id", "time", "click"])
    log.to_csv(tmp_path / "impressions.csv", index=False)
    ads = pd.DataFrame({"ad_id": log["ad_id"].unique(), "brand": "acme"})
    ads.to_csv(tmp_path / "ads.csv", index=False)
    config = configure(tmp_path, ["ads.categorical=[brand]", "vgae.method=gace-paper"], **QUICK)
    train_vgae(spark, config)
    edges = as_dict(table(spark, config, "edges"))
    assert edges["small", "big0"] == edges["big0", "small"] > 0.5
    embeddings = matrix(table(spark, config, "embeddings")["embedding"])
    assert embeddings.shape == (7, 32)
    assert np.isfinite(embeddings).all()


def test_order_of_files_rows_and_partitions_changes_no_edge_and_new_ads_use_the_index(
    spark, config, finished, tmp_path, request
):
    """Its search is approximate, with a recall that this graph reaches only by being exact."""
    random = np.random.default_rng(0)
    for name in ("impressions", "ads", "placements"):
        rows = pd.read_csv(finished / f"{name}.csv", dtype=str).sample(frac=1, random_state=random)
        (tmp_path / name).mkdir()
        for number, part in rows.groupby(random.integers(3, size=len(rows))):
            part.to_csv(tmp_path / name / f"{number}.csv", index=False)
    paths = [f"{name}.path={name}" for name in ("impressions", "ads", "placements")]
    search = ["graph.search=approximate", "graph.recall=1", "graph.block_size=40", "users=null"]
    shuffled = full_config(tmp_path, [*paths, *search])
    partitions = "spark.sql.shuffle.partitions"
    request.addfinalizer(partial(spark.conf.set, partitions, spark.conf.get(partitions)))
    spark.conf.set(partitions, "3")
    assert "100.0% of a sample's exact edges" in str(train_vgae(spark, shuffled))
    expected = as_dict(table(spark, config, "edges"))
    assert as_dict(table(spark, shuffled, "edges")) == pytest.approx(expected, abs=1e-6)

    (version,) = (tmp_path / "warehouse/models").iterdir()
    embedder, ads = (
        VersionEmbedder(str(version)),
        pd.read_csv(finished / "ads.csv").tail(3),
    )
    ads["booked_on"] = [None, None, ["search", "never-shown"]]
    stored = embeddings(spark, shuffled).loc[ads["ad_id"], "embedding"]
    np.testing.assert_allclose(embedder.embed(ads), matrix(stored), atol=1e-4)
    assert "block" not in vars(embedder)
