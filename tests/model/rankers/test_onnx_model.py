from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch

from gace_core.config import CtrConfig
from gace_core.model import onnx_export
from gace_core.model.embedders.neighbourhoods import FULL_VIEW
from gace_core.model.features.space import FeatureSpace
from gace_core.model.rankers import onnx_model
from gace_core.model.rankers.ad_embedding import ProportionalEmbedding
from gace_core.model.rankers.behaviour import reads_behaviour
from gace_core.model.rankers.models import MODELS
from gace_core.model.rankers.network import ClickNetwork

SPACE = FeatureSpace(
    user_buckets=8,
    vocabularies={"page_id": ["home", "search"]},
    scalers={"ads__price": (0, 1)},
    ads_with_history=10,
    click_rate=0.1,
    base_logit=-2,
)


@pytest.mark.parametrize("model", MODELS)
def test_onnx_scores_equal_torchs(model, tmp_path, monkeypatch):
    if is_large := model == "deepfm":
        monkeypatch.setattr(onnx_export, "MOST_IN_ONE_FILE", 10_000)
    random, size = np.random.default_rng(0), 50
    vectors = random.standard_normal((15, 1, 6), np.float32)
    embedding = partial(ProportionalEmbedding, 10, vectors=vectors, trust=0.5)
    network = ClickNetwork(SPACE, embedding, CtrConfig(model=model, history=8), 0).eval()
    for name, weight in network.named_parameters():
        weight.data += 0.05 * torch.randn_like(weight)
        if name.endswith(("ids.weight", "values.weight", "crosses.weight")):
            weight.data[0] = 0
    ads = random.integers(15, size=size)
    rows = {
        "categories": random.integers(11, size=(size, 2)),
        "numbers": np.float32(random.choice([np.nan, -1, 2], (size, 1))),
        "offset": random.standard_normal(size, np.float32),
    }
    served = {"ad_row": np.where(ads < 10, ads + 1, 0), "ad_embedding": vectors[ads, 0]}
    own = {"ad_index": ads, "view": np.full(size, FULL_VIEW)}
    assert network.reads_behaviour == reads_behaviour(model)
    if network.reads_behaviour:
        is_real = np.arange(8) < random.integers(9, size=(size, 1))
        own["history"] = history = np.where(is_real, random.integers(15, size=(size, 8)), -1)
        rows["gaps"] = np.float32(random.exponential(2000, (size, 8)).cumsum(axis=1) * is_real)
        rows["activity"] = random.standard_normal((size, 2), np.float32)
        served["history_rows"] = np.where(is_real, np.where(history < 10, history + 1, 0), -1)
        served["history_embeddings"] = vectors[history, 0]

    onnx_model.write_onnx(network, SPACE, 6, f"{tmp_path}/ctr.onnx")
    assert {path.name for path in tmp_path.iterdir()} == {"ctr.onnx", *["ctr.onnx.data"] * is_large}
    session = onnxruntime.InferenceSession(tmp_path / "ctr.onnx")
    expected = network.score(rows | own)
    for part in (slice(None), slice(1)):
        inputs = {name: column[part] for name, column in (rows | served).items()}
        np.testing.assert_allclose(session.run(None, inputs)[0], expected[part], atol=1e-5)
    assert b"site-packages" not in (tmp_path / "ctr.onnx").read_bytes()
