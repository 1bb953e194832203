"""Behavior Sequence Transformer (Chen et al. 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.model.rankers.fields import INITIAL_SCALE
from gace_core.model.rankers.models.base import Behaviour, Inputs, SequenceModel, Shape, perceptron
from gace_core.model.rankers.models.transformer import Transformer, one_segment

# Doubling from a second, the last begins after about a year.
GAP_BUCKETS = 27
POSITION_WIDTH = 4


def gap_positions(gaps: Tensor) -> Tensor:
    """An item's position is its time gap to the impression. 0 is kept for the candidate."""
    return (1 + torch.log2(1 + gaps).long()).clamp(max=GAP_BUCKETS - 1)


class BST(SequenceModel):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        width = shape.width + POSITION_WIDTH
        self.positions = nn.Embedding(GAP_BUCKETS, POSITION_WIDTH)
        nn.init.normal_(self.positions.weight, std=INITIAL_SCALE)
        self.transformer = Transformer(width, 1, nn.LeakyReLU())
        size = shape.fields * shape.width + (1 + shape.history) * width
        self.deep = perceptron(size, lambda _: nn.LeakyReLU())

    def forward(self, inputs: Inputs, behaviour: Behaviour) -> Tensor:
        items = torch.cat([inputs.candidate[:, None], behaviour.vectors], dim=1)
        positions = self.positions(functional.pad(gap_positions(behaviour.gaps), (1, 0)))
        segments = one_segment(behaviour.present, leading=1)
        encoded = self.transformer(torch.cat([items, positions], dim=2), segments)
        return self.deep(torch.cat([inputs.fields.flatten(1), encoded.flatten(1)], dim=1))
