"""`graphsage` (Hamilton et al. 2017): a mean aggregator, trained without labels."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import EdgeIndex
from torch_geometric.nn import SAGEConv

from gace_core.model.embedders.encoders import Encoder
from gace_core.model.embedders.neighbourhoods import Neighbourhoods
from gace_core.model.embedders.objective import VgaeObjective
from gace_core.model.features.knowledge import KnowledgeBase

HIDDEN = 64
NEGATIVES_PER_EDGE = 5


class NegativeSampling(VgaeObjective):
    def latent(self, mean: Tensor, log_deviation: Tensor, noise: Tensor) -> Tensor:
        return mean

    def graph_loss(
        self, products: Tensor, target: Tensor, counted: Tensor, mean: Tensor, log_deviation: Tensor
    ) -> Tensor:
        """-log σ(zᵢ·zⱼ) over neighbours, and -Q log σ(-zᵢ·zₙ) over others, each as a mean."""

        def mean_over(chosen: Tensor, losses: Tensor) -> Tensor:
            return (losses * chosen).sum(dim=1) / chosen.sum(dim=1).clamp(min=1)

        linked = mean_over(target > 0, functional.softplus(-products))
        return linked + NEGATIVES_PER_EDGE * mean_over(
            counted & (target == 0), functional.softplus(products)
        )


class SageEncoder(Encoder):
    objective = NegativeSampling

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        self.project = nn.Linear(self.inputs, HIDDEN)
        self.convolution = SAGEConv(HIDDEN, HIDDEN)
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(HIDDEN, width))

    def encode(
        self, ad_inputs: Tensor, neighbour_inputs: Tensor, neighbours: Tensor, weights: Tensor
    ) -> Tensor:
        is_edge = weights > 0
        edges = EdgeIndex(
            torch.stack([neighbours[is_edge], is_edge.nonzero()[:, 0]]),
            sparse_size=(len(neighbour_inputs), len(ad_inputs)),
            sort_order="col",
        )
        mean = self.output(
            self.convolution((self.project(neighbour_inputs), self.project(ad_inputs)), edges)
        )
        # Not variational: log σ is filled in, and never read.
        return torch.cat([mean, torch.zeros_like(mean)], dim=1)

    def attention_on(self, ads: Neighbourhoods) -> np.ndarray:
        is_edge = ads.weights > 0
        return is_edge / is_edge.sum(axis=1, keepdims=True).clip(min=1)
