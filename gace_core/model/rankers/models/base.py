"""The inputs and outputs of every CTR model, and the layers that several share."""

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
    """Turns `Inputs` into [rows] logits."""

    is_wide = False
    """Whether they include `first_order`."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()


class SequenceModel(CtrModel):
    """Turns `Inputs` and `Behaviour` into [rows] logits."""


def perceptron(
    inputs: int, activation: Callable[[int], nn.Module] = lambda _: nn.ReLU()
) -> nn.Sequential:
    """[rows, inputs] to [rows]."""
    layers: list[nn.Module] = []
    for before, after in pairwise((inputs, *HIDDEN_LAYERS)):
        layers += [nn.Linear(before, after), activation(after)]
    return nn.Sequential(*layers, nn.Linear(HIDDEN_LAYERS[-1], 1), nn.Flatten(0))


class SelfAttention(nn.Module):
    """Multi-head attention on [rows, slots, width].

    It computes softmax(X (W_q W_kᵀ) Xᵀ) X W_v. In that order the heads share their keys and
    values, and at these sizes splitting those up would cost more than attending does.
    """

    def __init__(self, width: int, scale: float | None = None) -> None:
        super().__init__()
        self.scale = scale or (width // HEADS) ** -0.5
        self.projections = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(3))

    def forward(self, slots: Tensor, allowed: Tensor | None = None) -> Tensor:
        """`allowed` is [rows, keys, queries]."""
        rows, count, width = slots.shape
        query, key, value = (
            part.get_parameter("weight").view(HEADS, -1, width) for part in self.projections
        )
        matching = self.scale * torch.einsum("hdq,hdk->qhk", query, key).flatten(1)
        logits = slots @ (slots @ matching).view(rows, count * HEADS, width).mT
        if allowed is not None:
            logits = logits + torch.where(allowed, 0, -torch.inf).repeat_interleave(HEADS, dim=2)
        mixed = logits.softmax(dim=1).mT @ slots  # [rows, queries × heads, width]
        return mixed.view(rows, count, HEADS * width) @ torch.block_diag(*value.mT)
