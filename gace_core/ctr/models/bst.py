"""Behavior Sequence Transformer (Chen et al. 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.ctr.fields import INITIAL_SCALE
from gace_core.ctr.models.base import (
    Behaviour,
    Inputs,
    SequenceModel,
    Shape,
    after_first_slot,
    perceptron,
    transformer_block,
)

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
        self.block = transformer_block(width, functional.leaky_relu)
        size = shape.fields * shape.width + (1 + shape.history) * width
        self.deep = perceptron(size, lambda _: nn.LeakyReLU())

    def forward(self, inputs: Inputs, behaviour: Behaviour) -> Tensor:
        items = torch.cat([inputs.candidate[:, None], behaviour.vectors], dim=1)
        positions = self.positions(functional.pad(gap_positions(behaviour.gaps), (1, 0)))
        padding = after_first_slot(behaviour.present)
        encoded = self.block(torch.cat([items, positions], dim=2), src_key_padding_mask=padding)
        # Layer normalisation leaves values near 1, which would drown the other fields.
        encoded = INITIAL_SCALE * encoded.masked_fill(padding[..., None], 0)
        return self.deep(torch.cat([inputs.fields.flatten(1), encoded.flatten(1)], dim=1))
