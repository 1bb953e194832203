from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from pyspark.sql import functions as F

from gace_core.commands.training import train_vgae
from gace_core.config import TrainingConfig
from gace_core.evaluate.methods import METHODS
from gace_core.model.embedders.encoders import GaceEncoder
from gace_core.model.embedders.neighbourhoods import ALL_VIEWS, Parts
from gace_core.model.embedders.ridge import EffectRidge
from gace_core.model.embedders.vectors import map_vectors
from gace_core.model.manifest import ENCODER_FILE
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.weights import load_weights
from gace_core.spark.launch import launch
from gace_core.training.encoder.parts import PartShards
from gace_core.warehouse.scope import Scope
from tests.support.helpers import full_config

SIZE = 64


def with_small_parts(config):
    return config.model_copy(update={"vgae": config.vgae.model_copy(update={"part_size": SIZE})})


@pytest.fixture(scope="module")
def method(spark, prepared, tmp_path_factory):
    data = replace(prepared, config=with_small_parts(prepared.config))
    method = METHODS["gace"]("gace", data, str(tmp_path_factory.mktemp("parts")))
    method.prepare(spark)
    return method


def members_of(parts):
    return [part.nodes.ad_index[rows] for part, rows in parts.share_of(ProcessGroup())]


def test_each_ad_is_in_one_part_and_no_part_holds_the_whole_graph(prepared, method):
    parts, graph_size = method.parts.opened(), prepared.graph_size
    members = members_of(parts)
    assert len(members) > 2
    assert sorted(np.concatenate(members)) == list(range(graph_size.ads))
    assert max(map(len, members)) < 2 * SIZE
    assert members[0].max() < graph_size.pool
    assert all(len(part.nodes) < graph_size.ads for part, _ in parts.share_of(ProcessGroup()))


def test_the_anchors_are_the_first_parts_ads_with_the_edges_among_them(prepared, method):
    first, whole = method.parts.opened().first, prepared.graph.mapped()
    expected = {
        pair
        for ad in first.nodes.ad_index[: first.pool]
        for other in np.intersect1d(whole.neighbours[ad], first.nodes.ad_index[: first.pool])
        for pair in [(ad, other), (other, ad)]
    }
    found = {
        (first.nodes.ad_index[row], first.nodes.ad_index[target])
        for held_out in (False, True)
        for batch in method.parts.first.anchors(held_out).batches(ProcessGroup(), 100)
        for row, targets in zip(batch["ad_index"], batch["targets"], strict=True)
        for target in targets[targets >= 0]
    }
    assert found == expected
    assert len(found) > first.pool


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.spark)])
def test_parts_give_the_vectors_and_the_ridge_of_the_whole_graph(spark, prepared, method, workers):
    launch(spark, TrainingConfig(workers=workers), partial(type(method).fit, method))
    whole, ads = prepared.graph.mapped(), prepared.graph_size.ads
    encoder = GaceEncoder(prepared.knowledge, prepared.config.vgae.width).eval()
    load_weights(encoder, f"{method.folder}/{ENCODER_FILE}")
    expected = encoder.views(whole.neighbourhoods(np.arange(ads)), ALL_VIEWS)
    np.testing.assert_allclose(map_vectors(method.folder, ads), expected, atol=1e-5)
    ridge = EffectRidge(prepared.knowledge)
    ridge.fit(Parts(whole), ProcessGroup())
    torch.testing.assert_close(encoder.effect.ridge.state_dict(), ridge.state_dict())


def test_copies_of_one_ad_are_spread_over_parts(spark, prepared, tmp_path):
    nodes = prepared.nodes(spark).withColumn(
        "neighbours", F.transform("neighbours", lambda n: 0 * n)
    )
    nodes.write.parquet(f"file://{tmp_path}/nodes")
    star = replace(prepared.graph, nodes_folder=str(tmp_path / "nodes"))
    parts = PartShards(star, str(tmp_path / "parts"), SIZE)
    parts.write(spark, seed=0, workers=1)
    assert max(map(len, members_of(parts.opened()))) < 2 * SIZE


def test_train_vgae_embeds_every_ad_of_a_cut_graph_and_keeps_no_part(spark, copy):
    config = with_small_parts(full_config(copy))
    assert "the gace encoder" in str(train_vgae(spark, config))
    warehouse = Scope.production(config).output
    newest = max((copy / "warehouse" / "models").glob("2*"))
    vectors = spark.read.parquet(f"file://{newest}/vectors")
    assert vectors.distinct().count() == warehouse.table("nodes").read(spark).count()
    assert not list(copy.rglob("part=0"))
