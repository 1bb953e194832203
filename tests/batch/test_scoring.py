"""What a night leaves for a service, and the commands that read it."""

import json
import zlib

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

from gace_core import InputError, Ranker
from gace_core.commands.score import score
from gace_core.commands.similar import similar
from gace_core.model.embedders.neighbourhoods import FULL_VIEW
from gace_core.model.manifest import Manifest
from gace_core.model.stored_ranker import load_network
from tests.support.helpers import matrix, table


@pytest.fixture(scope="module")
def scores(spark, nights):
    """Every new ad for three users on every page, through `score --pairs`."""
    ads = [*nights.fourteenth.query("is_active and not is_warm").index, "ad-00020", "unknown"]
    users = ["user-00000", "user-00007", "user-00042"]
    pairs = pd.MultiIndex.from_product([users, ads, ["home", "search", "checkout"]])
    pairs = pairs.insert(0, ("user-00000", "ad-00020", "hoem"))
    pairs.to_frame(name=["User ID", "Ad ID", "Page ID"]).to_csv(
        nights.folder / "pairs.csv", sep=";", index=False
    )
    assert "10 rows have no score" in str(
        score(spark, nights.config, str(nights.folder / "pairs.csv"))
    )
    return table(spark, nights.config, "scores")


def test_recommendations_are_the_best_new_ads_for_the_page_unless_they_are_marked(
    spark, nights, scores
):
    found = table(spark, nights.config, "recommendations")
    visits = nights.log[nights.log["time"] >= "2025-03-12"][["user_id", "page_id"]]
    assert set(zip(found["user_id"], found["page_id"], strict=True)) == set(
        map(tuple, visits.values)
    )
    booked = pd.read_csv(nights.folder / "placements.csv").groupby("ad_id")["page_id"].agg(set)
    compared = 0
    for (user, page), own in found[found["user_id"].isin(scores["user_id"])].groupby(
        ["user_id", "page_id"]
    ):
        offered = scores[(scores["user_id"] == user) & (scores["page_id"] == page)].set_index(
            "ad_id"
        )["score"]
        allowed = [
            ad
            for ad in offered.drop(["ad-00020", "unknown"]).index
            if page in booked.get(ad, {page})
        ]
        own = own.sort_values("rank")
        assert len(own) == 3
        for place, (ad, is_explored) in enumerate(own[["ad_id", "is_explored"]].to_numpy()):
            left = offered[allowed].drop(own["ad_id"][:place])
            assert is_explored == (left[ad] < left.max())
        np.testing.assert_allclose(own["score"], offered[own["ad_id"]], atol=1e-6)
        compared += 1
    assert compared > 5


def test_a_service_gets_the_frozen_models_scores_from_the_export_alone(nights, scores):
    """Its inputs are made as the manual describes them, with nothing of gace."""
    exports = nights.folder / "warehouse/exports"
    files = {
        name: exports / path
        for name, path in json.loads((exports / "live.json").read_text()).items()
    }
    words = json.loads(files["vocabularies"].read_text())
    rows = scores.dropna().merge(pd.read_parquet(files["embeddings"]), on="ad_id")
    for name, key in {"ads": "ad_id", "users": "user_id"}.items():
        fields = pd.read_csv(nights.folder / f"{name}.csv").set_index(key).add_prefix(f"{name}__")
        rows = rows.join(fields, on=key)
    users = [1 + zlib.crc32(user.encode()) % words["user_buckets"] for user in rows["user_id"]]
    categories = [
        rows[field["field"]].map(field["rows"]).fillna(0) for field in words["categories"]
    ]
    numbers = [
        ((np.log1p(rows[field["field"]]) - field["mean"]) / field["deviation"]).clip(-4, 4)
        for field in words["numbers"]
    ]
    inputs = {
        "ad_row": rows["ad_row"].to_numpy(),
        "ad_embedding": matrix(rows["embedding"]),
        "categories": np.column_stack([users, *categories]).astype(np.int64),
        "numbers": np.column_stack(numbers).astype(np.float32),
        "offset": np.full(len(rows), words["offset"], np.float32),
    }
    (served,) = onnxruntime.InferenceSession(files["model"]).run(None, inputs)
    folder = str(nights.folder / "warehouse/models" / rows["model_version_x"].iloc[0])
    manifest, index = Manifest.load(folder), rows["ad_row"].to_numpy() - 1
    index = np.where(index < 0, manifest.pool + rows.index, index)
    vectors = np.zeros((index.max() + manifest.pool, 1, manifest.width), np.float32)
    vectors[index, 0] = inputs["ad_embedding"]
    own = manifest.ctr.features.encode(pa.Table.from_pandas(rows)) | {"offset": inputs["offset"]}
    own |= {"ad_index": index, "view": np.full(len(rows), FULL_VIEW)}
    np.testing.assert_allclose(
        served, load_network(folder, vectors, frozen=True).score(own), atol=1e-5
    )
    assert served.std() > 1e-3


def test_a_pair_without_a_user_is_refused(spark, nights, tmp_path):
    (tmp_path / "pairs.csv").write_text("user_id,ad_id,page_id\nann,fresh,home\n,fresh,home\n")
    with pytest.raises(InputError, match=r"'user_id': missing.*pairs.csv row 3"):
        score(spark, nights.config, str(tmp_path / "pairs.csv"))


def test_similar_shows_the_graphs_edges(spark, nights):
    edges = table(spark, nights.config, "edges").query("src == 'unshown-text'")
    lines = [line.split() for line in similar(nights.config, ad="unshown-text").splitlines()[2:-2]]
    assert {line[0] for line in lines} == set(edges["dst"])
    alpha, beta, weight, attention = np.array([line[1:5] for line in lines], float).T
    np.testing.assert_allclose(
        [weight, alpha * beta], [edges["weight"].nlargest(16)] * 2, atol=2e-3
    )
    assert 0 < attention.sum() < 1
    assert "Cheap dog food" in similar(nights.config, text="kibble for dogs").splitlines()[2]
    with pytest.raises(InputError, match="no such ad"):
        similar(nights.config, ad="' OR 1=1")


@pytest.mark.parametrize("ad", ["fresh", "unshown-text", "ad-00020"])
def test_an_effect_is_explained_by_what_adds_up_to_it(nights, ad):
    why = Ranker.load(nights.folder / "warehouse/exports").explain(ad)
    embedding, prior = nights.fourteenth.loc[ad, ["embedding", "prior"]]
    neighbours = sum(one.contribution for one in why.neighbours)
    assert (why.effect, why.content + neighbours) == pytest.approx(
        (embedding[0], prior[0]), abs=1e-5
    )
    assert why.own_clicks == pytest.approx(embedding[0] - prior[0], abs=1e-5)
    assert len(why.neighbours) == 16
    assert f"{why.own_clicks:+.3f} from its own clicks" in similar(nights.config, ad=ad)
