"""What every CTR model takes and gives, and the layers that several share."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

HIDDEN_LAYERS = (128, 64)
HEADS = 2


@dataclass(frozen=True)
class Shape:
    fields: int
    width: int
    history: int


@dataclass(frozen=True)
class Behaviour:
    """A user's strictly earlier clicks, the newest first."""

    ads: Tensor  # [rows, history] ad indices, -1 where there is none
    vectors: Tensor  # [rows, history, width], zero where there is none
    gaps: Tensor  # [rows, history] seconds from the click to the impression

    @property
    def present(self) -> Tensor:
        return self.ads >= 0


@dataclass(frozen=True)
class Inputs:
    fields: Tensor  # [rows, fields, width], with the candidate ad first
    first_order: Tensor  # [rows], the sum of one weight per field's value
    categories: Tensor  # [rows, categorical fields] table rows: the user, the page, the rest

    @property
    def candidate(self) -> Tensor:
        return self.fields[:, 0]


class CtrModel(nn.Module):
    """From `Inputs` to [rows] logits."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()


class SequenceModel(CtrModel):
    """From `Inputs` and `Behaviour` to [rows] logits."""


def perceptron(
    inputs: int, activation: Callable[[int], nn.Module] = lambda _: nn.ReLU()
) -> nn.Sequential:
    """[rows, inputs] to [rows]."""
    layers: list[nn.Module] = []
    for before, after in pairwise((inputs, *HIDDEN_LAYERS)):
        layers += [nn.Linear(before, after), activation(after)]
    return nn.Sequential(*layers, nn.Linear(HIDDEN_LAYERS[-1], 1), nn.Flatten(0))


def transformer_block(width: int, activation: Callable[[Tensor], Tensor]) -> nn.Module:
    return nn.TransformerEncoderLayer(
        width, HEADS, 2 * width, dropout=0, activation=activation, batch_first=True
    )


def after_first_slot(present: Tensor) -> Tensor:
    """The padding mask of a history with one slot put in front, so that none is fully masked."""
    return torch.cat([present.new_zeros(len(present), 1), ~present], dim=1)
