"""DeepFM (Guo et al. 2017): a factorisation machine and a perceptron over the same vectors."""

from torch import Tensor

from gace_core.model.rankers.models.base import CtrModel, Inputs, Shape, perceptron


def pairwise_interactions(fields: Tensor) -> Tensor:
    """Σ over i < j of vᵢ·vⱼ, from [rows, fields, width] to [rows]."""
    return 0.5 * (fields.sum(dim=1).square().sum(dim=1) - fields.square().sum(dim=(1, 2)))


class DeepFM(CtrModel):
    is_wide = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.deep = perceptron(shape.fields * shape.width)

    def forward(self, inputs: Inputs) -> Tensor:
        machine = inputs.first_order + pairwise_interactions(inputs.fields)
        return machine + self.deep(inputs.fields.flatten(1))
