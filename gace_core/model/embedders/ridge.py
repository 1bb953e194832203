"""A ridge regression of an ad's effect on what is known before it runs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gace_core.model.embedders.cohorts import Cohorts
from gace_core.model.embedders.neighbourhoods import FULL_VIEW, MappedGraph, Parts, visible_counts
from gace_core.model.embedders.node_vectors import Numbers
from gace_core.model.features import style
from gace_core.model.features.interaction import Count, shrunk_rate
from gace_core.model.features.knowledge import KnowledgeBase, Nodes
from gace_core.model.labels import CLICK, Label
from gace_core.model.training.process_group import ProcessGroup

AD_FOLDS = 10
# How far effects vary between ads that look alike, until the log has told.
USUAL_VARIANCE = 0.2
# How far they vary between groups. What a cohort shares teaches less than how its ads differ.
COHORT_VARIANCE = 1.0
# From this share of arrivals on, ads test a fit to the earlier ones.
LATER = 0.6
# Prior variances to choose from, for the coefficients of each part of the input.
CANDIDATES = (1e-4, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
USUAL_CANDIDATES = (0.1, 0.1, 0.01, 0.003)
ADS_PER_CHUNK = 8192
RATE_MARGIN = 1e-6


@dataclass(frozen=True)
class Evidence:
    """The normal likelihood that counts give for an effect on the logit scale."""

    precision: Tensor
    weighted: Tensor
    """The observed effect × `precision`, which is defined without impressions too."""

    @classmethod
    def of(cls, totals: np.ndarray) -> Self:
        """The binomial likelihood's second-order expansion, around the shrunk click rate."""
        wanted = (Count.IMPRESSIONS, Count.CLICKS, Count.EXPECTED_CLICKS)
        shown, clicks, expected = (totals[:, count].astype(float) for count in wanted)
        usual = (expected / shown.clip(min=1)).clip(RATE_MARGIN, 1 - RATE_MARGIN)
        rate = shrunk_rate(clicks, shown, usual)
        precision = shown * rate * (1 - rate)
        effect = np.log(rate / usual * (1 - usual) / (1 - rate))
        weighted = precision * effect + clicks - shown * rate
        return cls(torch.tensor(precision).float(), torch.tensor(weighted).float())

    def take(self, rows: Tensor) -> Self:
        return type(self)(self.precision[rows], self.weighted[rows])

    def damped(self, variance: Tensor | float = USUAL_VARIANCE) -> Self:
        """However often an ad is shown, it stays one example of what its content is worth."""
        widening = 1 + variance * self.precision
        return type(self)(self.precision / widening, self.weighted / widening)

    def correction(self, estimate: Tensor, variance: Tensor | float) -> Tensor:
        """Return the step from a normal prior's mean to the posterior's."""
        return (self.weighted - self.precision * estimate) / (self.precision + 1 / variance)


