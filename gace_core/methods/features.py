"""`features`: the node vector, without the graph."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gace_core.embedding.neighbourhoods import ALL_VIEWS, FULL_VIEW, Neighbourhoods, hidden_by
from gace_core.embedding.node_vectors import Numbers
from gace_core.embedding.vectors import write_vectors
from gace_core.knowledge.base import Nodes
from gace_core.methods.base import FrozenMethod
from gace_core.training.team import Team

PCA_SAMPLE = 20_000


class Features(FrozenMethod):
    """Principal components of s fill what the other numbers leave of the embedding's width."""

    def fit(self, team: Team) -> None:
        nodes = self.data.graph.mapped().nodes
        write_vectors(
            team, self.folder, len(nodes), lambda ads: self._views(nodes.take(ads), ALL_VIEWS)
        )

    def refreshed(self, ads: Neighbourhoods) -> np.ndarray | None:
        return self._views(ads.own, [FULL_VIEW])[:, 0]

    @cached_property
    def _numbers(self) -> Numbers:
        return Numbers(self.data.knowledge)

    @cached_property
    def _components(self) -> np.ndarray:
        pool = self.data.census.pool
        sample = self.data.graph.mapped().nodes.semantic[: pool : 1 + pool // PCA_SAMPLE]
        centred = sample - sample.mean(axis=0, dtype=float)
        count = max(1, self.data.config.vgae.width - self._numbers.width)
        components = np.linalg.eigh(centred.T @ centred)[1][:, -count:]
        # A component's sign is arbitrary, and workers must agree on it.
        return components * np.sign(
            components[abs(components).argmax(axis=0), range(components.shape[1])]
        )

    def _views(self, nodes: Nodes, views: Sequence[int]) -> np.ndarray:
        semantic = nodes.semantic @ self._components
        numbers = (self._numbers(nodes, *hidden_by(view, len(nodes))) for view in views)
        return np.stack([np.hstack([semantic, part]) for part in numbers], axis=1).astype(
            np.float32
        )
