"""`neighbours`: an unseen ad gets the mean id embedding of its neighbours."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.evaluate.methods.base import Method
from gace_core.model.features.space import UNKNOWN
from gace_core.model.rankers.ad_embedding import IdEmbedding, looked_up
from gace_core.model.training.shards import map_by_ad


class NeighbourMean(IdEmbedding):
    """The cold view gets that mean too, so the model learns how far to trust it."""

    needs_ids = True

    def __init__(self, ads_with_history: int, width: int, neighbours: Tensor) -> None:
        super().__init__(ads_with_history, width)
        self.neighbours = neighbours
        self.trust = nn.Parameter(torch.ones(width))

    def forward(self, ads: Tensor, view_codes: Tensor) -> Tensor:
        # Detached, or an ad's labels would train its neighbours' ids and come back as a feature.
        rows = 1 + looked_up(self.neighbours, ads)
        mean = functional.embedding_bag(rows, self.ids.weight.detach(), padding_idx=UNKNOWN)
        return (
            super().forward(ads, view_codes)
            + self.trust * mean * ~self.is_known(ads, view_codes)[:, None]
        )


class Neighbours(Method):
    def module(self, width: int) -> IdEmbedding:
        graph_size = self.data.graph_size
        mapped = map_by_ad(self.data.graph.nodes_folder, ["neighbours"], graph_size.ads)
        return NeighbourMean(graph_size.pool, width, torch.from_numpy(mapped["neighbours"]))
