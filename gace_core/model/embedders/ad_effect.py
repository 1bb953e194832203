"""An ad's effect: the ridge's estimate, corrected by its neighbours and then by its clicks."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gace_core.model.embedders.cohorts import Cohorts
from gace_core.model.embedders.effects import USUAL_VARIANCE
from gace_core.model.embedders.inputs import POOL
from gace_core.model.embedders.neighbourhoods import (
    FULL_VIEW,
    Neighbourhoods,
    Parts,
    hidden_by,
)
from gace_core.model.embedders.ridge import LATER, EffectRidge, Evidence
from gace_core.model.embedders.trust import trust_in
from gace_core.model.features.knowledge import KnowledgeBase
from gace_core.model.labels import CLICK, Label
from gace_core.model.tensors import Tensors, tensors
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

    def estimates(self, ads: Tensors) -> Estimates:
        """`ads` has the `RidgeInputs` of neighbourhoods. Other methods also read the evidence."""
        of_pool = ads["pool_regressors"] @ self.ridge.coefficients
        return Estimates(self.ridge(ads), of_pool[ads["neighbours"], self.ridge.fit_for(ads)])

    def forward(self, ads: Tensors, estimates: Estimates) -> Tensor:
        """[ads]: the posterior mean."""
        content, neighbours = self.terms(ads, estimates)
        prior = content + neighbours.sum(dim=1)
        return prior + self._evidence(ads).correction(prior, self.variance)

    @property
    def variance(self) -> Tensor:
        """Return the variance of an effect around its prior."""
        return self.hyperparameters[-1].exp()

    def terms(self, ads: Tensors, estimates: Estimates) -> tuple[Tensor, Tensor]:
        """Return the prior's terms: [ads] from the content, and [ads, k] from each neighbour."""
        trust = torch.where(self.ridge.is_fitted(ads), 1.0, self.trust)
        missed = self.missed(ads, estimates, self.hyperparameters)
        return trust * estimates.own + (1 - trust) * self.centre, trust[:, None] * missed

    def attention(self, ads: Tensors, hyperparameters: Tensor) -> Tensor:
        """γᵢⱼ = aᵢⱼ / (nobody + Σₖ aᵢₖ), aᵢⱼ = (Aᵢⱼ / typical weight) ^ sharpness."""
        weights, (log_sharpness, log_nobody, _, _) = ads["weights_of_others"], hyperparameters
        similarity = (weights / self.typical_weight).clamp(min=TINY).log()
        logits = log_sharpness.exp() * similarity - log_nobody
        return functional.pad(logits, (1, 0)).softmax(dim=1)[:, 1:] * (weights > 0)

    def missed(self, ads: Tensors, estimates: Estimates, hyperparameters: Tensor) -> Tensor:
        """[ads, k]: what each neighbour tells that the ridge has missed."""
        _, _, weight, variance = hyperparameters.exp()
        theirs = Evidence.of_pairs(ads[f"{POOL}{self.label}_evidence"][ads["neighbours"]])
        gamma = self.attention(ads, hyperparameters)
        return weight * gamma * theirs.correction(estimates.theirs, variance)

    def tensors_of(self, ads: Neighbourhoods, view_code: int = FULL_VIEW) -> Tensors:
        inputs = self.ridge.inputs
        evidence = inputs.evidence(ads, *hidden_by(view_code, len(ads.own)), self.label)
        return tensors(inputs.of_neighbourhoods(ads) | evidence)

    def fit(self, graph: Parts, process_group: ProcessGroup) -> None:
        by_arrival, first = self.ridge.fit(graph, process_group), graph.first
        cohorts = first.nodes.cohort[: first.pool]
        sample = first.neighbourhoods(np.flatnonzero(_is_sampled(cohorts, TUNING_ADS)))
        if sample.weights.any():
            self.typical_weight.fill_(float(sample.weights[sample.weights > 0].mean()))
        ads = self.tensors_of(sample)
        estimates = self.estimates(ads)
        likeliest = self._likeliest(ads, estimates, Cohorts.of(sample.own))
        likeliest = process_group.from_first(likeliest)
        self.hyperparameters.copy_(likeliest[:-1])
        self.own_variance.copy_(self._split_variance(likeliest)[0])
        priors = self._prior(ads, estimates, self.hyperparameters)
        fitted = torch.stack([priors.mean(), self._trust(sample, priors, by_arrival)])
        centre, trust = process_group.from_first(fitted)
        self.centre.copy_(centre)
        self.trust.copy_(trust)

    def _evidence(self, ads: Tensors) -> Evidence:
        return Evidence.of_pairs(ads[f"{self.label}_evidence"])

    def _prior(self, ads: Tensors, estimates: Estimates, hyperparameters: Tensor) -> Tensor:
        return estimates.own + self.missed(ads, estimates, hyperparameters).sum(dim=1)

    def _likeliest(self, ads: Tensors, estimates: Estimates, cohorts: Cohorts) -> Tensor:
        """The hyperparameters make each ad's clicks most likely under a prior without them."""
        evidence = self._evidence(ads)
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

    def _trust(self, sample: Neighbourhoods, priors: Tensor, by_arrival: Tensor) -> Tensor:
        is_earlier = sample.pool.arrival[sample.neighbours] < LATER
        ads = self.tensors_of(replace(sample, weights=sample.weights * is_earlier))
        of_ads, theirs = (ads[name] @ by_arrival for name in ("regressors", "pool_regressors"))
        estimates = Estimates(of_ads[:, -1], theirs[ads["neighbours"], -1])
        forecasts = self._prior(ads, estimates, self.hyperparameters)
        of_their_time = of_ads.gather(1, self.ridge.fit_for(ads))[:, 0]
        return trust_in(
            sample.own, priors, forecasts, of_their_time, self.ridge.cohort_variance, self.label
        )


def _is_sampled(cohorts: np.ndarray, most: int) -> np.ndarray:
    """Whole cohorts, with about so many ads at most."""
    return np.unique(cohorts, return_inverse=True)[1] % (1 + len(cohorts) // most) == 0
