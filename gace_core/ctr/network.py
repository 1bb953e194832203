"""A CTR model with its fields and an ad embedding, ready to train and score."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.config import CtrConfig
from gace_core.ctr.features import UNKNOWN, FeatureSpace
from gace_core.ctr.fields import Fields
from gace_core.ctr.models import MODELS
from gace_core.ctr.models.base import Inputs
from gace_core.embedding.encoders import COLD_VIEW
from gace_core.training.loop import Clock, Objective
from gace_core.training.shards import Batch

# Each field is hidden on this share of rows, so that the model learns what to do without it.
UNKNOWN_SHARE = 0.03
# Random numbers are looked up by a row's key, so a row gets the same ones on any worker.
RANDOM_ROWS = 1021


def vector_width(config: CtrConfig) -> int:
    """Each vector's last number is its first-order weight."""
    return config.width + 1


class ClickNetwork(Objective):
    def __init__(self, space: FeatureSpace, ads: nn.Module, config: CtrConfig, seed: int) -> None:
        super().__init__()
        self.config, self.seed = config, seed
        # Seeded here, so that arms start alike in all but their ad embedding.
        torch.manual_seed(seed)
        self.ads = ads
        self.fields = Fields(space, vector_width(config))
        self.model = MODELS[config.model](1 + self.fields.count, config.width)

    def forward(self, batch: Batch) -> Tensor:
        """[rows] logits."""
        rows = {name: torch.tensor(column) for name, column in batch.items()}
        ad = self.ads(rows["ad_index"], rows["view"])
        vectors = torch.cat([ad[:, None], self.fields(rows["categories"], rows.get("numbers"))], 1)
        inputs = Inputs(fields=vectors[..., :-1], first_order=vectors[..., -1].sum(dim=1))
        return rows["offset"] + self.model(inputs)

    def loss(self, batch: Batch, clock: Clock) -> tuple[Tensor, float]:
        logits = self(self._with_hidden_values(batch, clock) if self.training else batch)
        labels, weights = torch.tensor(batch["label"]), torch.tensor(batch["say"])
        total = functional.binary_cross_entropy_with_logits(
            logits, labels, weights, reduction="sum"
        )
        return total, float(weights.sum())

    @torch.no_grad()
    def score(self, batch: Batch) -> np.ndarray:
        return torch.sigmoid(self(batch).double()).numpy()

    def _with_hidden_values(self, batch: Batch, clock: Clock) -> Batch:
        categories = batch["categories"]
        random = np.random.default_rng([self.seed, clock.step])
        draws = random.random((RANDOM_ROWS, 1 + categories.shape[1]))[batch["key"] % RANDOM_ROWS]
        return batch | {
            "view": np.where(draws[:, 0] < self.config.cold_share, COLD_VIEW, batch["view"]),
            "categories": np.where(draws[:, 1:] < UNKNOWN_SHARE, UNKNOWN, categories),
        }