class EffectRidge(nn.Module):
    """One fit per fold of cohorts, without that fold, and a last one on all folds for new ads.

    An old ad's estimate thus knows as little of its clicks as a new ad's does.
    """

    def __init__(self, knowledge: KnowledgeBase, label: Label = CLICK) -> None:
        super().__init__()
        self.label, self.numbers = label, Numbers(knowledge)
        self.parts = [knowledge.semantic_width, knowledge.booking_width]
        self.parts.append(len(knowledge.page_maxima) + 1)
        self.parts += [style.WIDTH] * knowledge.has_style
        self.has_style = knowledge.has_style
        self.cohort_variance = COHORT_VARIANCE * bool(knowledge.group)
        self.coefficients = nn.Buffer(torch.zeros(1 + sum(self.parts), AD_FOLDS + 1))
        self.fitted_ads = nn.Buffer(torch.tensor(0))

    def forward(self, nodes: Nodes) -> Tensor:
        """[ads, fits]."""
        return self.inputs(nodes) @ self.coefficients

    def is_fitted(self, nodes: Nodes) -> Tensor:
        index = torch.tensor(nodes.ad_index)
        return (index >= 0) & (index < self.fitted_ads)

    def fit_for(self, nodes: Nodes) -> Tensor:
        """[ads, 1]: the fit that has not seen each ad."""
        folds = torch.tensor(nodes.cohort).long() % AD_FOLDS
        return torch.where(self.is_fitted(nodes), folds, AD_FOLDS)[:, None]

    def fit(self, graph: Parts, process_group: ProcessGroup) -> Tensor:
        """Each part's penalty is the one that predicts the left-out folds best.

        Returns further fits, as `coefficients`: to the ads from LATER on without each fold, and to
        those before.
        """
        size, ads = len(self.coefficients), 0
        equations = torch.zeros(2, AD_FOLDS, size, size + 1, dtype=torch.float64)
        for part, rows in graph.share_of(process_group):
            self._add_equations(equations, part, rows[rows < part.pool])
            ads += int((rows < part.pool).sum())
        equations = process_group.sum(equations)
        folds = equations.sum(dim=0)
        whole = folds.sum(dim=0)
        others = whole - folds

        def solve(variances: tuple[float, ...], system: Tensor) -> Tensor:
            spread = torch.tensor([1, *variances]).repeat_interleave(torch.tensor([1, *self.parts]))
            factor = torch.linalg.cholesky(system[..., :-1] + torch.diag(1 / spread))
            return torch.cholesky_solve(system[..., -1:], factor)

        def error(variances: tuple[float, ...]) -> float:
            fits = solve(variances, others)
            return float((fits * (folds[..., :-1] @ fits - 2 * folds[..., -1:])).sum())

        best: tuple[float, ...] = USUAL_CANDIDATES[: len(self.parts)]
        for at in range(len(best)):
            best = min(((*best[:at], one, *best[at + 1 :]) for one in CANDIDATES), key=error)
        fits = [*solve(best, others), solve(best, whole)]
        self.coefficients.copy_(process_group.from_first(torch.cat(fits, dim=1)))
        self.fitted_ads.fill_(int(process_group.sum(torch.tensor([ads]))))
        earlier, later = equations.sum(dim=1)
        return torch.cat([*solve(best, later - equations[1]), solve(best, earlier)], dim=1).float()

    def inputs(self, nodes: Nodes) -> Tensor:
        columns = [np.ones(len(nodes), np.float32), nodes.semantic, nodes.booking]
        columns += [self.numbers.standardized(nodes.cold_page), 3 * np.log1p(nodes.bookings)]
        columns += [nodes.style] * self.has_style
        return torch.from_numpy(np.concatenate([np.c_[part] for part in columns], 1, dtype="f4"))

    def _add_equations(self, equations: Tensor, graph: MappedGraph, rows: np.ndarray) -> None:
        """Adds [XᵀV⁻¹X, XᵀV⁻¹y] by arrival and fold, for the cohorts that begin in those rows."""
        cohorts, first, member_of = np.unique(
            graph.nodes.cohort[: graph.pool], return_index=True, return_inverse=True
        )
        slots = (graph.nodes.arrival[first] >= LATER) * AD_FOLDS + cohorts % AD_FOLDS
        slots[~np.isin(first, rows)] = -1
        chunks = np.bincount(member_of).cumsum() // (AD_FOLDS * ADS_PER_CHUNK)
        keys = np.where(slots < 0, -1, chunks * 2 * AD_FOLDS + slots)[member_of]
        for key in np.unique(keys[keys >= 0]):
            nodes = graph.nodes.take(np.flatnonzero(keys == key))
            inputs = self.inputs(nodes).double()
            seen = Evidence.of(visible_counts(nodes, FULL_VIEW, label=self.label)).damped()
            weights = seen.precision.double()
            weighted = torch.column_stack([inputs * weights[:, None], seen.weighted.double()])
            if self.cohort_variance:
                weighted = Cohorts.of(nodes).centred(weighted, weights, self.cohort_variance)
            # New ads are most like the newest, which count twice as much as the oldest.
            weighted *= torch.tensor(2 ** (nodes.arrival[:, None] - 0.5))
            equations.flatten(0, 1)[key % (2 * AD_FOLDS)] += inputs.T @ weighted
