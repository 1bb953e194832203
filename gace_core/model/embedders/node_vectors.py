"""The node vector x without s, as numbers of like size."""

import numpy as np

from gace_core.model.arrays import unit_length
from gace_core.model.embedders.neighbourhoods import visible_counts
from gace_core.model.features.interaction import STATISTICS, ad_effect, interaction_vectors
from gace_core.model.features.knowledge import KnowledgeBase, Nodes

SMALLEST_PAGE_SPREAD = 0.01
# Brings a typical effect to the size of the other numbers.
EFFECT_SCALE = 4


def interaction_scale(knowledge: KnowledgeBase) -> np.ndarray:
    """Dividing u by this puts a typical ad near 1."""
    return np.array([*knowledge.page_maxima[1:], 1], np.float32)


class Numbers:
    """All of x but s: u, p standardised over pages, effect and the number of bookings."""

    def __init__(self, knowledge: KnowledgeBase) -> None:
        self.priors, self.scale = knowledge.priors, interaction_scale(knowledge)
        pages = unit_length(knowledge.page_matrix).astype(np.float32)
        self.page_mean = pages.mean(axis=0)
        self.page_spread = pages.std(axis=0).clip(min=SMALLEST_PAGE_SPREAD)
        self.width = len(STATISTICS) + 1 + pages.shape[1] + 2

    def standardized(self, page: np.ndarray) -> np.ndarray:
        return (page - self.page_mean) / self.page_spread

    def __call__(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        """Return the numbers without the counts of `fold`, and without history for `cold` ads."""
        totals = visible_counts(nodes, fold, cold)
        page = np.where(cold[:, None], nodes.cold_page, nodes.page)
        parts = [
            interaction_vectors(totals, self.priors) / self.scale,
            self.standardized(page),
            EFFECT_SCALE * ad_effect(totals),
            np.log1p(nodes.bookings),
        ]
        return np.column_stack(parts).astype(np.float32)
