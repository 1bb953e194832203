import numpy as np
import pyarrow as pa
import pytest

from gace_core.config import GraphConfig
from gace_core.model.arrays import record_batch, to_numpy, unit_length
from gace_core.model.graph.clusters import clustered, points_of
from gace_core.model.graph.index import CellIndex, Probing
from gace_core.model.graph.similarity import Block, indices_of, pack, top_edges, weights_of
from gace_core.training.graph.approximate import Layout, nearest_by_index
from gace_core.training.graph.blocks import GraphSize

ADS, POOL, K = 6000, 5500, 8


def catalogue():
    """Topics, a thousand copies of one ad, and an ad without text."""
    random = np.random.default_rng(0)
    topics = random.standard_normal((40, 24), np.float32)
    noise = random.standard_normal((ADS, 24), np.float32)
    semantic = unit_length(topics[random.integers(40, size=ADS)] + noise)
    page = unit_length(1 + random.random((ADS, 3), np.float32))
    semantic[::6], page[::6], semantic[1] = semantic[0], page[0], 0
    return semantic, page


@pytest.fixture(scope="module")
def searched(spark, tmp_path_factory):
    config = GraphConfig(neighbours=K, block_size=2000, recall=0.9, search="approximate")
    return search(spark, tmp_path_factory, config)


def search(spark, tmp_path_factory, config):
    folder, (semantic, page) = str(tmp_path_factory.mktemp("index")), catalogue()
    index = np.arange(ADS, dtype=np.int32)
    rows = record_batch({"ad_index": index, "semantic": semantic, "page": page})
    nodes = spark.createDataFrame(pa.Table.from_batches([rows])).selectExpr(
        "*", "0L AS graph", "string(ad_index) AS ad_id", f"ad_index < {POOL} AS has_history"
    )
    scratch = str(tmp_path_factory.mktemp("scratch"))
    found, probing, _ = nearest_by_index(nodes, GraphSize(ADS, POOL), config, folder, scratch)
    found = found.toArrow().sort_by("ad_index")
    assert found["ad_index"].to_pylist() == list(index)
    ads, pool = (Block.of(index[:end], semantic[:end], page[:end], K) for end in (ADS, POOL))
    keys = pack(to_numpy(found["weights"]), to_numpy(found["neighbours"]))
    return keys, probing, folder, ads, top_edges(ads, pool)[0]


def test_the_search_reaches_its_recall_from_few_cells_with_exact_weights(searched):
    keys, probing, _, _, exact = searched
    is_found = (exact[:, :, None] == keys[:, None]).any(axis=2)[exact > 0]
    assert 0.9 <= is_found.mean() < 0.97
    assert is_found.mean() == pytest.approx(probing.recall, abs=0.02)
    assert probing.probes < probing.cells / 4
    assert indices_of(keys).max() < POOL
    assert not weights_of(keys[1]).any()
    assert (keys[::6] == exact[::6]).all()


def test_probing_every_cell_is_exact(searched):
    _, probing, folder, ads, exact = searched
    assert (CellIndex(folder, probing.cells).search(ads) == exact).all()


def test_an_index_that_would_save_too_little_gives_way_to_the_exact_search(spark, tmp_path_factory):
    config = GraphConfig(neighbours=K, block_size=900, recall=0.999)
    keys, probing, folder, ads, exact = search(spark, tmp_path_factory, config)
    assert str(probing).startswith("exact")
    assert (keys == exact).all()
    assert (CellIndex.stored_in(folder).search(ads) == exact).all()


def test_an_ad_alone_finds_the_batch_jobs_edges_in_the_stored_index(searched):
    keys, _, folder, _, _ = searched
    index, (semantic, page) = CellIndex.stored_in(folder), catalogue()
    for ad in range(POOL - 20, POOL + 20):
        alone = Block.of(np.array([ad]), semantic[[ad]], page[[ad]], K)
        assert (index.search(alone)[0] == keys[ad]).all()


def test_crowded_clusters_and_blocks_are_split():
    points = points_of(*catalogue())
    _, labels = clustered(np.unique(points, axis=0), 50)
    assert np.bincount(labels).max() <= 100
    blocks = Layout.of(points, 1, 100).blocks(np.arange(ADS) // 6, points)
    assert np.bincount(blocks).max() <= 220


def test_probes_clear_the_target_by_a_margin():
    ranks = np.array([[0, 0, 1, -1], [0, 1, 1, 4], [0, 0, 1, 9]])
    assert Probing.reaching(0.6, ranks, 10) == Probing(probes=2, cells=10, recall=9 / 11)
    assert Probing.reaching(0.8, ranks, 10).probes == 10
    assert Probing.reaching(0.8, np.full((2, 2), -1), 10).probes == 1
