"""A CTR model as an ONNX graph. Ad vectors are inputs, so one file serves every night."""

import math

import torch
from torch import Tensor, nn

from gace_core.model.features.space import UNKNOWN, FeatureSpace
from gace_core.model.live.signals import SIGNALS
from gace_core.model.live.statistics import TIMES
from gace_core.model.onnx_export import export_onnx
from gace_core.model.rankers.ad_embedding import FrozenEmbedding
from gace_core.model.rankers.behaviour import ACTIVITY_NUMBERS
from gace_core.model.rankers.models.base import Behaviour
from gace_core.model.rankers.network import ClickNetwork
from gace_core.model.tensors import Tensors


class ServedNetwork(nn.Module):
    def __init__(self, network: ClickNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensors) -> Tensors:
        behaviour = None
        if self.network.reads_behaviour:
            rows = inputs["history_rows"]
            vectors = self._ad(rows.clamp(min=0), inputs["history_embeddings"])[..., :-1]
            behaviour = Behaviour(rows, vectors * (rows >= 0)[..., None], inputs["gaps"])
        ad = self._ad(inputs["ad_row"], inputs["ad_embedding"])
        return {"score": self.network.logits(ad, inputs, behaviour).sigmoid()}

    def _ad(self, rows: Tensor, vectors: Tensor) -> Tensor:
        ads = self.network.ads
        assert isinstance(ads, FrozenEmbedding)
        id_vectors = ads.shared + ads.ids(rows.clamp(max=ads.ads_with_history))
        return id_vectors + ads.projected(vectors, rows == UNKNOWN)


def write_onnx(network: ClickNetwork, space: FeatureSpace, width: int, path: str) -> None:
    """`width` is that of an embedding. A large model's weights go to `path` + ".data"."""
    rows, slots = 3, network.config.history
    inputs = {
        "ad_row": torch.zeros(rows, dtype=torch.int64),
        "ad_embedding": torch.zeros(rows, width),
        "categories": torch.zeros(rows, space.categorical_fields, dtype=torch.int64),
        "offset": torch.zeros(rows),
    }
    if space.scalers:
        inputs["numbers"] = torch.zeros(rows, len(space.scalers))
    if space.tags:
        inputs["tags"] = torch.zeros(rows, len(space.tags) * space.tag_slots, dtype=torch.int64)
    if space.live:
        inputs["sums"] = torch.zeros(rows, math.prod(space.live.shape))
        inputs["times"] = torch.zeros(rows, TIMES)
    if space.signals:
        inputs["signals"] = torch.zeros(rows, len(SIGNALS))
    if network.reads_behaviour:
        inputs |= {
            "history_rows": torch.zeros(rows, slots, dtype=torch.int64),
            "history_embeddings": torch.zeros(rows, slots, width),
            "gaps": torch.zeros(rows, slots),
            "activity": torch.zeros(rows, ACTIVITY_NUMBERS),
        }
    export_onnx(ServedNetwork(network), inputs, dict.fromkeys(inputs, "rows"), path)
