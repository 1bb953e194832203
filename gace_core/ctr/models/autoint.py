"""AutoInt (Song et al. 2019), in the paper's AutoInt+ form with a perceptron beside it."""

from torch import Tensor, nn
from torch.nn import functional

from gace_core.ctr.models.base import HEADS, CtrModel, Inputs, Shape, perceptron

INTERACTING_LAYERS = 3


class InteractingLayer(nn.Module):
    """ReLU(multi-head attention among the fields + W_res e), on [rows, fields, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 4 * width, bias=False)

    def forward(self, fields: Tensor) -> Tensor:
        parts = self.project(fields).unflatten(2, (4, HEADS, -1))
        query, key, value, residual = parts.permute(2, 0, 3, 1, 4)  # [rows, heads, fields, part]
        attended = functional.scaled_dot_product_attention(query, key, value, scale=1)
        return (attended + residual).transpose(1, 2).flatten(2).relu()


class AutoInt(CtrModel):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        size = shape.fields * shape.width
        layers = [InteractingLayer(shape.width) for _ in range(INTERACTING_LAYERS)]
        self.attention = nn.Sequential(*layers, nn.Flatten(), nn.Linear(size, 1), nn.Flatten(0))
        self.deep = perceptron(size)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.attention(inputs.fields) + self.deep(inputs.fields.flatten(1))
