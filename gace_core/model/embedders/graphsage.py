"""`graphsage` (Hamilton et al. 2017): a mean aggregator, trained without labels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.model.embedders.attention import weighted_sums
from gace_core.model.embedders.encoders import Encoder
from gace_core.model.embedders.objective import VgaeObjective
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.tensors import Tensors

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
        self.project = nn.Linear(self.node_width, HIDDEN)
        # The left layer reads the neighbours' mean, and the right one the ad itself.
        self.convolution = nn.ModuleDict(
            {"lin_l": nn.Linear(HIDDEN, HIDDEN), "lin_r": nn.Linear(HIDDEN, HIDDEN, bias=False)}
        )
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(HIDDEN, width))

    def encode(self, graph: Tensors) -> tuple[Tensor, Tensor]:
        is_edge = (graph["weights"] > 0).float()
        shares = is_edge / is_edge.sum(dim=1, keepdim=True).clamp(min=1)
        theirs = weighted_sums(self.project(graph["pool_vectors"]), graph["neighbours"], shares)
        hidden = self.project(graph["vectors"])
        mean = self.output(self.convolution["lin_l"](theirs) + self.convolution["lin_r"](hidden))
        # Not variational: log σ is filled in, and never read.
        return torch.cat([mean, torch.zeros_like(mean)], dim=1), shares
