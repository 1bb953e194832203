"""The two encoders. They share the attention layer and differ in what they read."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gace_core.arrays import unit_length
from gace_core.embedding.attention import WeightedAttention
from gace_core.knowledge.base import KnowledgeBase, Nodes
from gace_core.knowledge.interaction import (
    FOLDS,
    STATISTICS,
    by_fold,
    click_lift,
    interaction_vectors,
)

LOG_DEVIATION_RANGE = (-8.0, 2.0)
# Views 0 to FOLDS - 1 leave out the counts of that fold of users.
FULL_VIEW = FOLDS
COLD_VIEW = FOLDS + 1


@dataclass(frozen=True)
class Neighbourhoods:
    own: Nodes
    pool: Nodes
    neighbours: np.ndarray
    """[own, k] rows of `pool`."""
    weights: np.ndarray
    """[own, k], 0 where there is no edge."""

    @classmethod
    def gather(
        cls, own: Nodes, pool: Nodes, neighbours: np.ndarray, weights: np.ndarray
    ) -> "Neighbourhoods":
        """Keep only the part of `pool` that `neighbours` points to."""
        needed, rows = np.unique(neighbours.clip(min=0), return_inverse=True)
        return cls(own, pool.take(needed), rows.reshape(neighbours.shape), weights)


class Encoder(nn.Module):
    learns_from_clicks: bool

    def __init__(self, knowledge: KnowledgeBase) -> None:
        super().__init__()
        self.knowledge = knowledge
        self.interaction_scale = np.float32([*knowledge.page_maxima[1:], 1])

    def node_vectors(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def encode(self, own: Tensor, pool: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
        """[ads, 2 × width]: μ, then log σ."""
        raise NotImplementedError

    def forward(
        self, ads: Neighbourhoods, fold: int = FULL_VIEW, cold: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor]:
        """μ and log σ without the counts of `fold`, and with the `cold` ads' own history hidden."""
        own = self.node_vectors(
            ads.own, fold, np.zeros(len(ads.own), bool) if cold is None else cold
        )
        pool = self.node_vectors(ads.pool, fold, np.zeros(len(ads.pool), bool))
        inputs = (own, pool, ads.neighbours, ads.weights)
        mean, log_deviation = self.encode(*map(torch.from_numpy, inputs)).chunk(2, dim=1)
        return mean, log_deviation.clamp(*LOG_DEVIATION_RANGE)

    @torch.no_grad()
    def embed(self, ads: Neighbourhoods, view: int = FULL_VIEW) -> np.ndarray:
        cold = np.full(len(ads.own), view == COLD_VIEW)
        return self(ads, min(view, FULL_VIEW), cold)[0].numpy()


class PaperEncoder(Encoder):
    """One attention layer over x = [s, u, p]. It has a single view of an ad."""

    learns_from_clicks = False

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge)
        inputs = knowledge.semantic_width + len(STATISTICS) + 1 + len(knowledge.page_maxima)
        self.attention = WeightedAttention(inputs, 2 * width)

    def node_vectors(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        return np.hstack([nodes.semantic, nodes.interaction / self.interaction_scale, nodes.page])

    def encode(self, own: Tensor, pool: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
        return self.attention(own, pool, neighbours, weights)


class GaceEncoder(Encoder):
    """Adds click lift to x, views that hide labels, and a path for the ad's own vector.

    The first coordinate of its embedding is trained to be the ad's click lift.
    """

    learns_from_clicks = True
    HIDDEN = 64
    SMALLEST_PAGE_SPREAD = 0.01

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge)
        pages = unit_length(knowledge.page_matrix).astype(np.float32)
        self.page_mean = pages.mean(axis=0)
        self.page_spread = pages.std(axis=0).clip(min=self.SMALLEST_PAGE_SPREAD)
        inputs = knowledge.semantic_width + len(STATISTICS) + 1 + pages.shape[1] + 2
        self.attention = WeightedAttention(inputs, self.HIDDEN)
        self.own = nn.Linear(inputs, self.HIDDEN)
        self.output = nn.Sequential(nn.ELU(), nn.Linear(self.HIDDEN, 2 * width))

    def node_vectors(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        visible = (np.arange(FOLDS) != fold) & ~cold[:, None]  # [ads, folds]
        totals = (by_fold(nodes.counts) * visible[..., None]).sum(axis=1)
        page = np.where(cold[:, None], nodes.cold_page, nodes.page)
        parts = [
            nodes.semantic,
            interaction_vectors(totals, self.knowledge.priors) / self.interaction_scale,
            (page - self.page_mean) / self.page_spread,
            4 * click_lift(totals),
            np.log1p(nodes.bookings),
        ]
        return np.column_stack(parts).astype(np.float32, copy=False)

    def encode(self, own: Tensor, pool: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
        return self.output(self.attention(own, pool, neighbours, weights) + self.own(own))


ENCODERS: dict[str, type[PaperEncoder] | type[GaceEncoder]] = {
    "gace": GaceEncoder,
    "gace-paper": PaperEncoder,
}
