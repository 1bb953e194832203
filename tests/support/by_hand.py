"""Nodes small enough to reason about."""

import numpy as np

from gace_core.model.features.interaction import FOLDS, Priors
from gace_core.model.features.knowledge import KnowledgeBase, Nodes

KNOWLEDGE = KnowledgeBase(
    text_model=None,
    text_width=1,
    text={},
    categorical={},
    numeric={},
    scalers={},
    priors=Priors(click_rate=0.1, user_click_rate=0.1),
    page_maxima=[1, 2, 2, 2, 2],
    pages={"home": [1, 1, 1, 1, 1]},
)


def nodes(semantic, clicks=10, shown=100):
    """Ads on a page whose click rate is 0.1."""
    size = len(semantic)
    ones = np.ones((size, 5), np.float32)
    totals = np.column_stack(
        np.broadcast_arrays(ones[:, 0] * shown, clicks, shown, clicks, shown / 10)
    )
    return Nodes(
        ad_index=np.arange(size),
        semantic=np.float32(semantic)[:, None],
        interaction=ones,
        page=ones,
        cold_page=ones / np.float32(5**0.5),
        counts=np.tile(np.float32(totals / FOLDS), FOLDS),
        bookings=np.ones(size, int),
        booking=np.zeros((size, 1), np.float32),
        style=np.zeros((size, 1), np.float32),
        cohort=np.arange(size),
        arrival=np.arange(size) / size,
        values=np.zeros((size, 1), int),
        conversions=np.zeros((size, 5), np.float32),
    )
