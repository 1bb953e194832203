"""The interface through which the backtest, the Spark jobs and `Ranker` use an embedding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from gace_core.config import VgaeConfig
from gace_core.model.embedders.inputs import POOL, NodeInputs
from gace_core.model.embedders.neighbourhoods import (
    ALL_VIEWS,
    FULL_VIEW,
    Neighbourhoods,
    Parts,
    hidden_by,
)
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.manifest import ENCODER_FILE, ENCODER_GRAPH
from gace_core.model.onnx_export import export_onnx
from gace_core.model.rankers.ad_embedding import FrozenEmbedding
from gace_core.model.tensors import Tensors, tensors
from gace_core.model.training.checkpoint import Checkpoint
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.shards import Batch, Shards
from gace_core.model.training.weights import load_weights, save_weights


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

    reads = NodeInputs
    stored_views: Sequence[int] = ALL_VIEWS
    ad_embedding: type[FrozenEmbedding] = FrozenEmbedding
    """How a CTR model reads its vectors."""

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__()
        self.width, self.inputs = width, self.reads(knowledge)

    def fit(self, process_group: ProcessGroup, training: Training) -> History:
        """Train the embedder. Every worker calls this at the same time."""
        raise NotImplementedError

    def forward(self, inputs: Tensors) -> Tensors:
        """Return at least the `embedding`, and each neighbour's share in it as `attention`.

        This is also exported to ONNX, so it must work on tensors alone.
        """
        raise NotImplementedError

    @torch.no_grad()
    def results(self, inputs: Batch) -> Batch:
        return {name: result.numpy() for name, result in self(tensors(inputs)).items()}

    def views(self, ads: Neighbourhoods, view_codes: Sequence[int]) -> np.ndarray:
        """[ads, views, width]."""
        inputs = (self.inputs(ads, *hidden_by(view_code, len(ads.own))) for view_code in view_codes)
        return np.stack([self.results(of_view)["embedding"] for of_view in inputs], axis=1)

    def embed(self, ads: Neighbourhoods, view_code: int = FULL_VIEW) -> np.ndarray:
        return self.views(ads, [view_code])[:, 0]

    @classmethod
    def ad_embedding_in(cls, folder: str) -> Callable[..., FrozenEmbedding]:
        """`ad_embedding`, for the fitted embedder that is stored there."""
        return cls.ad_embedding

    def save(self, folder: str) -> None:
        save_weights(self, f"{folder}/{ENCODER_FILE}")

    def load(self, folder: str) -> None:
        load_weights(self, f"{folder}/{ENCODER_FILE}")

    def export(self, example: Neighbourhoods, folder: str) -> None:
        """Write the form that runs without torch. The example needs several ads and neighbours."""
        inputs = tensors(self.inputs(example, *hidden_by(FULL_VIEW, len(example.own))))
        rows = {name: "pool" if name.startswith(POOL) else "ads" for name in inputs}
        export_onnx(self, inputs, rows, f"{folder}/{ENCODER_GRAPH}")
