"""A CTR model as an ONNX graph. Ad vectors are inputs, so one file serves every night."""

import logging
import math
import tempfile
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from gace_core import storage
from gace_core.model.features.space import UNKNOWN, FeatureSpace
from gace_core.model.live.signals import SIGNALS
from gace_core.model.live.statistics import TIMES
from gace_core.model.rankers.ad_embedding import FrozenEmbedding
from gace_core.model.rankers.behaviour import ACTIVITY_NUMBERS
from gace_core.model.rankers.models.base import Behaviour
from gace_core.model.rankers.network import ClickNetwork

# A protobuf holds at most 2 GiB.
MOST_IN_ONE_FILE = 1_500_000_000


class ServedNetwork(nn.Module):
    def __init__(self, network: ClickNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        behaviour = None
        if self.network.reads_behaviour:
            rows = inputs["history_rows"]
            vectors = self._ad(rows.clamp(min=0), inputs["history_embeddings"])[..., :-1]
            behaviour = Behaviour(rows, vectors * (rows >= 0)[..., None], inputs["gaps"])
        ad = self._ad(inputs["ad_row"], inputs["ad_embedding"])
        return self.network.logits(ad, inputs, behaviour).sigmoid()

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
    # The exporter reports on its own internals, which the user can do nothing about.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            ServedNetwork(network).eval(),
            kwargs={"inputs": inputs},
            input_names=list(inputs),
            output_names=["score"],
            dynamic_shapes={"inputs": {name: {0: "rows"} for name in inputs}},
            verbose=False,
        )
    assert program is not None
    # Each node would otherwise carry the stack trace, with this machine's paths, that made it.
    for node in program.model.graph:
        node.metadata_props.clear()
    is_large = sum(tensor.nbytes for tensor in network.state_dict().values()) > MOST_IN_ONE_FILE
    home, _, name = path.rpartition("/")
    with tempfile.TemporaryDirectory() as scratch:
        program.save(Path(scratch, name), external_data=is_large)
        # The graph comes last, so whoever finds it finds its weights too.
        for file in sorted(Path(scratch).iterdir(), reverse=True):
            storage.upload(file, f"{home}/{file.name}")
