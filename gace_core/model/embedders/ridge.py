"""A ridge regression of an ad's effect on what is known before it runs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gace_core.model.embedders.neighbourhoods import FULL_VIEW, MappedGraph, Parts, visible_counts
from gace_core.model.embedders.node_vectors import Numbers
from gace_core.model.features.interaction import Count, shrunk_rate
from gace_core.model.features.knowledge import KnowledgeBase, Nodes
from gace_core.model.training.process_group import ProcessGroup

AD_FOLDS = 10
# How far effects vary between ads that look alike, until the log has told.
USUAL_VARIANCE = 0.2
# Prior variances to choose from, for the coefficients of each part of the input.
CANDIDATES = (1e-4, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
USUAL_CANDIDATES = (0.1, 0.1, 0.01)
ADS_PER_CHUNK = 8192
RATE_MARGIN = 1e-6


@dataclass(frozen=True)
class Evidence:
    """What counts say of an effect on the logit scale, as a normal likelihood."""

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

    def correction(self, estimate: Tensor, variance: Tensor | float) -> Tensor:
        """From a normal prior's mean to the posterior's."""
        return (self.weighted - self.precision * estimate) / (self.precision + 1 / variance)


class EffectRidge(nn.Module):
    """One fit per fold of ads, without that fold, and a last one on all folds for new ads.

    An old ad's estimate thus knows as little of its clicks as a new ad's does.
    """

    def __init__(self, knowledge: KnowledgeBase) -> None:
        super().__init__()
        self.numbers = Numbers(knowledge)
        self.parts = [knowledge.semantic_width, knowledge.booking_width]
        self.parts.append(len(knowledge.page_maxima) + 1)
        self.coefficients = nn.Buffer(torch.zeros(1 + sum(self.parts), AD_FOLDS + 1))
        self.fitted_ads = nn.Buffer(torch.tensor(0))

    def forward(self, nodes: Nodes) -> Tensor:
        """[ads, fits]."""
        return self._inputs(nodes) @ self.coefficients

    def fit_for(self, nodes: Nodes) -> Tensor:
        """[ads, 1]: the fit that has not seen each ad."""
        index = torch.tensor(nodes.ad_index[:, None]).long()
        return torch.where((index >= 0) & (index < self.fitted_ads), index % AD_FOLDS, AD_FOLDS)

    def fit(self, graph: Parts, process_group: ProcessGroup) -> None:
        """Each part's penalty is the one that predicts the left-out folds best."""
        size = len(self.coefficients)
        grams = torch.zeros(AD_FOLDS, size, size, dtype=torch.float64)
        moments, ads = torch.zeros(AD_FOLDS, size, 1, dtype=torch.float64), 0
        for part, rows in graph.share_of(process_group):
            self._add_equations(grams, moments, part, rows[rows < part.pool])
            ads += int((rows < part.pool).sum())
        grams, moments = process_group.sum(grams), process_group.sum(moments)
        gram, moment = grams.sum(dim=0), moments.sum(dim=0)

        def solve(variances: tuple[float, ...], gram: Tensor, moment: Tensor) -> Tensor:
            spread = torch.tensor([1, *variances]).repeat_interleave(torch.tensor([1, *self.parts]))
            factor = torch.linalg.cholesky(gram + torch.diag(1 / spread))
            return torch.cholesky_solve(moment, factor)

        def error(variances: tuple[float, ...]) -> float:
            fits = solve(variances, gram - grams, moment - moments)
            return float((fits * (grams @ fits - 2 * moments)).sum())

        best: tuple[float, ...] = USUAL_CANDIDATES
        for at in range(len(best)):
            best = min(((*best[:at], one, *best[at + 1 :]) for one in CANDIDATES), key=error)
        fits = [*solve(best, gram - grams, moment - moments), solve(best, gram, moment)]
        self.coefficients.copy_(process_group.from_first(torch.cat(fits, dim=1)))
        self.fitted_ads.fill_(int(process_group.sum(torch.tensor([ads]))))

    def _inputs(self, nodes: Nodes) -> Tensor:
        columns = [np.ones(len(nodes), np.float32), nodes.semantic, nodes.booking]
        columns += [self.numbers.standardized(nodes.cold_page), 3 * np.log1p(nodes.bookings)]
        return torch.from_numpy(np.concatenate([np.c_[part] for part in columns], 1, dtype="f4"))

    def _add_equations(
        self, grams: Tensor, moments: Tensor, graph: MappedGraph, rows: np.ndarray
    ) -> None:
        """Adds those ads to their folds' XᵀWX and XᵀWy."""
        for fold in range(AD_FOLDS):
            mine = rows[graph.nodes.ad_index[rows] % AD_FOLDS == fold]
            for start in range(0, len(mine), ADS_PER_CHUNK):
                nodes = graph.nodes.take(mine[start : start + ADS_PER_CHUNK])
                inputs = self._inputs(nodes).double()
                seen = Evidence.of(visible_counts(nodes, FULL_VIEW))
                # However often an ad is shown, it stays one example of what its content is worth.
                damping = 1 + USUAL_VARIANCE * seen.precision
                grams[fold] += (inputs.T * (seen.precision / damping)) @ inputs
                moments[fold, :, 0] += inputs.T @ (seen.weighted / damping).double()
