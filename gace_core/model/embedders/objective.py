"""L = L_r + λ L_n."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gace_core.model.arrays import distinct_indices
from gace_core.model.embedders.losses import prior_loss, reconstruction_loss
from gace_core.model.embedders.neighbourhoods import FULL_VIEW, MappedGraph
from gace_core.model.features.interaction import FOLDS
from gace_core.model.training.loop import Clock, Objective
from gace_core.model.training.shards import Batch

if TYPE_CHECKING:
    from gace_core.model.embedders.encoders import Encoder

PRIOR_WEIGHT = 0.003
NON_NEIGHBOURS = 128
COLD_SHARE = 0.5
# Random numbers are looked up by ad, so an ad gets the same ones in any batch of a step.
RANDOM_ROWS = 2048


class VgaeObjective(Objective):
    def __init__(self, encoder: "Encoder", graph: MappedGraph, seed: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.graph = graph
        self.seed = seed

    def loss(self, batch: Batch, clock: Clock) -> tuple[Tensor, float]:
        folds = [clock.step % FOLDS] if self.training else range(FOLDS)
        if not self.encoder.reads_views:
            folds = [FULL_VIEW]
        losses = [self._losses(batch, clock.step, fold).sum() for fold in folds]
        return torch.stack(losses).mean(), len(batch["ad_index"])

    def latent(self, mean: Tensor, log_deviation: Tensor, noise: Tensor) -> Tensor:
        """z = μ + σ ε in training, and μ otherwise."""
        return mean + log_deviation.exp() * noise if self.training else mean

    def graph_loss(
        self, products: Tensor, target: Tensor, counted: Tensor, mean: Tensor, log_deviation: Tensor
    ) -> Tensor:
        reconstruction = reconstruction_loss(products, target, counted)
        return reconstruction + PRIOR_WEIGHT * prior_loss(mean, log_deviation)

    def _losses(self, batch: Batch, step: int, fold: int) -> Tensor:
        random = np.random.default_rng([self.seed, step, fold])
        anchors, targets = batch["ad_index"], batch["targets"]
        others = random.choice(self.graph.pool, min(NON_NEIGHBOURS, self.graph.pool), replace=False)
        needed = np.r_[anchors, others, targets.clip(min=0).ravel()]
        ads, rows = distinct_indices(needed, self.graph.pool)
        anchor_rows, other_rows, target_rows = torch.as_tensor(rows).split(
            [len(anchors), len(others), targets.size]
        )

        cold = (random.random(RANDOM_ROWS) < COLD_SHARE)[ads % RANDOM_ROWS]
        mean, log_deviation = self.encoder.posterior(self.graph.neighbourhoods(ads), fold, cold)
        noise = random.standard_normal((RANDOM_ROWS, mean.shape[1]), np.float32)
        z = self.latent(mean, log_deviation, torch.as_tensor(noise[ads % RANDOM_ROWS]))

        anchor_vectors = z.index_select(0, anchor_rows)
        linked = z.index_select(0, target_rows).view(*targets.shape, -1)
        products = torch.cat(
            [
                (linked * anchor_vectors[:, None]).sum(dim=2),
                anchor_vectors @ z.index_select(0, other_rows).T,
            ],
            dim=1,
        )
        target = np.pad(batch["target_weights"], [(0, 0), (0, len(others))])
        related = np.column_stack([anchors, targets])
        counted = np.hstack([targets >= 0, (related[:, :, None] != others).all(axis=1)])
        posterior = (part.index_select(0, anchor_rows) for part in (mean, log_deviation))
        return self.graph_loss(
            products, torch.as_tensor(target), torch.as_tensor(counted), *posterior
        )
