"""`priors`: what a careful engineer would compute by hand. It trains no encoder."""

import torch

from gace_core.model.embedders.base import Embedder, Training
from gace_core.model.embedders.inputs import PriorInputs
from gace_core.model.embedders.node_vectors import Numbers
from gace_core.model.embedders.ridge import EffectRidge
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.tensors import Tensors
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup


class ClickPriors(Embedder):
    """The ridge that `gace` starts from, the neighbours' mean effect, and the ad's own numbers."""

    reads = PriorInputs

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, 2 + Numbers(knowledge).width)
        self.ridge = EffectRidge(knowledge)

    def fit(self, process_group: ProcessGroup, training: Training) -> History:
        self.ridge.fit(training.graph, process_group)
        return History()

    def forward(self, inputs: Tensors) -> Tensors:
        shares = inputs["weights"] / inputs["weights"].sum(dim=1, keepdim=True).clamp(min=1e-12)
        effects = [self.ridge(inputs), (shares * inputs["their_effects"]).sum(dim=1)]
        embedding = torch.cat([torch.stack(effects, dim=1), inputs["numbers"]], dim=1)
        return {"embedding": embedding, "attention": shares}
