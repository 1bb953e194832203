"""AutoInt (Song et al. 2019), in the paper's AutoInt+ form with a perceptron beside it."""

from torch import Tensor, nn

from gace_core.model.rankers.models.base import CtrModel, Inputs, SelfAttention, Shape, perceptron

INTERACTING_LAYERS = 3


class InteractingLayer(nn.Module):
    """ReLU(multi-head attention among the fields + W_res e), on [rows, fields, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = SelfAttention(width, scale=1)
        self.residual = nn.Linear(width, width, bias=False)

    def forward(self, fields: Tensor) -> Tensor:
        return (self.attention(fields) + self.residual(fields)).relu_()


class AutoInt(CtrModel):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        size = shape.fields * shape.width
        layers = [InteractingLayer(shape.width) for _ in range(INTERACTING_LAYERS)]
        self.attention = nn.Sequential(*layers, nn.Flatten(), nn.Linear(size, 1), nn.Flatten(0))
        self.deep = perceptron(size)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.attention(inputs.fields) + self.deep(inputs.fields.flatten(1))
