"""What every CTR model takes and gives, and the layers that several share."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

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


class SelfAttention(nn.Module):
    """Multi-head attention on [rows, slots, width].

    At these sizes torch's own layer spends as long on rearranging its inputs as on attending.
    """

    def __init__(self, width: int, scale: float | None = None) -> None:
        super().__init__()
        self.scale = scale
        self.projections = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(3))

    def forward(self, slots: Tensor, allowed: Tensor | None = None) -> Tensor:
        query, key, value = (
            project(slots).unflatten(2, (HEADS, -1)).transpose(1, 2) for project in self.projections
        )
        attended = functional.scaled_dot_product_attention(
            query, key, value, allowed, scale=self.scale
        )
        return attended.transpose(1, 2).flatten(2)
