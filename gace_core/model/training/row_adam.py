"""Adam for an id table, of which a step touches few rows.

These are the steps of torch's SparseAdam. Its sparse tensors would take half of a step's time.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

BETAS, EPSILON = (0.9, 0.999), 1e-8


def summed_by_row(rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows, and the sum of each one's values."""
    ascending, order = rows.sort(stable=True)
    distinct, counts = ascending.unique_consecutive(return_counts=True)
    return distinct, functional.embedding_bag(order, values, counts.cumsum(0) - counts, mode="sum")


class RowAdam:
    def __init__(self, table: Tensor, learning_rate: float) -> None:
        self.table, self.learning_rate = table, learning_rate
        # Side by side, so that one read from memory fetches both.
        self.moments = table.new_zeros(len(table), 2, table.shape[1])

    def gradient(self) -> tuple[Tensor, Tensor]:
        """Takes the table's gradient, as distinct rows and their values."""
        gradient, self.table.grad = self.table.grad, None
        if gradient is None:
            return torch.zeros(0, dtype=torch.int64), torch.zeros(0, self.table.shape[1])
        return summed_by_row(gradient._indices()[0], gradient._values())

    def step(self, rows: Tensor, gradient: Tensor, number: int) -> None:
        """`rows` are distinct, and steps are numbered from 1."""
        moments, weights = self.moments.index_select(0, rows), self.table.data.index_select(0, rows)
        mean = moments[:, 0].lerp(gradient, 1 - BETAS[0])
        square = moments[:, 1].lerp(gradient.square(), 1 - BETAS[1])
        size = self.learning_rate * math.sqrt(1 - BETAS[1] ** number) / (1 - BETAS[0] ** number)
        self.moments[rows] = torch.stack([mean, square], dim=1)
        self.table.data[rows] = weights.addcdiv_(mean, square.sqrt_().add_(EPSILON), value=-size)
