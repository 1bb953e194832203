"""An encoder's input: ads with their neighbours, in views that hide some of their clicks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gace_core.model.arrays import distinct_indices
from gace_core.model.features.interaction import FOLDS, by_fold
from gace_core.model.features.knowledge import Nodes
from gace_core.model.labels import CLICK, Label

if TYPE_CHECKING:
    from gace_core.model.training.process_group import ProcessGroup

# Views 0 to FOLDS - 1 leave out the counts of that fold of users.
FULL_VIEW = FOLDS
COLD_VIEW = FOLDS + 1
ALL_VIEWS = range(COLD_VIEW + 1)
# Beside live statistics: the cold vector, with the ad's id.
PRIOR_VIEW = COLD_VIEW + 1


def hidden_by(view_code: int, ads: int) -> tuple[int, np.ndarray]:
    """The fold that a view leaves out, and which ads it shows cold."""
    return min(view_code, FULL_VIEW), np.full(ads, view_code == COLD_VIEW)


def visible_counts(
    nodes: Nodes, fold: int, cold: np.ndarray | bool = False, label: Label = CLICK
) -> np.ndarray:
    """[ads, counts] without those of `fold`, and zero for the `cold` ads.

    Conversions have no folds, since no vector holds an ad's own.
    """
    visible = (np.arange(FOLDS) != fold).astype(np.float32)
    counts = (
        np.einsum("afc,f->ac", by_fold(nodes.counts), visible)
        if label == CLICK
        else nodes.conversions
    )
    return counts * ~np.reshape(cold, (-1, 1))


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
        cls, ads: Nodes, candidates: Nodes, neighbours: np.ndarray, weights: np.ndarray
    ) -> "Neighbourhoods":
        """Keep only the part of `pool` that `neighbours` points to."""
        needed, rows = distinct_indices(neighbours.clip(min=0), len(candidates))
        return cls(ads, candidates.take(needed), rows, weights)


@dataclass(frozen=True)
class MappedGraph:
    """A graph or a part of one, by row: `pool` ads with history, those without, then halo nodes.

    A halo node is here as a neighbour alone, and has no row in `neighbours` and `weights`.
    """

    nodes: Nodes
    neighbours: np.ndarray
    weights: np.ndarray
    pool: int

    def neighbourhoods(self, ads: np.ndarray) -> Neighbourhoods:
        chosen = self.nodes.take(ads)
        return Neighbourhoods.gather(chosen, self.nodes, self.neighbours[ads], self.weights[ads])

    def sample(self, most: int) -> np.ndarray:
        """Evenly spaced rows of ads with history."""
        return np.arange(0, self.pool, 1 + self.pool // most)


@dataclass(frozen=True)
class Parts:
    """A graph as every worker sees it. The first part stands for the whole, or is it."""

    first: MappedGraph
    others: Sequence[Callable[[], MappedGraph]] = ()

    def share_of(self, process_group: "ProcessGroup") -> Iterator[tuple[MappedGraph, np.ndarray]]:
        """This worker's parts, opened in turn, with its rows in each."""
        rows = np.arange(len(self.first.neighbours))
        yield self.first, np.array_split(rows, process_group.size)[process_group.rank]
        for opened in self.others[process_group.rank :: process_group.size]:
            part = opened()
            yield part, np.arange(len(part.neighbours))
