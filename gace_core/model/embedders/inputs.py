"""Turns ads and their neighbours into the arrays that each kind of embedder reads, without torch.

An input whose name starts with POOL has a row for each neighbour. Any other has one for each ad.
"""

import numpy as np

from gace_core.model.embedders.neighbourhoods import Neighbourhoods, visible_counts
from gace_core.model.embedders.node_vectors import Numbers
from gace_core.model.features.interaction import Count, ad_effect, shrunk_rate
from gace_core.model.features.knowledge import KnowledgeBase, Nodes
from gace_core.model.labels import CLICK, CONVERSION, Label
from gace_core.model.training.shards import Batch

POOL = "pool_"
RATE_MARGIN = 1e-6


def evidence_of(totals: np.ndarray) -> np.ndarray:
    """[ads, 2]: the precision of an effect on the logit scale, and the observed effect times that.

    It is the binomial likelihood's second-order expansion, around the shrunk click rate.
    """
    wanted = (Count.IMPRESSIONS, Count.CLICKS, Count.EXPECTED_CLICKS)
    shown, clicks, expected = (totals[:, count].astype(float) for count in wanted)
    usual = (expected / shown.clip(min=1)).clip(RATE_MARGIN, 1 - RATE_MARGIN)
    rate = shrunk_rate(clicks, shown, usual)
    precision = shown * rate * (1 - rate)
    effect = np.log(rate / usual * (1 - usual) / (1 - rate))
    weighted = precision * effect + clicks - shown * rate
    return np.column_stack([precision, weighted]).astype(np.float32)


class NodeInputs:
    """The node vectors x = [s, `Numbers`], and the edges between them."""

    def __init__(self, knowledge: KnowledgeBase) -> None:
        self.knowledge, self.numbers = knowledge, Numbers(knowledge)

    def __call__(self, ads: Neighbourhoods, fold: int, cold: np.ndarray) -> Batch:
        """Leave out the counts of `fold`, and hide the `cold` ads' own history."""
        return self.graph(ads, fold, cold)

    def graph(self, ads: Neighbourhoods, fold: int, cold: np.ndarray) -> Batch:
        return {
            "vectors": self.node_vectors(ads.own, fold, cold),
            "pool_vectors": self.node_vectors(ads.pool, fold, np.zeros(len(ads.pool), bool)),
            "neighbours": ads.neighbours.astype(np.int64),
            "weights": ads.weights,
        }

    def node_vectors(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        return np.hstack([nodes.semantic, self.numbers(nodes, fold, cold)])


class PaperInputs(NodeInputs):
    """x = [s, u, p]."""

    def node_vectors(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        interaction = nodes.interaction / self.numbers.scale
        return np.hstack([nodes.semantic, interaction, nodes.page])


class FeatureInputs(NodeInputs):
    def __call__(self, ads: Neighbourhoods, fold: int, cold: np.ndarray) -> Batch:
        numbers = self.numbers(ads.own, fold, cold)
        return {"semantic": ads.own.semantic, "numbers": numbers, "weights": ads.weights}


class RidgeInputs(NodeInputs):
    """Makes the inputs of the ridge regression, and of the neighbours' correction of it."""

    def regressors(self, nodes: Nodes) -> np.ndarray:
        """[ads, regressors]: what is known of an ad before it runs."""
        columns = [np.ones(len(nodes), np.float32), nodes.semantic, nodes.booking]
        columns += [self.numbers.standardized(nodes.cold_page), 3 * np.log1p(nodes.bookings)]
        columns += [nodes.style] * self.knowledge.has_style
        return np.concatenate([np.c_[part] for part in columns], 1, dtype=np.float32)

    def of_nodes(self, nodes: Nodes) -> Batch:
        return {
            "regressors": self.regressors(nodes),
            "ad_index": nodes.ad_index.astype(np.int64),
            "cohort": nodes.cohort.astype(np.int64),
        }

    def of_neighbourhoods(self, ads: Neighbourhoods) -> Batch:
        # An ad's own cohort ran beside it, so those clicks were not known before it ran.
        is_other = ads.pool.cohort[ads.neighbours] != ads.own.cohort[:, None]
        return self.of_nodes(ads.own) | {
            "pool_regressors": self.regressors(ads.pool),
            "neighbours": ads.neighbours.astype(np.int64),
            "weights_of_others": ads.weights * is_other,
        }

    def evidence(self, ads: Neighbourhoods, fold: int, cold: np.ndarray, label: Label) -> Batch:
        return {
            f"{label}_evidence": evidence_of(visible_counts(ads.own, fold, cold, label)),
            f"{POOL}{label}_evidence": evidence_of(visible_counts(ads.pool, fold, label=label)),
        }


class PriorInputs(RidgeInputs):
    def __call__(self, ads: Neighbourhoods, fold: int, cold: np.ndarray) -> Batch:
        theirs = ad_effect(visible_counts(ads.pool, fold))[ads.neighbours]
        return self.of_nodes(ads.own) | {
            "their_effects": theirs.astype(np.float32),
            "weights": ads.weights,
            "numbers": self.numbers(ads.own, fold, cold),
        }


class GaceInputs(RidgeInputs):
    """x = [s, b], which holds no clicks, and the evidence for the effects."""

    def __call__(self, ads: Neighbourhoods, fold: int, cold: np.ndarray) -> Batch:
        inputs = self.graph(ads, fold, cold) | self.of_neighbourhoods(ads)
        if self.knowledge.conversions:  # No vector holds an ad's own conversions.
            inputs |= self.evidence(ads, fold, np.ones_like(cold), CONVERSION)
        return inputs | self.evidence(ads, fold, cold, CLICK)

    def node_vectors(self, nodes: Nodes, fold: int, cold: np.ndarray) -> np.ndarray:
        return np.hstack([nodes.semantic, nodes.booking])


INPUTS: dict[str, type[NodeInputs]] = {
    "features": FeatureInputs,
    "graphsage": NodeInputs,
    "autodis": FeatureInputs,
    "priors": PriorInputs,
    "gace-paper": PaperInputs,
    "gace": GaceInputs,
}
