"""The two encoders. They share the attention layer and the auto-encoder's loss."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gace_core.model.embedders.ad_effect import EffectHead
from gace_core.model.embedders.attention import WeightedAttention
from gace_core.model.embedders.base import ENCODER_FILE, Embedder, Training
from gace_core.model.embedders.neighbourhoods import (
    COLD_VIEW,
    FULL_VIEW,
    Neighbourhoods,
    Parts,
    hidden_by,
)
from gace_core.model.embedders.node_vectors import Numbers, interaction_scale
from gace_core.model.embedders.objective import VgaeObjective
from gace_core.model.features.knowledge import KnowledgeBase, Nodes
from gace_core.model.labels import CONVERSION
from gace_core.model.rankers.ad_embedding import FrozenEmbedding, ProportionalEmbedding
from gace_core.model.training.loop import History, fit
from gace_core.model.training.process_group import ProcessGroup
from gace_core.model.training.weights import read_weights

LOG_DEVIATION_RANGE = (-8.0, 2.0)
# Training starts at σ = e^this. At σ = 1 the noise would drown a new encoder's small μ.
INITIAL_LOG_DEVIATION = -2.0
# Beside an effect, which deviates by about 0.5. At full size, a CTR model would learn ads by heart.
CONTENT_LENGTH = 0.1


class Encoder(Embedder):
    """An encoder reads x = [s, `Numbers`] by default, and so has every view of an ad."""

    attention: WeightedAttention
    reads_views = True
    """Whether μ differs between views."""
    objective = VgaeObjective

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        self.numbers = Numbers(knowledge)
        self.inputs = knowledge.semantic_width + self.numbers.width

    def node_vectors(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        return np.hstack([nodes.semantic, self.numbers(nodes, fold, cold)])

    def encode(
        self, ad_inputs: Tensor, neighbour_inputs: Tensor, neighbours: Tensor, weights: Tensor
    ) -> Tensor:
        """[ads, 2 × width]: μ, then log σ."""
        raise NotImplementedError

    def forward(self, ads: Neighbourhoods, fold: int, cold: np.ndarray) -> tuple[Tensor, Tensor]:
        """μ and log σ without the counts of `fold`, and with the `cold` ads' own history hidden."""
        mean, log_deviation = self.encode(*self._tensors(ads, fold, cold)).chunk(2, dim=1)
        return mean, (log_deviation + INITIAL_LOG_DEVIATION).clamp(*LOG_DEVIATION_RANGE)

    def fit(self, process_group: ProcessGroup, training: Training) -> History:
        objective = self.objective(self, training.graph.first, training.seed)
        anchors, held_out = training.anchors, training.held_out_anchors
        history = fit(
            objective,
            anchors,
            held_out,
            training.config,
            process_group,
            training.seed,
            training.checkpoint,
        )
        self.finish(training.graph, process_group)
        return history

    def finish(self, graph: Parts, process_group: ProcessGroup) -> None:
        """Fits what the auto-encoder's loss does not reach."""

    @torch.no_grad()
    def views(self, ads: Neighbourhoods, view_codes: Sequence[int]) -> np.ndarray:
        means = [self(ads, *hidden_by(view_code, len(ads.own)))[0] for view_code in view_codes]
        return torch.stack(means, dim=1).numpy()

    @torch.no_grad()
    def attention_on(self, ads: Neighbourhoods) -> np.ndarray:
        return self.attention.shares(
            *self._tensors(ads, *hidden_by(FULL_VIEW, len(ads.own)))
        ).numpy()

    def _tensors(self, ads: Neighbourhoods, fold: int, cold: np.ndarray) -> list[Tensor]:
        ad_inputs = self.node_vectors(ads.own, fold, cold)
        neighbour_inputs = self.node_vectors(ads.pool, fold, np.zeros(len(ads.pool), bool))
        return [
            torch.as_tensor(part)
            for part in (ad_inputs, neighbour_inputs, ads.neighbours, ads.weights)
        ]


