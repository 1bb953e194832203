"""Turns a row's ordinary fields into vectors."""

import torch
from torch import Tensor, nn

from gace_core.model.features.space import UNKNOWN

INITIAL_SCALE = 0.05


def id_table(rows: int, width: int) -> nn.Embedding:
    """Zeros with sparse gradients. Row UNKNOWN stays zero, like that of any id never trained."""
    return nn.Embedding(rows, width, UNKNOWN, sparse=True, _weight=torch.zeros(rows, width))


class Fields(nn.Module):
    """A field's vector is one that all its values share, plus what its value has learnt.

    An unseen value thus gets the shared vector, which every row has trained.
    """

    def __init__(
        self, table_rows: int, categorical: int, numeric: int, width: int, tags: int = 0
    ) -> None:
        super().__init__()
        self.count, self.tags = categorical + tags + numeric, tags
        self.shared = nn.Parameter(INITIAL_SCALE * torch.randn(self.count, width))
        self.values = id_table(table_rows, width)
        self.slope = nn.Parameter(INITIAL_SCALE * torch.randn(numeric, width))
        self.when_missing = nn.Parameter(torch.zeros(numeric, width))

    def forward(
        self, categories: Tensor, numeric_parts: list[Tensor], tags: Tensor | None
    ) -> Tensor:
        """[rows, fields, width]."""
        value_vectors = self.values(categories)
        if tags is not None:
            tags = tags.unflatten(1, (self.tags, -1))
            known = (tags != UNKNOWN).sum(dim=2, keepdim=True).clamp(min=1)
            value_vectors = torch.cat(
                [value_vectors, self.values(tags).sum(dim=2) / known.sqrt()], dim=1
            )
        if numeric_parts:
            numbers = torch.cat(numeric_parts, dim=1)[..., None]
            scaled = numbers.nan_to_num() * self.slope
            value_vectors = torch.cat(
                [value_vectors, torch.where(numbers.isnan(), self.when_missing, scaled)], dim=1
            )
        return self.shared + value_vectors
