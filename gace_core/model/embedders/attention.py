"""The paper's attention layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

LEAKY_SLOPE = 0.2
# ReLU(α β) of a unit-length ad with itself.
SELF_WEIGHT = 1.0


def normalized_weights(weights: Tensor) -> Tensor:
    """Θᵢⱼ = Aᵢⱼ / Σₖ Aᵢₖ, from [ads, k] to [ads, 1 + k] with the self loop first."""
    looped = functional.pad(weights, (1, 0), value=SELF_WEIGHT)
    return looped / looped.sum(dim=1, keepdim=True)


class WeightedAttention(MessagePassing):
    """hᵢ = Σⱼ γᵢⱼ W xⱼ, where γᵢⱼ = softmaxⱼ(LeakyReLU(aᵀ[W xᵢ ‖ W xⱼ]) + log Θᵢⱼ)."""

    SUPPORTS_FUSED_EDGE_INDEX = True

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(aggr="add")
        self.transform = nn.Linear(inputs, outputs, bias=False)
        self.attend = nn.Parameter(torch.randn(2, outputs) / outputs)

    def forward(
        self,
        ad_inputs: Tensor,  # [ads, inputs]
        neighbour_inputs: Tensor,  # [pool, inputs]
        neighbours: Tensor,  # [ads, k], rows of `pool`
        weights: Tensor,  # [ads, k], 0 where there is no edge
    ) -> Tensor:  # [ads, outputs]
        hidden = torch.cat([self.transform(ad_inputs), self.transform(neighbour_inputs)])
        edges, gamma = self._attend(hidden, neighbours, weights)
        return self.propagate(edges, hidden=hidden, gamma=gamma)

    def shares(
        self, ad_inputs: Tensor, neighbour_inputs: Tensor, neighbours: Tensor, weights: Tensor
    ) -> Tensor:
        """γ as [ads, k]; the rest of each row goes to the ad itself."""
        _, gamma = self._attend(
            self.transform(torch.cat([ad_inputs, neighbour_inputs])), neighbours, weights
        )
        theta = normalized_weights(weights)
        return theta.masked_scatter(theta > 0, gamma)[:, 1:]

    def _attend(
        self, hidden: Tensor, neighbours: Tensor, weights: Tensor
    ) -> tuple[EdgeIndex, Tensor]:
        ads = len(neighbours)
        theta = normalized_weights(weights)
        targets = torch.arange(ads)[:, None]
        sources = torch.cat([targets, ads + neighbours], dim=1)
        is_edge = theta > 0
        source, target = sources[is_edge], targets.expand_as(sources)[is_edge]
        of_targets, of_sources = self.attend @ hidden.T
        scores = of_targets.index_select(0, target) + of_sources.index_select(0, source)
        logits = functional.leaky_relu(scores, LEAKY_SLOPE) + theta[is_edge].log()
        edges = EdgeIndex(
            torch.stack([source, target]), sparse_size=(len(hidden), ads), sort_order="col"
        )
        return edges, softmax(logits, target, num_nodes=ads)

    def message(self, hidden_j: Tensor, gamma: Tensor) -> Tensor:
        return gamma[:, None] * hidden_j

    def message_and_aggregate(self, edge_index: EdgeIndex, hidden: Tensor, gamma: Tensor) -> Tensor:
        """The sum of `message` without a row per edge in memory, and several times faster."""
        starts = edge_index.get_indptr()[:-1]
        sources = edge_index.as_tensor()[0]
        return functional.embedding_bag(
            sources, hidden, starts, mode="sum", per_sample_weights=gamma
        )
