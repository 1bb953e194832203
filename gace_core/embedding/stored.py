"""Opens the encoder and the nodes of a model version, in any format."""

import numpy as np
from torch import Tensor, nn

from gace_core.embedding.attention import WeightedAttention
from gace_core.embedding.encoders import ENCODERS, Encoder
from gace_core.embedding.versions import ENCODER_FILE, NODES_FOLDER, Manifest
from gace_core.knowledge.base import KnowledgeBase, Nodes
from gace_core.training.shards import map_by_ad
from gace_core.training.weights import load_weights

FORMAT_1_HIDDEN = 64


class Format1Encoder(Encoder):
    """What `gace` means in format 1: attention over x, beside a path for the ad's own x."""

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        self.attention = WeightedAttention(self.inputs, FORMAT_1_HIDDEN)
        self.own = nn.Linear(self.inputs, FORMAT_1_HIDDEN)
        self.output = nn.Sequential(nn.ELU(), nn.Linear(FORMAT_1_HIDDEN, 2 * width))

    def encode(self, own: Tensor, pool: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
        return self.output(self.attention(own, pool, neighbours, weights) + self.own(own))


def load_encoder(folder: str, manifest: Manifest) -> Encoder:
    is_first = (manifest.method, manifest.format_version) == ("gace", 1)
    kind = Format1Encoder if is_first else ENCODERS[manifest.method]
    encoder = kind(manifest.knowledge, manifest.width)
    load_weights(encoder, f"{folder}/{ENCODER_FILE}")
    return encoder


def load_pool(folder: str, manifest: Manifest) -> Nodes:
    """The ads that had history when the encoder was trained."""
    lacking = (
        {"booking": np.zeros((manifest.pool, 1), np.float32)} if manifest.format_version < 2 else {}
    )
    columns = [name for name in Nodes.columns() if name not in lacking]
    return Nodes(**map_by_ad(f"{folder}/{NODES_FOLDER}", columns, manifest.pool), **lacking)
