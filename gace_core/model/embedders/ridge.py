"""A ridge regression of an ad's effect on what is known before it runs."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gace_core.model.embedders.cohorts import Cohorts
from gace_core.model.embedders.effects import USUAL_VARIANCE
from gace_core.model.embedders.inputs import RidgeInputs, evidence_of
from gace_core.model.embedders.neighbourhoods import FULL_VIEW, MappedGraph, Parts, visible_counts
from gace_core.model.features import letters, style
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.labels import CLICK, Label
from gace_core.model.tensors import Tensors
from gace_core.model.training.process_group import ProcessGroup

AD_FOLDS = 10
# How far effects vary between groups. What a cohort shares teaches less than how its ads differ.
COHORT_VARIANCE = 1.0
# From this share of arrivals on, ads test a fit to the earlier ones.
LATER = 0.6
# Prior variances to choose from, for the coefficients of each part of the input.
CANDIDATES = (1e-4, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
USUAL_CANDIDATES = (0.1, 0.1, 0.01, 0.003, 1e-4)
ADS_PER_CHUNK = 8192


@dataclass(frozen=True)
class Evidence:
    """The normal likelihood that counts give for an effect on the logit scale."""

    precision: Tensor
    weighted: Tensor
    """The observed effect × `precision`, which is defined without impressions too."""

    @classmethod
    def of(cls, totals: np.ndarray) -> Self:
        return cls.of_pairs(torch.from_numpy(evidence_of(totals)))

    @classmethod
    def of_pairs(cls, pairs: Tensor) -> Self:
        """The last axis holds the two numbers of `evidence_of`."""
        return cls(*pairs.unbind(-1))

    def damped(self, variance: Tensor | float = USUAL_VARIANCE) -> Self:
        """However often an ad is shown, it stays one example of what its content is worth."""
        widening = 1 + variance * self.precision
        return type(self)(self.precision / widening, self.weighted / widening)

    def correction(self, estimate: Tensor, variance: Tensor | float) -> Tensor:
        """Return the step from a normal prior's mean to the posterior's."""
        return (self.weighted - self.precision * estimate) / (self.precision + 1 / variance)


class _Reduced:
    """Normal equations [XᵀX, Xᵀy] whose intercept and first part, by far the widest, are solved.

    Any penalties of the other parts are then quick to try.
    """

    def __init__(self, system: Tensor, parts: list[int], first_variance: float) -> None:
        width, self.other_parts = 1 + parts[0], parts[1:]
        leading, trailing = system[..., :width, :], system[..., width:, :]
        self.solved = _solved(
            leading[..., :width], leading[..., width:], [1, parts[0]], (1, first_variance)
        )
        self.rest = trailing[..., width:] - trailing[..., :width] @ self.solved

    def solve(self, variances: tuple[float, ...]) -> Tensor:
        others = _solved(self.rest[..., :-1], self.rest[..., -1:], self.other_parts, variances)
        return torch.cat([self.solved[..., -1:] - self.solved[..., :-1] @ others, others], dim=-2)


def _solved(left: Tensor, right: Tensor, parts: list[int], variances: tuple[float, ...]) -> Tensor:
    spread = torch.tensor(variances).repeat_interleave(torch.tensor(parts))
    return torch.cholesky_solve(right, torch.linalg.cholesky(left + torch.diag(1 / spread)))


class EffectRidge(nn.Module):
    """One fit per fold of cohorts, without that fold, and a last one on all folds for new ads.

    An old ad's estimate thus knows as little of its clicks as a new ad's does.
    """

    def __init__(self, knowledge: KnowledgeBase, label: Label = CLICK) -> None:
        super().__init__()
        self.label, self.inputs = label, RidgeInputs(knowledge)
        self.parts = [knowledge.semantic_width, knowledge.booking_width]
        self.parts.append(len(knowledge.page_maxima) + 1)
        self.parts += [style.WIDTH] * knowledge.has_style + [letters.WIDTH] * knowledge.has_letters
        self.cohort_variance = COHORT_VARIANCE * bool(knowledge.group)
        self.coefficients = nn.Buffer(torch.zeros(1 + sum(self.parts), AD_FOLDS + 1))
        self.fitted_ads = nn.Buffer(torch.tensor(0))

    def forward(self, ads: Tensors) -> Tensor:
        """[ads]: the estimates from the `RidgeInputs` of nodes."""
        return (ads["regressors"] @ self.coefficients).gather(1, self.fit_for(ads))[:, 0]

    def is_fitted(self, ads: Tensors) -> Tensor:
        return (ads["ad_index"] >= 0) & (ads["ad_index"] < self.fitted_ads)

    def fit_for(self, ads: Tensors) -> Tensor:
        """[ads, 1]: the fit that has not seen each ad."""
        return torch.where(self.is_fitted(ads), ads["cohort"] % AD_FOLDS, AD_FOLDS)[:, None]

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

        @lru_cache(maxsize=1)
        def of_others(first_variance: float) -> _Reduced:
            return _Reduced(others, self.parts, first_variance)

        def solve(variances: tuple[float, ...], system: Tensor) -> Tensor:
            return _Reduced(system, self.parts, variances[0]).solve(variances[1:])

        def error(variances: tuple[float, ...]) -> float:
            fits = of_others(variances[0]).solve(variances[1:])
            return float((fits * (folds[..., :-1] @ fits - 2 * folds[..., -1:])).sum())

        best: tuple[float, ...] = USUAL_CANDIDATES[: len(self.parts)]
        # The sentence model and the letters tell partly the same, so the first is chosen again.
        for at in [*range(len(best)), *[0] * self.inputs.knowledge.has_letters]:
            best = min(((*best[:at], one, *best[at + 1 :]) for one in CANDIDATES), key=error)
        fits = [*solve(best, others), solve(best, whole)]
        self.coefficients.copy_(process_group.from_first(torch.cat(fits, dim=1)))
        self.fitted_ads.fill_(int(process_group.sum(torch.tensor([ads]))))
        earlier, later = equations.sum(dim=1)
        return torch.cat([*solve(best, later - equations[1]), solve(best, earlier)], dim=1).float()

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
            inputs = torch.from_numpy(self.inputs.regressors(nodes)).double()
            seen = Evidence.of(visible_counts(nodes, FULL_VIEW, label=self.label)).damped()
            weights = seen.precision.double()
            weighted = torch.column_stack([inputs * weights[:, None], seen.weighted.double()])
            if self.cohort_variance:
                weighted = Cohorts.of(nodes).centred(weighted, weights, self.cohort_variance)
            # New ads are most like the newest, which count twice as much as the oldest.
            weighted *= torch.tensor(2 ** (nodes.arrival[:, None] - 0.5))
            equations.flatten(0, 1)[key % (2 * AD_FOLDS)] += inputs.T @ weighted
