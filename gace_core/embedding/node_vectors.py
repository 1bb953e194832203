"""The node vector x that `gace` reads, in views that hide labels."""

import numpy as np

from gace_core.arrays import unit_length
from gace_core.knowledge.base import KnowledgeBase, Nodes
from gace_core.knowledge.interaction import (
    FOLDS,
    STATISTICS,
    by_fold,
    click_lift,
    interaction_vectors,
)

SMALLEST_PAGE_SPREAD = 0.01
# Brings a typical lift to the size of the other numbers.
LIFT_SCALE = 4


def interaction_scale(knowledge: KnowledgeBase) -> np.ndarray:
    """Dividing u by this puts a typical ad near 1."""
    return np.array([*knowledge.page_maxima[1:], 1], np.float32)


class Numbers:
    """All of x but s: u, p standardised over pages, click lift and the number of bookings."""

    def __init__(self, knowledge: KnowledgeBase) -> None:
        self.priors, self.scale = knowledge.priors, interaction_scale(knowledge)
        pages = unit_length(knowledge.page_matrix).astype(np.float32)
        self.page_mean = pages.mean(axis=0)
        self.page_spread = pages.std(axis=0).clip(min=SMALLEST_PAGE_SPREAD)
        self.width = len(STATISTICS) + 1 + pages.shape[1] + 2

    def __call__(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        """Without the counts of `fold`, and without any history for the `cold` ads."""
        visible = (np.arange(FOLDS) != fold).astype(np.float32)
        totals = np.einsum("afc,f->ac", by_fold(nodes.counts), visible) * ~cold[:, None]
        page = np.where(cold[:, None], nodes.cold_page, nodes.page)
        parts = [
            interaction_vectors(totals, self.priors) / self.scale,
            (page - self.page_mean) / self.page_spread,
            LIFT_SCALE * click_lift(totals),
            np.log1p(nodes.bookings),
        ]
        return np.column_stack(parts).astype(np.float32)
