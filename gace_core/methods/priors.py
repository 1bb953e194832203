"""`priors`: what a careful engineer would compute by hand. It trains no encoder."""

from collections.abc import Sequence

import numpy as np

from gace_core.embedding.neighbourhoods import (
    ALL_VIEWS,
    FULL_VIEW,
    Neighbourhoods,
    Parts,
    hidden_by,
    visible_counts,
)
from gace_core.embedding.node_vectors import Numbers
from gace_core.embedding.ridge import LiftRidge
from gace_core.embedding.vectors import write_graph_vectors
from gace_core.knowledge.interaction import click_lift
from gace_core.methods.base import FrozenMethod
from gace_core.training.team import Team
from gace_core.training.weights import load_weights, save_weights

RIDGE_FILE = "ridge.safetensors"


class ClickPriors(FrozenMethod):
    """The ridge that `gace` starts from, the neighbours' mean lift, and the ad's own numbers."""

    def fit(self, team: Team) -> None:
        graph, ridge = Parts(self.data.graph.mapped()), LiftRidge(self.data.knowledge)
        ridge.fit(graph, team)
        if team.rank == 0:
            save_weights(ridge, f"{self.folder}/{RIDGE_FILE}")
        write_graph_vectors(
            team, self.folder, graph, lambda ads: self._views(ridge, ads, ALL_VIEWS)
        )

    def refreshed(self, ads: Neighbourhoods) -> np.ndarray:
        ridge = LiftRidge(self.data.knowledge)
        load_weights(ridge, f"{self.folder}/{RIDGE_FILE}")
        return self._views(ridge, ads, [FULL_VIEW])[:, 0]

    def _views(self, ridge: LiftRidge, ads: Neighbourhoods, views: Sequence[int]) -> np.ndarray:
        estimate = ridge(ads.own).gather(1, ridge.fit_for(ads.own)).numpy()
        shares = ads.weights / ads.weights.sum(axis=1, keepdims=True).clip(min=1e-12)
        numbers, vectors = Numbers(self.data.knowledge), []
        for fold, cold in (hidden_by(view, len(ads.own)) for view in views):
            theirs = click_lift(visible_counts(ads.pool, fold))[ads.neighbours]
            parts = [estimate, (shares * theirs).sum(axis=1), numbers(ads.own, fold, cold)]
            vectors.append(np.column_stack(parts))
        return np.stack(vectors, axis=1).astype(np.float32)
