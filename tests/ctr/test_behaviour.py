from math import log

import numpy as np
import pandas as pd
import pytest
from gace_core.pipeline.ctr.behaviour import with_behaviour
from pyspark.sql import functions as F
from sklearn.metrics import roc_auc_score

from gace_core.evaluation.arms import fitted_network
from gace_core.evaluation.methods.base import Method
from gace_core.model.training.process_group import ProcessGroup
from tests.helpers import all_rows, configure, prepared_for


def test_a_history_holds_strictly_earlier_clicks_the_newest_first(spark):
    rows = [
        ("ann", 10, 1, 1, True),
        ("ann", 20, 2, 1, True),
        ("ann", 20, 3, 0, True),
        ("ann", 25, 4, 1, False),
        ("ann", 30, 5, 1, True),
        ("ann", 45, 6, 0, True),
        ("bob", 50, 7, 1, True),
    ]
    frame = spark.createDataFrame(
        rows, "user_id string, at int, ad_index int, click int, kept boolean"
    )
    frame = frame.selectExpr("*", "timestamp_seconds(at) AS time", "string(ad_index) AS ad_id")
    found = (
        with_behaviour(frame, F.col("kept"), length=2, click_rate=0.1).orderBy("ad_index").collect()
    )
    assert [row.history for row in found] == [
        *([-1, -1], [1, -1], [1, -1], [2, 1]),
        *([2, 1], [5, 2], [-1, -1]),
    ]
    assert found[5].gaps == [15, 25]
    assert found[5].activity == pytest.approx([log(5) / 4, 2 * log((3 + 1) / (4 + 10) / 0.1)])
    assert found[6].activity == [0, 0]


def test_one_user_with_a_million_rows(spark):
    rows = spark.range(1_000_000).selectExpr(
        "'bot' AS user_id",
        "timestamp_seconds(id) AS time",
        "int(id) AS ad_index",
        "string(id) AS ad_id",
        "int(id % 2) AS click",
    )
    found = with_behaviour(rows, F.lit(True), length=20, click_rate=0.5)
    last_click = F.col("ad_index") - 1 - F.col("ad_index") % 2
    right = (F.col("history")[0] == last_click) & (F.col("history")[19] == last_click - 38)
    assert found.agg(F.count_if(right), F.count("*")).first()[:] == (1_000_000 - 38, 1_000_000)


@pytest.fixture(scope="module")
def tastes(spark, tmp_path_factory):
    """Each user likes the odd ads or the even ones, and the test period's users are all new."""
    folder, random = tmp_path_factory.mktemp("tastes"), np.random.default_rng(0)
    user, ad = np.arange(30_000) // 20, random.integers(20, size=30_000)
    likes = ad % 2 == random.integers(2, size=1500)[user]
    log = {
        "user_id": user,
        "ad_id": ad,
        "page_id": "home",
        "time": 1_700_000_000 + 600 * np.arange(30_000),
        "click": random.random(30_000) < np.where(likes, 0.8, 0.05),
    }
    pd.DataFrame(log).to_csv(folder / "impressions.csv", index=False)
    pd.DataFrame({"ad_id": range(20)}).to_csv(folder / "ads.csv", index=False)
    return prepared_for(spark, configure(folder, ["evaluation.warm_up=false", "ctr.history=8"]))


@pytest.mark.parametrize("model", ["din", "bst", "dsin", "bert4rec", "deepfm"])
def test_only_sequence_models_learn_what_only_the_history_carries(tastes, model):
    settings = tastes.config.ctr.model_copy(update={"model": model})
    network, _ = fitted_network(ProcessGroup(), Method("id", tastes, ""), settings)
    rows = all_rows(tastes, "test", network.reads_behaviour)
    auc = roc_auc_score(rows["label"], network.score(rows))
    assert abs(auc - 0.5) < 0.03 if model == "deepfm" else auc > 0.8
