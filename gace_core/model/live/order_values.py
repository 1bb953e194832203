"""Predicts what a conversion is worth, from the ad's own orders and from those of its attributes.

Sums and estimates are in usual values, so 1 is the mean of the whole log.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.optimize import minimize

from gace_core.model.live.statistics import NO_KEY

PRIOR_CONVERSIONS_RANGE = (0.1, 100.0)
# In a fit, an ad with so many conversions has half the say of a very large one.
HALF_SAY_CONVERSIONS = 3
# This keeps a handful of ads from proving anything, and orders without a value from a logarithm.
PENALTY, LOWEST_MEAN = 0.05, 0.001


class AttributeStep(BaseModel, frozen=True):
    """Says how an attribute's mean value changes the estimate from the coarser attributes.

    An attribute that tells nothing has two zeros, and one that acts apart from the others has a
    `weight` alone. A campaign within an advertiser also `replaces` what the advertiser has told.
    """

    attribute: str
    weight: float
    replaces: float


class Totals(NamedTuple):
    conversions: np.ndarray
    value: np.ndarray


class Values(BaseModel, frozen=True):
    usual: float
    """The mean value of a conversion."""
    most: float
    """A greater value counts as this, so that one mistyped order cannot move a bid."""
    prior_conversions: float = 1
    """The conversions after which an ad's own mean value counts as much as its prior."""
    steps: list[AttributeStep] | None = None
    """A version from before format 5 has none, and believes each attribute as it does the ad."""

    def expected(self, of_ads: Totals, by_attribute: Mapping[str, Totals]) -> np.ndarray:
        """Return each ad's value for a conversion, in the log's currency."""
        worth, levels = np.ones(len(of_ads.value), np.float32), [of_ads]
        if self.steps is None:
            levels = _largest_first([of_ads, *by_attribute.values()])
        elif self.steps:
            estimates = np.zeros_like(worth)
            for step in self.steps:
                terms = _terms(by_attribute[step.attribute], estimates)
                estimates = estimates + step.weight * terms[0] + step.replaces * terms[1]
            worth = np.exp(estimates)
        prior = self.prior_conversions
        for level in levels:
            worth = (level.value + prior * worth) / (level.conversions + prior)
        return np.minimum(worth * self.usual, self.most)

    def fitted(self, ads: pd.DataFrame, hashes: Mapping[str, np.ndarray]) -> "Values":
        """Fit the steps and the prior's weight. No ad's own orders enter its attributes' means.

        `ads` has `rows`, `conversions`, and the sums `value` and `squares`. `hashes` has the
        [ads, values] of each attribute.
        """
        of_ads = Totals(ads["conversions"].to_numpy(), ads["value"].to_numpy())
        steps, estimates = [], np.zeros(len(ads))
        for name in sorted(hashes, key=lambda name: len(np.unique(hashes[name]))):
            terms = _terms(_of_other_ads(hashes[name], of_ads), estimates)
            weight, replaces = _likeliest(np.stack(terms), estimates, of_ads).round(4).tolist()
            estimates = estimates + weight * terms[0] + replaces * terms[1]
            if weight or replaces:
                steps.append(AttributeStep(attribute=name, weight=weight, replaces=replaces))
        prior = float(f"{_prior_conversions(ads, np.exp(estimates)):.4g}")
        return self.model_copy(update={"steps": steps, "prior_conversions": prior})


def _terms(totals: Totals, estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what a step's `weight` and `replaces` multiply. A value without orders has zeros."""
    certainty = totals.conversions / (totals.conversions + 1)
    mean = totals.value / np.maximum(totals.conversions, 1e-9)
    return certainty * np.log(np.maximum(mean, LOWEST_MEAN)), -certainty * estimates


def _of_other_ads(hashes: np.ndarray, of_ads: Totals) -> Totals:
    value = pd.factorize(hashes.ravel())[0]

    def of_others(amounts: np.ndarray) -> np.ndarray:
        sums = np.bincount(value, amounts.repeat(hashes.shape[1]))[value].reshape(hashes.shape)
        return ((sums - amounts[:, None]) * (hashes != NO_KEY)).sum(axis=1).clip(min=0)

    return Totals(*map(of_others, of_ads))


def _likeliest(terms: np.ndarray, estimates: np.ndarray, of_ads: Totals) -> np.ndarray:
    """Fit a gamma regression, which aims at the mean and minds cheap and dear ads alike."""
    say = of_ads.conversions / (of_ads.conversions + HALF_SAY_CONVERSIONS)
    means = of_ads.value / of_ads.conversions

    def loss_and_gradient(tried: np.ndarray) -> tuple[float, np.ndarray]:
        logarithms = estimates + tried @ terms
        ratios = means * np.exp(-logarithms)
        loss = say @ (ratios + logarithms) + PENALTY * tried @ tried
        return loss, terms @ (say * (1 - ratios)) + 2 * PENALTY * tried

    return minimize(loss_and_gradient, np.zeros(2), jac=True, bounds=[(0, 1.2), (0, 1)]).x


def _prior_conversions(ads: pd.DataFrame, priors: np.ndarray) -> float:
    """Return the variance of values within an ad, over that of the ads around their priors."""
    conversions, value = ads["conversions"], ads["value"] / priors
    scatter = ads["squares"] / priors**2 - value**2 / conversions
    within = scatter.sum() / max(ads["rows"].sum() - len(ads), 1)
    misses = (value - conversions) ** 2 / conversions
    between = (misses.sum() - len(ads) * within) / conversions.sum()
    return float(np.clip(within / between if between > 0 else np.inf, *PRIOR_CONVERSIONS_RANGE))


def _largest_first(levels: list[Totals]) -> list[Totals]:
    """Order each ad's totals by their conversions."""
    stacked = np.array(levels)  # [levels, 2, ads]
    order = np.argsort(-stacked[:, :1], axis=0, kind="stable")
    return [Totals(*level) for level in np.take_along_axis(stacked, order, axis=0)]
