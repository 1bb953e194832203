"""What every CTR model and every embedding method must do."""

import numpy as np
import pytest
import torch

from gace_core.commands.engine_choice import NEED_SPARK_ML
from gace_core.evaluate.arms import fitted_network
from gace_core.evaluate.methods import METHODS
from gace_core.model.embedders.neighbourhoods import COLD_VIEW, FULL_VIEW
from gace_core.model.features.space import UNKNOWN
from gace_core.model.rankers.models import MODELS
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.weights import load_weights, save_weights
from tests.support.helpers import all_rows

# DIN, so that each embedding serves a history as well as a candidate.
ARMS = [(model, "features") for model in MODELS if model != "din"] + [("din", e) for e in METHODS]


def train(spark, prepared, arm, folder):
    model, embedding = arm
    method = METHODS[embedding](embedding, prepared, str(folder))
    method.prepare(spark)
    method.fit(ProcessGroup())
    method.prepare_from_clicks(spark)
    settings = prepared.config.ctr.model_copy(update={"model": model, "epochs": 1})
    return method, fitted_network(ProcessGroup(), method, settings)[0]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(arm, marks=[pytest.mark.spark] * (arm[1] in NEED_SPARK_ML)) for arm in ARMS
    ],
    ids="+".join,
)
def arm(request):
    return request.param


@pytest.fixture(scope="module")
def trained(spark, prepared, arm, tmp_path_factory):
    method, network = train(spark, prepared, arm, tmp_path_factory.mktemp("method"))
    return method, network, all_rows(prepared, "test", network.reads_behaviour)


def test_unseen_user_ad_and_page_with_an_empty_history(prepared, trained):
    _, network, rows = trained
    unknown_user = rows | {
        "categories": np.full_like(rows["categories"], UNKNOWN),
        "ad_index": np.full_like(rows["ad_index"], prepared.graph_size.ads - 1),
        "numbers": np.full_like(rows["numbers"], np.nan),
        "sums": 0 * rows["sums"],
        "times": rows["times"] * np.float32([1, 0, 0]),
    }
    if network.reads_behaviour:
        unknown_user |= {name: 0 * rows[name] for name in ("gaps", "activity")}
        unknown_user["history"] = np.full_like(rows["history"], -1)
    scores = network.score(unknown_user)
    click_rate = rows["label"].mean()
    assert ((click_rate / 3 < scores) & (scores < 3 * click_rate)).all()


def test_a_score_does_not_depend_on_the_rest_of_the_batch(trained):
    _, network, rows = trained
    alone = network.score({name: column[7:8] for name, column in rows.items()})
    assert alone == pytest.approx(network.score(rows)[7], abs=1e-6)


def test_what_an_unseen_ad_gets(prepared, arm, trained):
    _, network, _ = trained
    unseen = torch.arange(prepared.graph_size.pool, prepared.graph_size.ads)
    warm, cold = (network.ads(unseen, torch.full_like(unseen, v)) for v in (FULL_VIEW, COLD_VIEW))
    torch.testing.assert_close(warm, cold)
    assert (len(warm.unique(dim=0)) == 1) == (arm[1] == "id")


def test_save_and_load(prepared, trained, tmp_path):
    method, network, rows = trained
    save_weights(network, str(tmp_path / "weights"))
    loaded = ClickNetwork(prepared.clicks.space, method.module, network.config, seed=99)
    load_weights(loaded, str(tmp_path / "weights"))
    assert (loaded.score(rows) == network.score(rows)).all()


def test_the_same_seed_gives_the_same_scores(spark, prepared, arm, trained, tmp_path):
    _, network, rows = trained
    _, again = train(spark, prepared, arm, tmp_path)
    assert (again.score(rows) == network.score(rows)).all()
