"""An ad's effect: the ridge's estimate, corrected by its neighbours and then by its clicks."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.model.embedders.cohorts import Cohorts
from gace_core.model.embedders.neighbourhoods import (
    FULL_VIEW,
    Neighbourhoods,
    Parts,
    visible_counts,
)
from gace_core.model.embedders.ridge import LATER, USUAL_VARIANCE, EffectRidge, Evidence
from gace_core.model.embedders.trust import trust_in
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.labels import CLICK, Label
from gace_core.model.training.process_group import ProcessGroup

# The logarithms of: sharpness, the weight of "no neighbour", their weight, and τ².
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
    def __init__(self, knowledge: KnowledgeBase, label: Label = CLICK) -> None:
        super().__init__()
        self.label, self.ridge = label, EffectRidge(knowledge, label)
        self.hyperparameters = nn.Buffer(torch.tensor(USUAL_HYPERPARAMETERS))
        self.typical_weight = nn.Buffer(torch.tensor(1.0))
        # The part of τ² that an ad does not share with its cohort.
        self.own_variance = nn.Buffer(torch.tensor(USUAL_VARIANCE))
        # A new ad's prior keeps this share of its distance from the centre.
        self.trust, self.centre = nn.Buffer(torch.tensor(1.0)), nn.Buffer(torch.tensor(0.0))

    def estimates(self, ads: Neighbourhoods) -> Estimates:
        fit = self.ridge.fit_for(ads.own)
        theirs = self.ridge(ads.pool)[torch.from_numpy(ads.neighbours), fit]
        return Estimates(self.ridge(ads.own).gather(1, fit)[:, 0], theirs)

    def forward(
        self, ads: Neighbourhoods, estimates: Estimates, fold: int, cold: np.ndarray
    ) -> Tensor:
        """[ads]: the posterior mean."""
        content, neighbours = self.terms(ads, estimates, fold)
        prior, evidence = (
            content + neighbours.sum(dim=1),
            Evidence.of(visible_counts(ads.own, fold, cold, self.label)),
        )
        return prior + evidence.correction(prior, self.variance)

    @property
    def variance(self) -> Tensor:
        """Return the variance of an effect around its prior."""
        return self.hyperparameters[-1].exp()

    def terms(self, ads: Neighbourhoods, estimates: Estimates, fold: int) -> tuple[Tensor, Tensor]:
        """Return the prior's terms: [ads] from the content, and [ads, k] from each neighbour."""
        trust = torch.where(self.ridge.is_fitted(ads.own), 1, self.trust)
        missed = self.missed(ads, estimates, fold, self.hyperparameters)
        return trust * estimates.own + (1 - trust) * self.centre, trust[:, None] * missed

    def attention(self, ads: Neighbourhoods, sharpness: Tensor, nobody: Tensor) -> Tensor:
        """γᵢⱼ = aᵢⱼ / (nobody + Σₖ aᵢₖ), aᵢⱼ = (Aᵢⱼ / typical weight) ^ sharpness.

        An ad's own cohort ran beside it, so those clicks were not known before it ran.
        """
        is_other = ads.pool.cohort[ads.neighbours] != ads.own.cohort[:, None]
        weights = torch.from_numpy(ads.weights * is_other)
        logits = sharpness * (weights / self.typical_weight).clamp(min=TINY).log() - nobody.log()
        return functional.pad(logits, (1, 0)).softmax(dim=1)[:, 1:] * (weights > 0)

    def missed(
        self, ads: Neighbourhoods, estimates: Estimates, fold: int, hyperparameters: Tensor
    ) -> Tensor:
        """[ads, k]: what each neighbour tells that the ridge has missed."""
        sharpness, nobody, weight, variance = hyperparameters.exp()
        theirs = Evidence.of(visible_counts(ads.pool, fold, label=self.label)).take(
            torch.from_numpy(ads.neighbours)
        )
        gamma = self.attention(ads, sharpness, nobody)
        return weight * gamma * theirs.correction(estimates.theirs, variance)

    def fit(self, graph: Parts, process_group: ProcessGroup) -> None:
        by_arrival, first = self.ridge.fit(graph, process_group), graph.first
        cohorts = first.nodes.cohort[: first.pool]
        ads = first.neighbourhoods(np.flatnonzero(_is_sampled(cohorts, TUNING_ADS)))
        if ads.weights.any():
            self.typical_weight.fill_(float(ads.weights[ads.weights > 0].mean()))
        estimates = self.estimates(ads)
        likeliest = process_group.from_first(self._likeliest(ads, estimates))
        self.hyperparameters.copy_(likeliest[:-1])
        self.own_variance.copy_(self._split_variance(likeliest)[0])
        priors = self._prior(ads, estimates, self.hyperparameters)
        fitted = torch.stack([priors.mean(), self._trust(ads, priors, by_arrival)])
        centre, trust = process_group.from_first(fitted)
        self.centre.copy_(centre)
        self.trust.copy_(trust)

    def _prior(self, ads: Neighbourhoods, estimates: Estimates, hyperparameters: Tensor) -> Tensor:
        return estimates.own + self.missed(ads, estimates, FULL_VIEW, hyperparameters).sum(dim=1)

    def _likeliest(self, ads: Neighbourhoods, estimates: Estimates) -> Tensor:
        """The hyperparameters make each ad's clicks most likely under a prior without them."""
        evidence, cohorts = (
            Evidence.of(visible_counts(ads.own, FULL_VIEW, label=self.label)),
            Cohorts.of(ads.own),
        )
        # The last is the logit of the share of τ² that lies between cohorts.
        usual = torch.tensor([*USUAL_HYPERPARAMETERS, 0])
        tried = usual.clone().requires_grad_()
        optimizer = torch.optim.LBFGS([tried], line_search_fn="strong_wolfe")

        def negative_log_likelihood() -> Tensor:
            optimizer.zero_grad()
            within, between = self._split_variance(tried)
            seen = evidence.damped(within)
            errors = seen.weighted - seen.precision * self._prior(ads, estimates, tried[:-1])
            centred = cohorts.centred(errors[:, None], seen.precision, between)[:, 0]
            loss = (errors * centred / (seen.precision + TINY)).sum()
            loss = loss + (within * evidence.precision).log1p().sum()
            loss = loss + (between * cohorts.sums(seen.precision)).log1p().sum()
            loss = loss + ((tried - usual) / HYPERPARAMETER_SPREAD).square().sum()
            loss.backward()
            return loss

        optimizer.step(negative_log_likelihood)
        return tried.detach()

    def _split_variance(self, tried: Tensor) -> tuple[Tensor, Tensor]:
        between = tried[-2].exp() * tried[-1].sigmoid() * bool(self.ridge.cohort_variance)
        return tried[-2].exp() - between, between

    def _trust(self, ads: Neighbourhoods, priors: Tensor, by_arrival: Tensor) -> Tensor:
        of_ads, theirs = (self.ridge.inputs(nodes) @ by_arrival for nodes in (ads.own, ads.pool))
        estimates = Estimates(of_ads[:, -1], theirs[torch.from_numpy(ads.neighbours), -1])
        is_earlier = ads.pool.arrival[ads.neighbours] < LATER
        earlier = replace(ads, weights=ads.weights * is_earlier)
        forecasts = self._prior(earlier, estimates, self.hyperparameters)
        of_their_time = of_ads.gather(1, self.ridge.fit_for(ads.own))[:, 0]
        return trust_in(
            ads.own, priors, forecasts, of_their_time, self.ridge.cohort_variance, self.label
        )


def _is_sampled(cohorts: np.ndarray, most: int) -> np.ndarray:
    """Whole cohorts, with about so many ads at most."""
    return np.unique(cohorts, return_inverse=True)[1] % (1 + len(cohorts) // most) == 0
