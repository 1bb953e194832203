"""`features` and `autodis`: the node vector, without the graph."""

import numpy as np
import torch
from torch import nn

from gace_core.model.embedders.base import Embedder, Training
from gace_core.model.embedders.inputs import FeatureInputs
from gace_core.model.embedders.node_vectors import Numbers
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.rankers.autodis import AutoDisEmbedding
from gace_core.model.tensors import Tensors
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup

PCA_SAMPLE = 20_000


class Features(Embedder):
    """Principal components of s fill what the other numbers leave of the embedding's width."""

    reads = FeatureInputs

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        numbers = Numbers(knowledge)
        count = min(max(1, width - numbers.width), knowledge.semantic_width)
        super().__init__(knowledge, count + numbers.width)
        self.components = nn.Buffer(
            torch.zeros(knowledge.semantic_width, count, dtype=torch.float64)
        )

    def fit(self, process_group: ProcessGroup, training: Training) -> History:
        graph = training.graph.first
        sample = graph.nodes.semantic[graph.sample(PCA_SAMPLE)]
        centred = sample - sample.mean(axis=0, dtype=float)
        axes = np.linalg.eigh(centred.T @ centred)[1][:, -self.components.shape[1] :]
        # A component's sign is arbitrary, and must not depend on the machine.
        signs = np.sign(axes[abs(axes).argmax(axis=0), range(axes.shape[1])])
        self.components.copy_(process_group.from_first(torch.from_numpy(axes * signs)))
        return History()

    def forward(self, inputs: Tensors) -> Tensors:
        semantic = (inputs["semantic"].double() @ self.components).float()
        return {
            "embedding": torch.cat([semantic, inputs["numbers"]], dim=1),
            "attention": torch.zeros_like(inputs["weights"]),
        }


class AutoDis(Features):
    ad_embedding = AutoDisEmbedding
