"""The algebra of a random intercept, which the ads of a cohort share."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gace_core.model.features.knowledge import Nodes


@dataclass(frozen=True)
class Cohorts:
    member_of: Tensor
    count: int

    @classmethod
    def of(cls, nodes: Nodes) -> Self:
        distinct, member_of = np.unique(nodes.cohort, return_inverse=True)
        return cls(torch.from_numpy(member_of), len(distinct))

    def sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.count, *values.shape[1:]).index_add(0, self.member_of, values)

    def centred(self, weighted: Tensor, weights: Tensor, variance: Tensor | float) -> Tensor:
        """Subtract each cohort's likely intercept from [ads, columns] that carry the `weights`."""
        shrinkage = variance / (1 + variance * self.sums(weights))
        intercepts = self.sums(weighted) * shrinkage[:, None]
        return weighted - weights[:, None] * intercepts[self.member_of]
