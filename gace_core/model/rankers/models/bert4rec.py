"""BERT4Rec (Sun et al. 2019): pre-trained to fill in masked clicks, then given a CTR head."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.model.rankers.fields import INITIAL_SCALE
from gace_core.model.rankers.models.base import Behaviour, Inputs, SequenceModel, Shape, perceptron
from gace_core.model.rankers.models.transformer import Transformer, one_segment

LAYERS = 2


class BERT4Rec(SequenceModel):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.mask = nn.Parameter(INITIAL_SCALE * torch.randn(shape.width))
        self.positions = nn.Parameter(INITIAL_SCALE * torch.randn(1 + shape.history, shape.width))
        self.transformer = Transformer(shape.width, LAYERS, nn.GELU())
        self.output = nn.Sequential(nn.Linear(shape.width, shape.width), nn.GELU())
        self.deep = perceptron((shape.fields + 2) * shape.width)

    def forward(self, inputs: Inputs, behaviour: Behaviour) -> Tensor:
        """A mask in the place of the next click gives the ad that the user would click."""
        items = torch.cat([self.mask.expand(len(inputs.fields), 1, -1), behaviour.vectors], dim=1)
        wanted = self._fill_in(items, one_segment(behaviour.present, leading=1))[:, 0]
        parts = [inputs.fields.flatten(1), wanted, wanted * inputs.candidate]
        return self.deep(torch.cat(parts, dim=1))

    def masked_item_losses(self, behaviour: Behaviour, masked: Tensor) -> Tensor:
        """Per masked click, a softmax over the batch's masked ads."""
        items = torch.where(masked[..., None], self.mask, behaviour.vectors)
        slots = masked.flatten().nonzero()[:, 0]
        guesses, answers, ads = (
            tensor.flatten(0, 1).index_select(0, slots)
            for tensor in (
                self._fill_in(items, one_segment(behaviour.present)),
                behaviour.vectors,
                behaviour.ads,
            )
        )
        places = torch.arange(len(ads))
        is_repeat = (ads[:, None] == ads) & (places[:, None] != places)
        logits = (guesses @ answers.T).masked_fill(is_repeat, -torch.inf)
        return functional.cross_entropy(logits, places, reduction="none")

    def _fill_in(self, items: Tensor, segments: Tensor) -> Tensor:
        return self.output(self.transformer(items + self.positions[: items.shape[1]], segments))
