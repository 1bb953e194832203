import os

import numpy as np
import pandas as pd
import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.models import StaticEmbedding

from gace_core import InputError
from gace_core.config import TextConfig
from gace_core.model.features import text_model
from gace_core.model.features.text_model import TextModel
from gace_core.model.features.text_runtime import GRAPH_FILE
from gace_core.spark import text_models
from gace_core.training.features.text_vectors import require_readable
from tests.support.helpers import TEXT_MODEL

TEXTS = ["Dog food", "x", "Wool coat, 30% OFF this week", "Cat tree", "word " * 600, "ÉTÉ 鞋"]


@pytest.fixture(scope="module")
def original():
    return SentenceTransformer(TEXT_MODEL, device="cpu")


def test_onnx_gives_the_models_own_vectors_in_order(original):
    model = TextModel.resolve(TextConfig(model=TEXT_MODEL))
    assert (model.folder() / GRAPH_FILE).exists()
    np.testing.assert_allclose(model.encode(TEXTS), original.encode(TEXTS), atol=1e-5)


def test_a_model_that_cannot_be_converted_runs_on_torch(original, tmp_path, monkeypatch):
    monkeypatch.setattr(text_model, "_cache", lambda: tmp_path)
    static = SentenceTransformer(modules=[StaticEmbedding(original.tokenizer, embedding_dim=8)])
    static.save(str(tmp_path / "static"), create_model_card=False)
    model = TextModel(name=str(tmp_path / "static"), revision="unchecked")
    assert not (model.folder() / GRAPH_FILE).exists()
    expected = static.encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(model.encode(TEXTS), expected, atol=1e-6)


def test_an_english_model_is_refused_for_chinese_but_not_for_emoji(spark):
    model = TextModel.resolve(TextConfig(model=TEXT_MODEL))

    def check(*titles):
        ads = spark.createDataFrame(pd.DataFrame({"title": titles}))
        require_readable(ads, {"title": "Title"}, model)

    check("Dog food 🐶", "Crème brûlée 🙂🙂", None)
    with pytest.raises(InputError, match=r"cannot read 50%.*Title.*unknown tokens.*multilingual"):
        check("Dog food", "男士跑步鞋 透气运动鞋")


@pytest.mark.spark
def test_a_worker_loads_the_model_once_for_all_its_tasks(spark):
    model = TextModel.resolve(TextConfig(model=TEXT_MODEL))
    model.folder()

    def encode(text):
        before = text_models._encoder.cache_info().misses
        text_models.encode_in_task(model, [text])
        return os.getpid(), text_models._encoder.cache_info().misses - before

    loads = pd.DataFrame(spark.sparkContext.parallelize(TEXTS * 4, 24).map(encode).collect())
    per_worker = loads.groupby(0)[1].agg(["size", "sum"])
    assert per_worker["size"].max() > 1
    assert per_worker["sum"].max() <= 1
