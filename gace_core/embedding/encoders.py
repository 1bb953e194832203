"""The two encoders. They share the attention layer and differ in what they read."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gace_core.arrays import distinct_indices
from gace_core.embedding.attention import WeightedAttention
from gace_core.embedding.node_vectors import Numbers, interaction_scale
from gace_core.knowledge.base import KnowledgeBase, Nodes
from gace_core.knowledge.interaction import FOLDS

LOG_DEVIATION_RANGE = (-8.0, 2.0)
# Training starts at σ = e^this. At σ = 1 the noise would drown a new encoder's small μ.
INITIAL_LOG_DEVIATION = -2.0
HIDDEN = 64
# Views 0 to FOLDS - 1 leave out the counts of that fold of users.
FULL_VIEW = FOLDS
COLD_VIEW = FOLDS + 1
ALL_VIEWS = range(COLD_VIEW + 1)


def hidden_by(view: int, ads: int) -> tuple[int, np.ndarray]:
    """The fold that a view leaves out, and which ads it shows cold."""
    return min(view, FULL_VIEW), np.full(ads, view == COLD_VIEW)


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
        needed, rows = distinct_indices(neighbours.clip(min=0), len(pool))
        return cls(own, pool.take(needed), rows, weights)


class Encoder(nn.Module):
    """By default an encoder reads x = [s, `Numbers`], and so has every view of an ad."""

    has_views = True
    learns_from_clicks = False

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__()
        self.numbers = Numbers(knowledge)
        self.inputs = knowledge.semantic_width + self.numbers.width

    def node_vectors(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        return np.hstack([nodes.semantic, self.numbers(nodes, fold, cold)])

    def encode(self, own: Tensor, pool: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
        """[ads, 2 × width]: μ, then log σ."""
        raise NotImplementedError

    def forward(self, ads: Neighbourhoods, fold: int, cold: np.ndarray) -> tuple[Tensor, Tensor]:
        """μ and log σ without the counts of `fold`, and with the `cold` ads' own history hidden."""
        own = self.node_vectors(ads.own, fold, cold)
        pool = self.node_vectors(ads.pool, fold, np.zeros(len(ads.pool), bool))
        inputs = (own, pool, ads.neighbours, ads.weights)
        mean, log_deviation = self.encode(*map(torch.from_numpy, inputs)).chunk(2, dim=1)
        return mean, (log_deviation + INITIAL_LOG_DEVIATION).clamp(*LOG_DEVIATION_RANGE)

    @torch.no_grad()
    def embed(self, ads: Neighbourhoods, view: int = FULL_VIEW) -> np.ndarray:
        return self(ads, *hidden_by(view, len(ads.own)))[0].numpy()

    def views(self, ads: Neighbourhoods) -> np.ndarray:
        """[ads, views, width]."""
        views = ALL_VIEWS if self.has_views else [FULL_VIEW]
        return np.stack([self.embed(ads, view) for view in views], axis=1)


class PaperEncoder(Encoder):
    """One attention layer over x = [s, u, p]."""

    has_views = False

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        self.scale = interaction_scale(knowledge)
        inputs = knowledge.semantic_width + len(self.scale) + len(knowledge.page_maxima)
        self.attention = WeightedAttention(inputs, 2 * width)

    def node_vectors(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        return np.hstack([nodes.semantic, nodes.interaction / self.scale, nodes.page])

    def encode(self, own: Tensor, pool: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
        return self.attention(own, pool, neighbours, weights)


class GaceEncoder(Encoder):
    """Adds a path for the ad's own vector. The embedding's first number learns its click lift."""

    learns_from_clicks = True

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        self.attention = WeightedAttention(self.inputs, HIDDEN)
        self.own = nn.Linear(self.inputs, HIDDEN)
        self.output = nn.Sequential(nn.ELU(), nn.Linear(HIDDEN, 2 * width))

    def encode(self, own: Tensor, pool: Tensor, neighbours: Tensor, weights: Tensor) -> Tensor:
        return self.output(self.attention(own, pool, neighbours, weights) + self.own(own))


ENCODERS: dict[str, type[Encoder]] = {"gace": GaceEncoder, "gace-paper": PaperEncoder}
