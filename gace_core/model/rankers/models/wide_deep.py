"""Wide&Deep (Cheng et al. 2016): a linear model with cross-products, beside a perceptron."""

import torch
from torch import Tensor

from gace_core.model.features.space import PAGE_COLUMN, UNKNOWN
from gace_core.model.rankers.fields import id_table
from gace_core.model.rankers.models.base import CtrModel, Inputs, Shape, perceptron

CROSS_BUCKETS = 2**20
HASH_MULTIPLIER = 2_654_435_761


def cross_products(categories: Tensor) -> Tensor:
    """The hashed pair of the page with each other field's value; UNKNOWN if either is."""
    page = categories[:, PAGE_COLUMN, None].long()
    others = torch.cat([categories[:, :PAGE_COLUMN], categories[:, PAGE_COLUMN + 1 :]], dim=1)
    buckets = 1 + (page * HASH_MULTIPLIER + others) % CROSS_BUCKETS
    return torch.where((page == UNKNOWN) | (others == UNKNOWN), UNKNOWN, buckets)


class WideDeep(CtrModel):
    is_wide = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.crosses = id_table(1 + CROSS_BUCKETS, 1)
        self.deep = perceptron(shape.fields * shape.width)

    def forward(self, inputs: Inputs) -> Tensor:
        wide = inputs.first_order + self.crosses(cross_products(inputs.categories)).sum(dim=(1, 2))
        return wide + self.deep(inputs.fields.flatten(1))
