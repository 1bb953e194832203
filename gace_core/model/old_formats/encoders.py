"""The encoders of earlier formats, and the columns that their nodes lack."""

import numpy as np
import torch
from torch import Tensor, nn

from gace_core.model.embedders.attention import WeightedAttention
from gace_core.model.embedders.base import Embedder
from gace_core.model.embedders.encoders import Encoder, GaceEncoder
from gace_core.model.embedders.registry import EMBEDDERS
from gace_core.model.embedders.ridge import USUAL_VARIANCE
from gace_core.model.features.interaction import Count
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.ad_embedding import FrozenEmbedding

FORMAT_1_HIDDEN = 64


class Format1Encoder(Encoder):
    """The `gace` of format 1: attention over x, beside a path for the ad's own x."""

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        self.attention = WeightedAttention(self.inputs, FORMAT_1_HIDDEN)
        self.own = nn.Linear(self.inputs, FORMAT_1_HIDDEN)
        self.output = nn.Sequential(nn.ELU(), nn.Linear(FORMAT_1_HIDDEN, 2 * width))

    def encode(
        self, ad_inputs: Tensor, neighbour_inputs: Tensor, neighbours: Tensor, weights: Tensor
    ) -> Tensor:
        return self.output(
            self.attention(ad_inputs, neighbour_inputs, neighbours, weights) + self.own(ad_inputs)
        )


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


def lacking_node_columns(manifest: Manifest) -> dict[str, np.ndarray]:
    nothing = np.zeros((manifest.pool, 1), np.float32)
    cohort = np.arange(manifest.pool, dtype=np.int32)
    added: dict[int, dict[str, np.ndarray]] = {
        2: {"booking": nothing},
        3: {"style": nothing, "cohort": cohort, "arrival": nothing[:, 0]},
        4: {"conversions": np.zeros((manifest.pool, len(Count)), np.float32), "values": nothing},
    }
    later = (columns for version, columns in added.items() if version > manifest.format_version)
    return {name: column for columns in later for name, column in columns.items()}
