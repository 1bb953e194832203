import numpy as np
import pytest

from gace_core.model.arrays import unit_length
from gace_core.model.graph import similarity
from gace_core.model.graph.similarity import Block, indices_of, top_edges, weights_of
from tests.support.helpers import brute_force_edges


def vectors(ads, copies=0):
    random = np.random.default_rng(0)
    semantic = unit_length(random.standard_normal((ads, 24), np.float32))
    page = unit_length(random.random((ads, 3), np.float32))
    copied = random.permutation(ads)[:copies]
    semantic[copied], page[copied] = semantic[0], page[0]
    semantic[-1] = 0
    return semantic, page


def assert_same(keys, expected):
    for row, (neighbours, weights) in zip(keys, expected, strict=True):
        assert indices_of(row[row > 0]).tolist() == neighbours.tolist()
        np.testing.assert_allclose(weights_of(row[row > 0]), weights, atol=1e-6)


@pytest.mark.parametrize("tile", [7, 128, 1024])
@pytest.mark.parametrize(
    ("ads", "copies", "k"), [(400, 0, 5), (400, 90, 16), (4, 0, 16), (1, 0, 2)]
)
def test_one_block_equals_brute_force(monkeypatch, tile, ads, copies, k):
    monkeypatch.setattr(similarity, "TILE", tile)
    semantic, page = vectors(ads, copies)
    block = Block.of(np.arange(ads), semantic, page, k)
    assert_same(
        top_edges(block, block)[0], brute_force_edges(semantic, page, np.ones(ads, bool), k)
    )


@pytest.mark.parametrize("tile", [16, 1024])
def test_one_multiplication_serves_both_directions(monkeypatch, tile):
    monkeypatch.setattr(similarity, "TILE", tile)
    semantic, page = vectors(500, 60)
    is_left = np.arange(500) % 3 == 0
    left, right = (
        Block.of(np.flatnonzero(side), semantic[side], page[side], 6)
        for side in (is_left, ~is_left)
    )
    for keys, side in zip(top_edges(left, right, both_ways=True), (is_left, ~is_left), strict=True):
        expected = brute_force_edges(semantic, page, ~side, 6)
        assert_same(keys, [expected[row] for row in np.flatnonzero(side)])


def test_weights_by_hand():
    semantic = np.float32([[1, 0], [0.6, 0.8], [-1, 0]])
    page = np.float32([[1, 0], [0.8, 0.6], [1, 0]])
    block = Block.of(np.arange(3), semantic, page, 2)
    keys = top_edges(block, block)[0]
    assert indices_of(keys).tolist() == [[1, -1], [0, -1], [-1, -1]]
    assert weights_of(keys)[0, 0] == pytest.approx(0.6 * 0.8)


@pytest.mark.parametrize(("width", "n"), [(1, 1), (7, 7), (50, 3), (1003, 18)])
def test_the_greatest_cells_are_those_of_a_sort_with_their_ties(width, n):
    matrix = np.random.default_rng(0).integers(-90, 9, (40, width)).astype(np.float32)
    expected = np.nonzero(matrix >= np.sort(matrix)[:, -n, None])
    np.testing.assert_array_equal(similarity.greatest_cells(matrix, n), expected)


def test_an_edge_given_twice_counts_once_with_its_greater_weight():
    edges = [
        (7, 1, 0.2),
        (7, 2, 0.5),
        (7, 1, 0.6),
        (7, 3, 0.1),
        (4, -1, 0),
        (5, 9, 0.3),
        (5, 8, 0.3),
    ]
    ads, keys = similarity.heaviest_by_ad(*map(np.array, zip(*edges, strict=True)), 2)
    assert ads.tolist() == [4, 5, 7]
    assert indices_of(keys).tolist() == [[-1, -1], [8, 9], [1, 2]]
    assert weights_of(keys)[2] == pytest.approx([0.6, 0.5])
