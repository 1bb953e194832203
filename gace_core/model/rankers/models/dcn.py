"""Deep & Cross Network (Wang et al. 2017)."""

import torch
from torch import Tensor, nn

from gace_core.model.rankers.models.base import CtrModel, Inputs, Shape, perceptron

CROSS_LAYERS = 3


class CrossNetwork(nn.Module):
    """xₗ₊₁ = x₀ (xₗ·wₗ) + bₗ + xₗ, on [rows, size]."""

    def __init__(self, size: int, layers: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.randn(layers, size, 1) / size**0.5)
        self.biases = nn.Parameter(torch.zeros(layers, size))

    def forward(self, first: Tensor) -> Tensor:
        crossed = first
        for weight, bias in zip(self.weights, self.biases, strict=True):
            crossed = torch.addcmul(crossed + bias, first, crossed @ weight)
        return crossed


class DCN(CtrModel):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        size = shape.fields * shape.width
        self.cross = nn.Sequential(
            CrossNetwork(size, CROSS_LAYERS), nn.Linear(size, 1), nn.Flatten(0)
        )
        self.deep = perceptron(size)

    def forward(self, inputs: Inputs) -> Tensor:
        # One linear layer over both outputs side by side is the sum of one over each.
        stacked = inputs.fields.flatten(1)
        return self.cross(stacked) + self.deep(stacked)
