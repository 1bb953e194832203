from contextlib import ExitStack

import numpy as np
import pytest
import torch

from gace_core import InputError
from gace_core.config import CtrConfig
from gace_core.evaluate.methods import METHODS
from gace_core.evaluate.methods.meta_embedding import MetaLoss
from gace_core.evaluate.methods.neighbours import NeighbourMean
from gace_core.evaluate.methods.own_vectors import read_vectors
from gace_core.evaluate.methods.walks import random_walks
from gace_core.model.embedders.neighbourhoods import COLD_VIEW, FULL_VIEW
from gace_core.model.embedders.vectors import map_vectors
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.training.loop import Clock
from gace_core.model.training.process_group import ProcessGroup
from tests.support.helpers import all_rows, configure


def test_the_neighbour_mean_by_hand():
    module = NeighbourMean(2, 1, torch.tensor([[1, -1], [0, -1], [0, 1], [-1, -1]]))
    module.shared.data.zero_()
    module.ids.weight.data[1:] = torch.tensor([[2.0], [6.0]])
    views = torch.tensor([FULL_VIEW, COLD_VIEW, FULL_VIEW, FULL_VIEW])
    assert module(torch.arange(4), views).flatten().tolist() == [2, 2, 4, 0]


def test_node2vec_weighs_going_back_staying_near_and_going_further():
    # From 0 to 1, the options are 0 (back), 2 (also next to 0) and 3 (further).
    targets = np.array([[1, 2, -1], [0, 2, 3], [0, 1, -1], [1, -1, -1], [-1, -1, -1]])
    starts = np.r_[np.zeros(20_000, int), 4]
    walks = random_walks(targets, 1.0 * (targets >= 0), starts, 2, 0.5, np.random.default_rng(0))
    shares = np.bincount(walks[walks[:, 1] == 1, 2]) / (walks[:, 1] == 1).sum()
    assert shares == pytest.approx(np.array([0.5, 0, 1, 2]) / 3.5, abs=0.02)
    assert set(walks[-1]) == {4}


@pytest.mark.spark
def test_an_unseen_ad_gets_the_weighted_mean_of_its_neighbours_walk_vectors(
    spark, prepared, tmp_path
):
    method = METHODS["deepwalk"]("deepwalk", prepared, str(tmp_path))
    method.prepare(spark)
    method.fit(ProcessGroup())
    graph, vectors = (
        prepared.graph.mapped(),
        map_vectors(str(tmp_path), prepared.graph_size.ads)[:, 0],
    )
    new = prepared.graph_size.ads - 1
    expected = np.average(vectors[graph.neighbours[new]], axis=0, weights=graph.weights[new])
    np.testing.assert_allclose(vectors[new], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('a,"[1, 2]"\nb,1 2 3\n', r"one length; it has the lengths \[2, 3\]"),
        ("a,1 2\na,1 3\n", "'a' has two vectors"),
        ('a,1 2\nb,"0,1 0,2"\n', "column 'embedding': not a list of finite.*mine.csv row 3"),
        ("a,1 nan\n", "not a list of finite"),
    ],
)
def test_a_faulty_table_of_vectors_is_refused(spark, tmp_path, rows, message):
    (tmp_path / "mine.csv").write_text("ad_id,embedding\n" + rows)
    config = configure(tmp_path, ["evaluation.vectors.mine.path=mine.csv"])
    with pytest.raises(InputError, match=message), ExitStack() as cleanup:
        read_vectors(spark, config, "mine", cleanup)


def test_meta_training_reaches_an_lstm_without_cudnn(spark, prepared, tmp_path):
    """cuDNN would refuse its gradients. The switch is the same without a GPU."""
    method = METHODS["meta-embedding"]("meta-embedding", prepared, str(tmp_path))
    method.prepare(spark)
    method.fit(ProcessGroup())
    network = ClickNetwork(prepared.clicks.space, method.module, CtrConfig(model="dsin"), 0)
    seen = []
    network.model.newest_first.register_forward_pre_hook(
        lambda *_: seen.append(torch.backends.cudnn.enabled)
    )
    rows = {name: own[:64] for name, own in all_rows(prepared, "training", True).items()}
    MetaLoss(network).train().loss(rows, Clock())[0].backward()
    assert seen == [False, False]
    assert torch.backends.cudnn.enabled