class PaperEncoder(Encoder):
    """One attention layer over x = [s, u, p]."""

    reads_views = False
    stored_views = (FULL_VIEW,)

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        self.scale = interaction_scale(knowledge)
        inputs = knowledge.semantic_width + len(self.scale) + len(knowledge.page_maxima)
        self.attention = WeightedAttention(inputs, 2 * width)

    def node_vectors(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        return np.hstack([nodes.semantic, nodes.interaction / self.scale, nodes.page])

    def encode(
        self, ad_inputs: Tensor, neighbour_inputs: Tensor, neighbours: Tensor, weights: Tensor
    ) -> Tensor:
        return self.attention(ad_inputs, neighbour_inputs, neighbours, weights)


class GaceEncoder(Encoder):
    """The ad effect, then the paper's layer over [s, b], which reads no clicks.

    With conversions, the ad's prior effect on those comes second.
    """

    reads_views = False
    ad_embedding = ProportionalEmbedding

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        inputs = knowledge.semantic_width + knowledge.booking_width
        self.attention = WeightedAttention(inputs, 2 * (width - 1 - bool(knowledge.conversions)))
        self.effect = EffectHead(knowledge)
        self.conversion_effect = (
            EffectHead(knowledge, CONVERSION) if knowledge.conversions else None
        )
        self.content_scale = nn.Buffer(torch.tensor(1.0))
        # A CTR model learns from content across groups, which blurs the order within one. That
        # pays only if it has users' tastes to match.
        self.content_trust = nn.Buffer(
            torch.tensor(float(knowledge.has_users or not knowledge.group))
        )

    def node_vectors(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        return np.hstack([nodes.semantic, nodes.booking])

    def encode(
        self, ad_inputs: Tensor, neighbour_inputs: Tensor, neighbours: Tensor, weights: Tensor
    ) -> Tensor:
        return self.attention(ad_inputs, neighbour_inputs, neighbours, weights)

    def finish(self, graph: Parts, process_group: ProcessGroup) -> None:
        self.effect.fit(graph, process_group)
        if self.conversion_effect:
            self.conversion_effect.fit(graph, process_group)
        self.content_trust.mul_(self.effect.trust)
        content = self._content(graph.first.neighbourhoods(graph.first.sample(4096)))
        length = content.var(dim=0, correction=0).sum().sqrt().clamp(min=CONTENT_LENGTH)
        self.content_scale.fill_(float(process_group.from_first(CONTENT_LENGTH / length[None])))

    @torch.no_grad()
    def views(self, ads: Neighbourhoods, view_codes: Sequence[int]) -> np.ndarray:
        content, estimates = self.content_scale * self._content(ads), self.effect.estimates(ads)
        if head := self.conversion_effect:
            prior = head(ads, head.estimates(ads), *hidden_by(COLD_VIEW, len(content)))
            content = torch.column_stack([prior, content])
        effects = (
            self.effect(ads, estimates, *hidden_by(view_code, len(content)))
            for view_code in view_codes
        )
        return torch.stack(
            [torch.column_stack([effect, content]) for effect in effects], dim=1
        ).numpy()

    def attention_on(self, ads: Neighbourhoods) -> np.ndarray:
        """Return the attention of the ad effect, which matters most."""
        return self.effect.attention(ads, *self.effect.hyperparameters[:2].exp()).numpy()

    @classmethod
    def ad_embedding_in(cls, folder: str) -> Callable[..., FrozenEmbedding]:
        trust = read_weights(f"{folder}/{ENCODER_FILE}")["content_trust"]
        return partial(cls.ad_embedding, trust=float(trust))

    @torch.no_grad()
    def _content(self, ads: Neighbourhoods) -> Tensor:
        return self(ads, *hidden_by(FULL_VIEW, len(ads.own)))[0]
