import numpy as np
import pytest

from gace_core.model.arrays import unit_length
from gace_core.model.graph import screening, similarity
from gace_core.model.graph.screening import Screen, heavier_edges
from gace_core.model.graph.similarity import Block, heaviest_of, top_edges


@pytest.mark.parametrize("shape", ["random", "all at the extremes", "rounded one way"])
def test_the_screen_passes_every_pair_above_the_floor(monkeypatch, shape):
    monkeypatch.setattr(screening, "MOST_PASSING", 1)
    vectors = np.random.default_rng(0).standard_normal((300, 64), np.float32)
    if shape == "all at the extremes":
        vectors = np.sign(vectors + 1)
    elif shape == "rounded one way":
        vectors = np.round(3 * abs(vectors)) + 0.49
    vectors, every = unit_length(vectors), slice(0, 300)
    alpha = vectors.astype(float) @ vectors.T
    for floor in np.quantile(alpha, [0.5, 0.99]):
        passed = np.zeros(alpha.shape, bool)
        floors = np.full(300, floor), np.full(300, np.inf)
        passed[*Screen.of(vectors, vectors).passing(every, every, *floors)] = True
        assert passed[alpha >= floor].all()
        assert not passed[alpha < floor - 0.1].any()


@pytest.mark.parametrize("most_passing", [0, 0.02, 1])
@pytest.mark.parametrize("sides", [1, 2])
def test_screened_edges_complete_the_known_ones_to_the_exact(monkeypatch, most_passing, sides):
    monkeypatch.setattr(similarity, "TILE", 128)
    monkeypatch.setattr(screening, "MOST_PASSING", most_passing)
    random = np.random.default_rng(0)
    semantic = unit_length(random.standard_normal((1500, 24), np.float32))
    page = unit_length(3 + random.random((1500, 3), np.float32))
    semantic[::70], page[::70], semantic[1] = semantic[0], page[0], 0
    index = random.permutation(1500)
    whole, *halves = (
        Block.of(index[own], semantic[own], page[own], 4)
        for own in (slice(None), slice(700), slice(700, None))
    )
    known = [top_edges(half, half)[0] for half in halves[:sides]]
    merged = np.vstack(
        list(map(heaviest_of, zip(known, heavier_edges(*halves, known), strict=True)))
    )
    assert (merged == top_edges(whole, whole)[0][: len(merged)]).all()
