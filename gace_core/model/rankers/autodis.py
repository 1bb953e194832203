"""`autodis` (Guo et al. 2021): each number of the node vector is discretised softly."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.model.rankers.ad_embedding import FrozenEmbedding

BUCKETS = 8
SKIP = 0.1
TEMPERATURE = 1.0


class SoftBuckets(nn.Module):
    """Σⱼ softmax((Wⱼ hⱼ + α hⱼ) / τ) · MEⱼ, where hⱼ = LeakyReLU(wⱼ xⱼ)."""

    def __init__(self, numbers: int, width: int) -> None:
        super().__init__()
        self.spread = nn.Parameter(torch.randn(numbers, 1, BUCKETS))
        self.mix = nn.Parameter(torch.randn(numbers, BUCKETS, BUCKETS) / BUCKETS**0.5)
        self.meta_embeddings = nn.Parameter(torch.zeros(numbers, BUCKETS, width))

    def forward(self, numbers: Tensor) -> Tensor:
        # They arrive scaled to a length near 1; here each should have a deviation of 1.
        root, flat = numbers.shape[-1] ** 0.5, numbers.flatten(0, -2)
        # [numbers, ads, buckets]
        hidden = functional.leaky_relu(root * flat.T[..., None] * self.spread)
        shares = ((hidden @ self.mix + SKIP * hidden) / TEMPERATURE).softmax(dim=2)
        summed = torch.einsum("nab,nbw->aw", shares, self.meta_embeddings) / root
        return summed.unflatten(0, numbers.shape[:-1])


class AutoDisEmbedding(FrozenEmbedding):
    def projection(self, length: int, width: int) -> nn.Module:
        return SoftBuckets(length, width)
