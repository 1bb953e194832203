from math import log

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from gace_core.evaluate.arms import fitted_network
from gace_core.evaluate.methods.base import Method
from gace_core.model.live.clock import SECOND
from gace_core.model.rankers.behaviour import Past
from gace_core.model.training.process_group import ProcessGroup
from tests.support.helpers import all_rows, configure, prepared_for


def test_a_history_holds_strictly_earlier_clicks_the_newest_first():
    user, at, click = np.array(
        [(1, 10, 1), (1, 20, 1), (1, 20, 0), (1, 30, 1), (1, 45, 0), (2, 50, 1)]
    ).T
    ad = np.arange(1, 7)
    found = Past.of(user, at * SECOND, ad, ad, np.ones(6), click).before(user, at * SECOND, 2, 0.1)
    assert found["history"].tolist() == [[-1, -1], [1, -1], [1, -1], [2, 1], [4, 2], [-1, -1]]
    assert found["gaps"][4].tolist() == [15, 25]
    assert found["activity"][4] == pytest.approx([log(5) / 4, 2 * log((3 + 1) / (4 + 10) / 0.1)])
    assert not found["activity"][5].any()


def test_one_user_with_a_million_rows():
    row = np.arange(1_000_000)
    history = Past.of(0 * row, row, row, row, row >= 0, row % 2).before(0 * row, row, 20, 0.5)[
        "history"
    ]
    last_click = row - 1 - row % 2
    assert (
        (history[:, 0] == last_click) & (history[:, 19] == last_click - 38)
    ).sum() == 1_000_000 - 38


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
    return prepared_for(spark, configure(folder, ["refresh.every=never", "ctr.history=8"]))


@pytest.mark.parametrize("model", ["din", "bst", "dsin", "bert4rec", "deepfm"])
def test_only_sequence_models_learn_what_only_the_history_carries(tastes, model):
    settings = tastes.config.ctr.model_copy(update={"model": model})
    network, _ = fitted_network(ProcessGroup(), Method("id", tastes, ""), settings)
    rows = all_rows(tastes, "test", network.reads_behaviour)
    auc = roc_auc_score(rows["label"], network.score(rows))
    assert abs(auc - 0.5) < 0.03 if model == "deepfm" else auc > 0.8
