"""The paper's attention layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional

LEAKY_SLOPE = 0.2
# ReLU(α β) of a unit-length ad with itself.
SELF_WEIGHT = 1.0


def normalized_weights(weights: Tensor) -> Tensor:
    """Θᵢⱼ = Aᵢⱼ / Σₖ Aᵢₖ, from [ads, k] to [ads, 1 + k] with the self loop first."""
    looped = functional.pad(weights, (1, 0), value=SELF_WEIGHT)
    return looped / looped.sum(dim=1, keepdim=True)


def weighted_sums(vectors: Tensor, neighbours: Tensor, shares: Tensor) -> Tensor:
    """[ads, width]: the sum of the `vectors` of each ad's `neighbours`, each times its share."""
    if torch.onnx.is_in_onnx_export():  # ONNX has no bags, and would loop over the ads.
        return (shares[:, None] @ vectors[neighbours])[:, 0]
    # This holds no row for each edge in memory, and is several times faster.
    return functional.embedding_bag(neighbours, vectors, mode="sum", per_sample_weights=shares)


class WeightedAttention(nn.Module):
    """hᵢ = Σⱼ γᵢⱼ W xⱼ, where γᵢⱼ = softmaxⱼ(LeakyReLU(aᵀ[W xᵢ ‖ W xⱼ]) + log Θᵢⱼ)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.transform = nn.Linear(inputs, outputs, bias=False)
        self.attend = nn.Parameter(torch.randn(2, outputs) / outputs)

    def forward(
        self,
        vectors: Tensor,  # [ads, inputs]
        pool_vectors: Tensor,  # [pool, inputs]
        neighbours: Tensor,  # [ads, k], rows of the pool
        weights: Tensor,  # [ads, k], 0 where there is no edge
    ) -> tuple[Tensor, Tensor]:
        """Return h as [ads, outputs], and γ as [ads, k]. The rest of γ goes to the ad itself."""
        hidden = self.transform(vectors)
        pool_hidden = self.transform(pool_vectors)
        as_target, as_source = self.attend
        of_neighbours = (pool_hidden @ as_source).index_select(0, neighbours.flatten())
        of_sources = torch.cat([hidden @ as_source[:, None], of_neighbours.view_as(weights)], dim=1)
        scores = functional.leaky_relu(hidden @ as_target[:, None] + of_sources, LEAKY_SLOPE)
        gamma = (scores + normalized_weights(weights).log()).softmax(dim=1)
        shares = gamma[:, 1:]
        return gamma[:, :1] * hidden + weighted_sums(pool_hidden, neighbours, shares), shares
