"""The two encoders. They share the attention layer and the auto-encoder's loss."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gace_core.model.embedders.ad_effect import EffectHead
from gace_core.model.embedders.attention import WeightedAttention
from gace_core.model.embedders.base import Embedder, Training
from gace_core.model.embedders.inputs import GaceInputs, PaperInputs
from gace_core.model.embedders.neighbourhoods import (
    FULL_VIEW,
    Neighbourhoods,
    Parts,
    hidden_by,
)
from gace_core.model.embedders.node_vectors import interaction_scale
from gace_core.model.embedders.objective import VgaeObjective
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.labels import CLICK, CONVERSION
from gace_core.model.manifest import ENCODER_FILE
from gace_core.model.rankers.ad_embedding import FrozenEmbedding, ProportionalEmbedding
from gace_core.model.tensors import Tensors, tensors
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
        self.node_width = knowledge.semantic_width + self.inputs.numbers.width

    def encode(self, graph: Tensors) -> tuple[Tensor, Tensor]:
        """Return [ads, 2 × width] with μ and then log σ, and each neighbour's share in them."""
        return self.attention(
            graph["vectors"], graph["pool_vectors"], graph["neighbours"], graph["weights"]
        )

    def posterior(self, ads: Neighbourhoods, fold: int, cold: np.ndarray) -> tuple[Tensor, Tensor]:
        """μ and log σ without the counts of `fold`, and with the `cold` ads' own history hidden."""
        encoded, _ = self.encode(tensors(self.inputs.graph(ads, fold, cold)))
        mean, log_deviation = encoded.chunk(2, dim=1)
        return mean, (log_deviation + INITIAL_LOG_DEVIATION).clamp(*LOG_DEVIATION_RANGE)

    def forward(self, inputs: Tensors) -> Tensors:
        encoded, attention = self.encode(inputs)
        return {"embedding": encoded.chunk(2, dim=1)[0], "attention": attention}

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


class PaperEncoder(Encoder):
    """One attention layer over x = [s, u, p]."""

    reads = PaperInputs
    reads_views = False
    stored_views = (FULL_VIEW,)

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        numbers = len(interaction_scale(knowledge)) + len(knowledge.page_maxima)
        self.attention = WeightedAttention(knowledge.semantic_width + numbers, 2 * width)


class GaceEncoder(Encoder):
    """The ad effect, then the paper's layer over [s, b], which reads no clicks.

    With conversions, the ad's prior effect on those comes second.
    """

    reads = GaceInputs
    inputs: GaceInputs
    reads_views = False
    ad_embedding = ProportionalEmbedding

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        super().__init__(knowledge, width)
        self.attention = WeightedAttention(
            knowledge.semantic_width + knowledge.booking_width,
            2 * (width - 1 - bool(knowledge.conversions)),
        )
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

    def finish(self, graph: Parts, process_group: ProcessGroup) -> None:
        self.effect.fit(graph, process_group)
        if self.conversion_effect:
            self.conversion_effect.fit(graph, process_group)
        self.content_trust.mul_(self.effect.trust)
        ads = graph.first.neighbourhoods(graph.first.sample(4096))
        content = self.posterior(ads, *hidden_by(FULL_VIEW, len(ads.own)))[0].detach()
        length = content.var(dim=0, correction=0).sum().sqrt().clamp(min=CONTENT_LENGTH)
        self.content_scale.fill_(float(process_group.from_first(CONTENT_LENGTH / length[None])))

    def forward(self, inputs: Tensors) -> Tensors:
        """The attention is that of the ad effect, which matters most. Its terms explain it."""
        estimates = self.effect.estimates(inputs)
        of_content, of_neighbours = self.effect.terms(inputs, estimates)
        columns = [self.effect(inputs, estimates)[:, None], self._without_clicks(inputs)]
        return {
            "embedding": torch.cat(columns, dim=1),
            "attention": self.effect.attention(inputs, self.effect.hyperparameters),
            "content_term": of_content,
            "neighbour_terms": of_neighbours,
        }

    @torch.no_grad()
    def views(self, ads: Neighbourhoods, view_codes: Sequence[int]) -> np.ndarray:
        """Only the evidence of clicks differs between views, so the rest is worked out once."""
        inputs = tensors(self.inputs(ads, *hidden_by(FULL_VIEW, len(ads.own))))
        rest = self._without_clicks(inputs)
        estimates = self.effect.estimates(inputs)
        vectors = []
        for view_code in view_codes:
            evidence = self.inputs.evidence(ads, *hidden_by(view_code, len(rest)), CLICK)
            effect = self.effect(inputs | tensors(evidence), estimates)
            vectors.append(torch.column_stack([effect, rest]))
        return torch.stack(vectors, dim=1).numpy()

    @classmethod
    def ad_embedding_in(cls, folder: str) -> Callable[..., FrozenEmbedding]:
        weights = read_weights(f"{folder}/{ENCODER_FILE}")
        return partial(
            cls.ad_embedding,
            trust=float(weights["content_trust"]),
            has_trusted_prior=bool(weights["effect.trust"]),
        )

    def _without_clicks(self, inputs: Tensors) -> Tensor:
        """Return all of the embedding but its first number."""
        content = self.content_scale * super().forward(inputs)["embedding"]
        if head := self.conversion_effect:
            return torch.cat([head(inputs, head.estimates(inputs))[:, None], content], dim=1)
        return content
