"""The encoders of earlier formats."""

import torch
from torch import Tensor, nn

from gace_core.model.embedders.attention import WeightedAttention
from gace_core.model.embedders.base import Embedder
from gace_core.model.embedders.effects import USUAL_VARIANCE
from gace_core.model.embedders.encoders import Encoder, GaceEncoder
from gace_core.model.embedders.registry import EMBEDDERS
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.ad_embedding import FrozenEmbedding
from gace_core.model.tensors import Tensors

FORMAT_1_HIDDEN = 64


class Format1Encoder(Encoder):
    """The `gace` of format 1: attention over x, beside a path for the ad's own x."""

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        self.attention = WeightedAttention(self.node_width, FORMAT_1_HIDDEN)
        self.own = nn.Linear(self.node_width, FORMAT_1_HIDDEN)
        self.output = nn.Sequential(nn.ELU(), nn.Linear(FORMAT_1_HIDDEN, 2 * width))

    def encode(self, graph: Tensors) -> tuple[Tensor, Tensor]:
        hidden, shares = super().encode(graph)
        return self.output(hidden + self.own(graph["vectors"])), shares


class Format2Encoder(GaceEncoder):
    """Today's with full trust in content, and other names for some weights."""

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        self.register_load_state_dict_pre_hook(_upgrade_format_2)

    @classmethod
    def ad_embedding_in(cls, folder: str) -> type[FrozenEmbedding]:
        return cls.ad_embedding


def _upgrade_format_2(_: nn.Module, state: dict[str, Tensor], *__: object) -> None:
    for name in list(state):
        renamed = name.replace("lift.", "effect.").replace("dials", "hyperparameters")
        state[renamed] = state.pop(name)
    added = {"effect.trust": 1.0, "effect.centre": 0.0, "content_trust": 1.0}
    added["effect.own_variance"] = USUAL_VARIANCE
    state |= {name: torch.tensor(value) for name, value in added.items()}


def embedder_kind(manifest: Manifest) -> type[Embedder]:
    earlier = {("gace", 1): Format1Encoder, ("gace", 2): Format2Encoder}
    return earlier.get((manifest.method, manifest.format_version), EMBEDDERS[manifest.method])
