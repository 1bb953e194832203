"""Transformer blocks over histories of differing lengths, for BST, DSIN and BERT4Rec."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.model.rankers.models.base import SelfAttention

# Field vectors are small, and a transformer block is built for numbers near 1.
INPUT_SCALE = 10.0
OUTPUT_SCALE = 0.3
# Most histories are short, so rows are run in groups of up to these many slots.
LENGTHS = (2, 5, 11)
PADDING = -1


class TransformerBlock(nn.Module):
    def __init__(self, width: int, activation: nn.Module) -> None:
        super().__init__()
        self.attention, self.mix_heads = SelfAttention(width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 2 * width), activation, nn.Linear(2 * width, width)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, slots: Tensor, allowed: Tensor) -> Tensor:
        slots = self.first_norm(slots + self.mix_heads(self.attention(slots, allowed)))
        return self.second_norm(slots + self.feed_forward(slots))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, activation: nn.Module) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(TransformerBlock(width, activation) for _ in range(layers))

    def forward(self, items: Tensor, segments: Tensor) -> Tensor:
        """[rows, slots, width] to the same. A slot attends to those of its own segment.

        `segments` is [rows, slots], with PADDING after a row's real slots, where the output is 0.
        """
        slots, is_real = items.shape[1], segments != PADDING
        if torch.compiler.is_exporting():  # A graph cannot group its rows.
            return self._encode(items, segments) * (OUTPUT_SCALE * is_real[..., None])
        limits = [*(length for length in LENGTHS if length < slots), slots]
        group = torch.bucketize(is_real.sum(dim=1), torch.tensor(limits))
        order = group.argsort(stable=True)
        sizes = group.bincount(minlength=len(limits)).tolist()
        parts = []
        groups = (tensor.index_select(0, order).split(sizes) for tensor in (items, segments))
        for limit, own_items, own_segments in zip(limits, *groups, strict=True):
            if len(own_items):
                encoded = self._encode(own_items[:, :limit], own_segments[:, :limit])
                parts.append(functional.pad(encoded, (0, 0, 0, slots - limit)))
        return torch.cat(parts).index_select(0, order.argsort()) * (
            OUTPUT_SCALE * is_real[..., None]
        )

    def _encode(self, items: Tensor, segments: Tensor) -> Tensor:
        # Padding attends to itself, so that no softmax is over nothing.
        allowed = segments[:, :, None] == segments[:, None, :]
        hidden = INPUT_SCALE * items
        for block in self.blocks:
            hidden = block(hidden, allowed)
        return hidden


def one_segment(present: Tensor, leading: int = 0) -> Tensor:
    """The segments of a plain history, after `leading` slots that are always there."""
    return functional.pad(torch.where(present, 0, PADDING), (leading, 0))
