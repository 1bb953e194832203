"""An ad embedding, as a CTR model sees it: from an ad's index and a view to a vector."""

import numpy as np
import torch
from torch import Tensor, nn

from gace_core.ctr.features import UNKNOWN
from gace_core.ctr.fields import INITIAL_SCALE, id_table
from gace_core.embedding.encoders import COLD_VIEW, FULL_VIEW

SCALER_SAMPLE = 20_000
SMALLEST_SPREAD = 1e-6


class IdEmbedding(nn.Module):
    """A learnt vector per ad. A new ad, like one in the cold view, gets the one that all share."""

    def __init__(self, ads_with_history: int, width: int) -> None:
        super().__init__()
        self.ads_with_history = ads_with_history
        self.shared = nn.Parameter(INITIAL_SCALE * torch.randn(width))
        self.ids = id_table(1 + ads_with_history, width)

    def forward(self, ads: Tensor, views: Tensor) -> Tensor:
        is_known = (ads < self.ads_with_history) & (views != COLD_VIEW)
        return self.shared + self.ids(torch.where(is_known, 1 + ads, UNKNOWN))


class FrozenEmbedding(IdEmbedding):
    """The id's vector plus a learnt projection of vectors that were made beforehand."""

    def __init__(self, ads_with_history: int, width: int, vectors: np.ndarray) -> None:
        """`vectors` is [ads, views, length], with all views or one that stands for all."""
        super().__init__(ads_with_history, width)
        self.vectors = torch.from_numpy(vectors)
        every = 1 + ads_with_history // SCALER_SAMPLE
        sample = self.vectors[:ads_with_history:every, min(FULL_VIEW, vectors.shape[1] - 1)]
        self.mean = nn.Buffer(sample.mean(dim=0))
        spread = sample.std(dim=0, correction=0)
        self.spread = nn.Buffer(torch.where(spread > SMALLEST_SPREAD, spread, 1))
        self.project = nn.Linear(vectors.shape[2], width, bias=False)
        nn.init.zeros_(self.project.weight)

    def forward(self, ads: Tensor, views: Tensor) -> Tensor:
        vectors = self.vectors[ads, views.clamp(max=self.vectors.shape[1] - 1)]
        scaled = (vectors - self.mean) / (self.spread * vectors.shape[-1] ** 0.5)
        return super().forward(ads, views) + self.project(scaled)
