"""`priors`: what a careful engineer would compute by hand. It trains no encoder."""

from collections.abc import Sequence

import numpy as np

from gace_core.model.embedders.base import Embedder, Training
from gace_core.model.embedders.neighbourhoods import Neighbourhoods, hidden_by, visible_counts
from gace_core.model.embedders.node_vectors import Numbers
from gace_core.model.embedders.ridge import EffectRidge
from gace_core.model.features.interaction import ad_effect
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.training.loop import History
from gace_core.model.training.process_group import ProcessGroup


class ClickPriors(Embedder):
    """The ridge that `gace` starts from, the neighbours' mean effect, and the ad's own numbers."""

    def __init__(self, knowledge: KnowledgeBase, width: int) -> None:
        numbers = Numbers(knowledge)
        super().__init__(knowledge, 2 + numbers.width)
        self.numbers, self.ridge = numbers, EffectRidge(knowledge)

    def fit(self, process_group: ProcessGroup, training: Training) -> History:
        self.ridge.fit(training.graph, process_group)
        return History()

    def attention_on(self, ads: Neighbourhoods) -> np.ndarray:
        return ads.weights / ads.weights.sum(axis=1, keepdims=True).clip(min=1e-12)

    def views(self, ads: Neighbourhoods, view_codes: Sequence[int]) -> np.ndarray:
        estimate = self.ridge(ads.own).gather(1, self.ridge.fit_for(ads.own)).numpy()
        shares, vectors = self.attention_on(ads), []
        for fold, cold in (hidden_by(view_code, len(ads.own)) for view_code in view_codes):
            theirs = ad_effect(visible_counts(ads.pool, fold))[ads.neighbours]
            parts = [estimate, (shares * theirs).sum(axis=1), self.numbers(ads.own, fold, cold)]
            vectors.append(np.column_stack(parts))
        return np.stack(vectors, axis=1).astype(np.float32)
