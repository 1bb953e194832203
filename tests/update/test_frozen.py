"""A version without live statistics."""

import json
import shutil
import zlib
from datetime import date

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from gace_core import InputError, Ranker
from gace_core.commands.nightly import nightly
from gace_core.commands.releases import promote
from gace_core.commands.training import train_ctr
from tests.support.helpers import configure, matrix
from tests.support.mishaps import ADS, HOUR, LIVE_FROM, deliver, hours_of, true_log

LOG = true_log(rate=0.2, days=9)
CATALOGUE = pd.DataFrame({"ad_id": ADS, "brand": np.resize(["x", "y"], 21), "price": range(21)})


def settings(folder):
    return configure(
        folder,
        impressions={"path": "log"},
        ads={"path": "ads.csv", "categorical": ["brand"], "numeric": ["price"]},
        refresh={"every": "never"},
        vgae={"epochs": 1},
        ctr={"epochs": 2},
        scoring={"top": 0},
    )


@pytest.fixture(scope="module")
def site(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    CATALOGUE.to_csv(folder / "ads.csv", index=False)
    deliver(folder, "first", LOG[LOG["time"] < LIVE_FROM])
    train_ctr(spark, settings(folder))
    deliver(folder, "1", hours_of(LOG, 0, 24))
    nightly(spark, settings(folder), date(2025, 3, 8))
    return folder


def exported(site, key):
    exports = site / "warehouse/exports"
    return exports / json.loads((exports / "live.json").read_text())[key]


@pytest.mark.parametrize("user", ["7", None])
def test_a_service_gets_the_rankers_scores_from_the_export_alone(site, user):
    """Its inputs are made as the manual describes them, with nothing of gace."""
    words = json.loads(exported(site, "vocabularies").read_text())
    rows = pd.read_parquet(exported(site, "embeddings")).assign(page_id="home")
    rows = rows.join(CATALOGUE.set_index("ad_id").add_prefix("ads__"), on="ad_id")
    bucket = 1 + zlib.crc32(user.encode()) % words["user_buckets"] if user else 0
    categories = [rows[one["field"]].map(one["rows"]).fillna(0) for one in words["categories"]]
    numbers = [
        ((np.log1p(rows[one["field"]]) - one["mean"]) / one["deviation"]).clip(-4, 4)
        for one in words["numbers"]
    ]
    inputs = {
        "ad_row": rows["ad_row"].to_numpy(),
        "ad_embedding": matrix(rows["embedding"]),
        "categories": np.column_stack([[bucket] * len(rows), *categories]).astype(np.int64),
        "numbers": np.column_stack(numbers).astype(np.float32),
        "offset": np.full(len(rows), words["offset"], np.float32),
    }
    (served,) = onnxruntime.InferenceSession(exported(site, "model")).run(None, inputs)
    ranker = Ranker.load(site / "warehouse/exports")
    np.testing.assert_allclose(
        served, ranker.score(user_id=user, page_id="home", ads=rows["ad_id"]), atol=1e-6
    )
    assert served.std() > 1e-3


def test_what_a_night_has_counted_is_past_and_in_the_totals(site):
    ranker = Ranker.load(site / "warehouse/exports")
    with pytest.raises(InputError, match="lies before 2025-03-09 00:00"):
        ranker.score(page_id="home", ads=ADS, time=LIVE_FROM + 12 * HOUR)
    assert len(ranker.score(page_id="home", ads=ADS, time=LIVE_FROM + 24 * HOUR)) == len(ADS)
    assert pd.read_parquet(exported(site, "totals"))["day"].max() == date(2025, 3, 8)


def test_a_candidate_is_judged_only_by_rows_that_its_vectors_do_not_hold(spark, site, tmp_path):
    config = settings(folder := shutil.copytree(site, tmp_path / "copy"))
    train_ctr(spark, config)
    with pytest.raises(InputError, match="only 0 rows are new to both"):
        promote(spark, config)
    deliver(folder, "2", hours_of(LOG, 24, 48))
    nightly(spark, config, date(2025, 3, 9))
    try:
        said = str(promote(spark, config))
    except InputError as refusal:
        said = str(refusal)
    assert "on 1,200 rows it has AUC" in said
