"""The interface through which the backtest, the Spark jobs and `Ranker` use an embedding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from gace_core.config import VgaeConfig
from gace_core.model.embedders.neighbourhoods import ALL_VIEWS, FULL_VIEW, Neighbourhoods, Parts
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.rankers.ad_embedding import FrozenEmbedding
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Shards
from gace_core.model.training.weights import load_weights, save_weights

ENCODER_FILE = "encoder.safetensors"


@dataclass(frozen=True)
class Training:
    graph: Parts
    anchors: Shards
    held_out_anchors: Shards
    config: VgaeConfig
    seed: int
    checkpoint: Checkpoint | None = None


class Embedder(nn.Module):
    """Gives any ad a vector, from its content, its neighbours and whatever counts it has."""

    stored_views: Sequence[int] = ALL_VIEWS
    ad_embedding: type[FrozenEmbedding] = FrozenEmbedding
    """How a CTR model reads its vectors."""

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__()
        self.width = width

    def fit(self, process_group: ProcessGroup, training: Training) -> History:
        """Train the embedder. Every worker calls this at the same time."""
        raise NotImplementedError

    def views(self, ads: Neighbourhoods, view_codes: Sequence[int]) -> np.ndarray:
        """[ads, views, width]."""
        raise NotImplementedError

    def embed(self, ads: Neighbourhoods, view_code: int = FULL_VIEW) -> np.ndarray:
        return self.views(ads, [view_code])[:, 0]

    def attention_on(self, ads: Neighbourhoods) -> np.ndarray:
        """[ads, k]: each neighbour's share in an ad's vector."""
        return np.zeros_like(ads.weights)

    @classmethod
    def ad_embedding_in(cls, folder: str) -> Callable[..., FrozenEmbedding]:
        """`ad_embedding`, for the fitted embedder that is stored there."""
        return cls.ad_embedding

    def save(self, folder: str) -> None:
        save_weights(self, f"{folder}/{ENCODER_FILE}")

    def load(self, folder: str) -> None:
        load_weights(self, f"{folder}/{ENCODER_FILE}")
