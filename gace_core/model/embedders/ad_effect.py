"""An ad's effect: the ridge's estimate, corrected by its neighbours and then by its clicks."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.model.embedders.neighbourhoods import (
    FULL_VIEW,
    Neighbourhoods,
    Parts,
    visible_counts,
)
from gace_core.model.embedders.ridge import USUAL_VARIANCE, EffectRidge, Evidence
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.training.process_group import ProcessGroup

# The logarithms of: sharpness, the weight of "no neighbour", trust in neighbours, and τ².
USUAL_HYPERPARAMETERS = (math.log(8), math.log(2), 0.0, math.log(USUAL_VARIANCE))
# The deviation of their prior, which decides on a log too small to tell.
HYPERPARAMETER_SPREAD = 0.5
TUNING_ADS = 20_000
TINY = 1e-12


@dataclass(frozen=True)
class Estimates:
    """The ridge's estimates of ads and of their neighbours, by the fit that left each ad out."""

    own: Tensor  # [ads]
    theirs: Tensor  # [ads, k]


class EffectHead(nn.Module):
    def __init__(self, knowledge: KnowledgeBase) -> None:
        super().__init__()
        self.ridge = EffectRidge(knowledge)
        self.hyperparameters = nn.Buffer(torch.tensor(USUAL_HYPERPARAMETERS))
        self.typical_weight = nn.Buffer(torch.tensor(1.0))

    def estimates(self, ads: Neighbourhoods) -> Estimates:
        fit = self.ridge.fit_for(ads.own)
        theirs = self.ridge(ads.pool)[torch.from_numpy(ads.neighbours), fit]
        return Estimates(self.ridge(ads.own).gather(1, fit)[:, 0], theirs)

    def forward(
        self, ads: Neighbourhoods, estimates: Estimates, fold: int, cold: np.ndarray
    ) -> Tensor:
        """[ads]: the posterior mean."""
        prior, variance = self.prior(ads, estimates, fold, self.hyperparameters)
        own = Evidence.of(visible_counts(ads.own, fold, cold))
        return prior + own.correction(prior, variance)

    def attention(self, weights: Tensor, sharpness: Tensor, nobody: Tensor) -> Tensor:
        """γᵢⱼ = aᵢⱼ / (nobody + Σₖ aᵢₖ), aᵢⱼ = (Aᵢⱼ / typical weight) ^ sharpness."""
        logits = sharpness * (weights / self.typical_weight).clamp(min=TINY).log() - nobody.log()
        return functional.pad(logits, (1, 0)).softmax(dim=1)[:, 1:] * (weights > 0)

    def prior(
        self, ads: Neighbourhoods, estimates: Estimates, fold: int, hyperparameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Mean and variance before the ad's own clicks. Neighbours tell what the ridge missed."""
        sharpness, nobody, trust, variance = hyperparameters.exp()
        theirs = Evidence.of(visible_counts(ads.pool, fold)).take(torch.from_numpy(ads.neighbours))
        gamma = self.attention(torch.from_numpy(ads.weights), sharpness, nobody)
        missed = (gamma * theirs.correction(estimates.theirs, variance)).sum(dim=1)
        return estimates.own + trust * missed, variance

    def fit(self, graph: Parts, process_group: ProcessGroup) -> None:
        """The hyperparameters make each ad's clicks most likely under a prior without them."""
        self.ridge.fit(graph, process_group)
        ads = graph.first.neighbourhoods(graph.first.sample(TUNING_ADS))
        if ads.weights.any():
            self.typical_weight.fill_(float(ads.weights[ads.weights > 0].mean()))
        estimates, own = self.estimates(ads), Evidence.of(visible_counts(ads.own, FULL_VIEW))
        usual = torch.tensor(USUAL_HYPERPARAMETERS)
        hyperparameters = usual.clone().requires_grad_()
        optimizer = torch.optim.LBFGS([hyperparameters], line_search_fn="strong_wolfe")

        def negative_log_likelihood() -> Tensor:
            optimizer.zero_grad()
            prior, variance = self.prior(ads, estimates, FULL_VIEW, hyperparameters)
            widening = 1 + variance * own.precision
            squares = (own.weighted - own.precision * prior).square() / (own.precision + TINY)
            loss = (squares / widening + widening.log()).sum()
            loss = loss + ((hyperparameters - usual) / HYPERPARAMETER_SPREAD).square().sum()
            loss.backward()
            return loss

        optimizer.step(negative_log_likelihood)
        self.hyperparameters.copy_(process_group.from_first(hyperparameters.detach()))
