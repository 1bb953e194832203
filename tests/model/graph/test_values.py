import numpy as np
import pandas as pd

from gace_core.model.graph.similarity import indices_of, weights_of
from gace_core.model.graph.values import CANDIDATES_PER_EDGE, ValueIndex, value_hashes

K = 4


def edges_of(ads, pool=None, tags=()):
    categorical = [name for name in ads if name not in tags]
    values = value_hashes(ads, categorical, {}, dict.fromkeys(tags, "|"))
    page = np.ones((len(ads), 1), np.float32)
    index = ValueIndex.of(values[:pool], page[:pool], K)
    keys = index.search(np.arange(len(ads)), values, page, K)
    return indices_of(keys), weights_of(keys)


def test_edges_are_the_cosines_of_shared_rarities_and_strangers_get_none():
    random = np.random.default_rng(0)
    ads = pd.DataFrame({name: random.integers(8, size=30).astype(str) for name in "ab"})
    ads.loc[30] = ["alone", None]
    held = pd.get_dummies(ads).to_numpy(float)
    vectors = held * np.sqrt(np.log1p(len(ads) / held.sum(axis=0)))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = vectors @ vectors.T * (1 - np.eye(len(ads)))
    neighbours, weights = edges_of(ads)
    np.testing.assert_allclose(weights, -np.sort(-cosines)[:, :K], atol=1e-5)
    found = np.take_along_axis(cosines, neighbours, axis=1)
    np.testing.assert_allclose(found[weights > 0], weights[weights > 0], atol=1e-5)
    assert not weights[30].any()


def test_a_value_that_most_ads_share_hides_no_rare_one():
    count = 100 * CANDIDATES_PER_EDGE * K
    ads = pd.DataFrame({"shop": "large", "kinds": [f"common|{n // 2}" for n in range(count)]})
    neighbours, weights = edges_of(ads, tags=["kinds"])
    np.testing.assert_array_equal(neighbours[:, 0], np.arange(count) ^ 1)
    assert (weights > 0).all()


def test_a_new_ad_is_joined_to_ads_with_history_alone():
    neighbours, weights = edges_of(pd.DataFrame({"brand": list("xxyxz")}), pool=3)
    assert sorted(neighbours[3][weights[3] > 0]) == [0, 1]
    assert not weights[4].any()
