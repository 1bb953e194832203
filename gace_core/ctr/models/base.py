"""What every CTR model takes and gives."""

from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

HIDDEN_LAYERS = (128, 64)


@dataclass(frozen=True)
class Inputs:
    fields: Tensor
    """[rows, fields, width], with the candidate ad first."""
    first_order: Tensor
    """[rows]: the sum of one weight per field's value."""


class CtrModel(nn.Module):
    """From `Inputs` to [rows] logits."""

    def __init__(self, fields: int, width: int) -> None:
        super().__init__()


def perceptron(inputs: int, hidden: tuple[int, ...] = HIDDEN_LAYERS) -> nn.Sequential:
    """[rows, inputs] to [rows]."""
    layers: list[nn.Module] = []
    for before, after in pairwise((inputs, *hidden)):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], 1), nn.Flatten(0))
