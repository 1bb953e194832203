"""Predicts what a conversion is worth, from the ad's own orders and from those of its attributes.

Sums and estimates are in usual values, so 1 is the mean of the whole log. As in insurance, one
large order counts only up to a limit, and a loading on all small ads makes up for the excess.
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
# The dearest of n orders counts as at most 3 + n / 10 times the mean of the others.
LIMIT, LIMIT_PER_CONVERSION = 3, 0.1
# Among those others, the prior counts as so many conversions.
PRIOR_AMONG_OTHERS = 0.3
# An ad with so many conversions bears half the loading, because it loses less to the limit.
HALF_LOADING_CONVERSIONS = 20
MOST_LOADING = 0.5
TINY = 1e-12


class Terms(NamedTuple):
    """Holds what the three numbers of an `AttributeStep` multiply."""

    each: np.ndarray
    replaced: np.ndarray
    joint: np.ndarray


class AttributeStep(BaseModel, frozen=True):
    """Says how an attribute's mean value changes the estimate from the coarser attributes.

    An attribute that tells nothing has only zeros, and one that acts apart from the others has a
    `weight` alone. A campaign within an advertiser also `replaces` what the advertiser has told.
    Tags that tell different things each act with the `weight`. Those that tell the same thing
    share the `joint_weight`, however many of them an ad has.
    """

    attribute: str
    weight: float
    replaces: float
    joint_weight: float = 0

    def applied(self, estimates: np.ndarray, terms: Terms) -> np.ndarray:
        told = self.weight * terms.each + self.replaces * terms.replaced
        return estimates + (told + self.joint_weight * terms.joint if self.joint_weight else told)


class Totals(NamedTuple):
    """Sums over rows, each of which has c conversions of the mean value v."""

    conversions: np.ndarray  # c
    value: np.ndarray  # c v
    squares: np.ndarray  # c v²
    row_squares: np.ndarray  # (c v)²

    def dearest_row(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the most that one row can hold, as its conversions and their value together.

        This is Samuelson's inequality. It is nearly exact for a row that dwarfs the others, since
        that row then makes up both sums of squares.
        """
        conversions = np.maximum(self.conversions, TINY)
        of_row = np.minimum(self.row_squares / np.maximum(self.squares, TINY), conversions)
        mean = self.value / conversions
        variance = np.maximum(self.squares / conversions - mean * mean, 0)
        value = of_row * mean + np.sqrt(variance * of_row * (conversions - of_row))
        return of_row, np.minimum(value, self.value)

    def limited_value(self, priors: np.ndarray) -> np.ndarray:
        """Return the value, less what the dearest row has beyond its limit.

        A second dear row raises the others' mean, and with it the limit.
        """
        of_row, dearest = self.dearest_row()
        others = self.value - dearest
        mean = (others + PRIOR_AMONG_OTHERS * priors) / (
            self.conversions - of_row + PRIOR_AMONG_OTHERS
        )
        return np.minimum(self.value, others + of_row * mean * _limit(self.conversions))


class Values(BaseModel, frozen=True):
    usual: float
    """The mean value of a conversion."""
    most: float
    """A greater value counts as this, so that one mistyped order cannot move a bid."""
    prior_conversions: float = 1
    """The conversions after which an ad's own mean value counts as much as its prior."""
    steps: list[AttributeStep] | None = None
    """A version from before format 5 has none, and believes each attribute as it does the ad."""
    prior_scale: float = 1
    """This makes the priors right on average, which limits and logarithms leave too low."""
    loading: float = 0
    """The share by which small ads' values are raised, for what the limit takes from them."""

    def expected(self, of_ads: Totals, by_attribute: Mapping[str, Totals]) -> np.ndarray:
        """Return each ad's value for a conversion, in the log's currency.

        The totals of an attribute are [values, ads], with several values only for tags.
        """
        estimates = np.zeros_like(of_ads.value)
        for step in self.steps or []:
            estimates = step.applied(estimates, _terms(by_attribute[step.attribute], estimates))
        worth = _credible(of_ads, self.prior_scale * np.exp(estimates), self.prior_conversions)
        if self.loading:
            worth *= 1 + self.loading * _share_of_loading(of_ads.conversions)
        return np.minimum(worth * self.usual, self.most)

    def expected_before_format_5(self, conversions: np.ndarray, value: np.ndarray) -> np.ndarray:
        """Take each key's mean for the prior of the next smaller one. The sums are [keys, ads]."""
        order = np.argsort(-conversions, axis=0, kind="stable")
        worth, prior = np.ones(value.shape[1], np.float32), self.prior_conversions
        levels = (np.take_along_axis(sums, order, axis=0) for sums in (conversions, value))
        for count, total in zip(*levels, strict=True):
            worth = (total + prior * worth) / (count + prior)
        return np.minimum(worth * self.usual, self.most)

    def fitted(self, ads: pd.DataFrame, hashes: Mapping[str, np.ndarray]) -> "Values":
        """Fit all but `usual` and `most`. No ad's own orders enter its attributes' means.

        `ads` has `rows` and the sums of `Totals`. `hashes` has the [ads, values] of each attribute.
        """
        of_ads = Totals(*(ads[name].to_numpy() for name in Totals._fields))
        steps, estimates = [], np.zeros(len(ads))
        for name in sorted(hashes, key=lambda name: len(np.unique(hashes[name]))):
            terms = _terms(_of_other_ads(hashes[name], of_ads), estimates)
            weight, replaces, joint = _likeliest(terms, estimates, of_ads).round(4).tolist()
            step = AttributeStep(
                attribute=name, weight=weight, replaces=replaces, joint_weight=joint
            )
            estimates = step.applied(estimates, terms)
            if weight or replaces or joint:
                steps.append(step)
        scale = _prior_scale(of_ads, np.exp(estimates))
        priors = scale * np.exp(estimates)
        prior_conversions = _prior_conversions(of_ads, priors, ads["rows"].sum())
        numbers = {
            "prior_scale": scale,
            "prior_conversions": prior_conversions,
            "loading": _loading(of_ads, priors, prior_conversions),
        }
        rounded = {name: float(f"{number:.4g}") for name, number in numbers.items()}
        return self.model_copy(update={"steps": steps, **rounded})


def capped_in_sql(most: float) -> str:
    """Return SQL for a row's `value`, held between 0 and `most`. A missing one becomes 0."""
    return f"least(greatest(value, 0D), {most!r}D)"


def _limit(conversions: np.ndarray) -> np.ndarray:
    """Return a limit that outgrows the dearest order, so a large ad's orders all count in full."""
    return LIMIT + LIMIT_PER_CONVERSION * conversions


def _credible(of_ads: Totals, priors: np.ndarray, prior_conversions: float) -> np.ndarray:
    """Return Bühlmann's credibility estimate, from the limited value."""
    value = of_ads.limited_value(priors) + prior_conversions * priors
    return value / (of_ads.conversions + prior_conversions)


def _share_of_loading(conversions: np.ndarray) -> np.ndarray:
    """An ad without orders loses nothing to the limit, and a large one hardly anything."""
    fading = HALF_LOADING_CONVERSIONS / (conversions + HALF_LOADING_CONVERSIONS)
    return fading * conversions / (conversions + 1)


def _terms(totals: Totals, estimates: np.ndarray) -> Terms:
    """Return the terms for totals of [values, ads]. A value without orders has zeros."""
    certainty = totals.conversions / (totals.conversions + 1)
    mean = totals.limited_value(np.exp(estimates)) / np.maximum(totals.conversions, TINY)
    told = certainty * np.log(np.maximum(mean, LOWEST_MEAN))
    if len(told) == 1:
        return Terms(told[0], -certainty[0] * estimates, np.zeros_like(estimates))
    each = told.sum(axis=0)
    joint = each / np.maximum(certainty.sum(axis=0), 1)
    return Terms(each, -certainty.max(axis=0) * estimates, joint)


def _of_other_ads(hashes: np.ndarray, of_ads: Totals) -> Totals:
    value = pd.factorize(hashes.ravel())[0]

    def of_others(amounts: np.ndarray) -> np.ndarray:
        sums = np.bincount(value, amounts.repeat(hashes.shape[1]))[value].reshape(hashes.shape)
        return ((sums - amounts[:, None]) * (hashes != NO_KEY)).clip(min=0).T

    return Totals(*map(of_others, of_ads))


def _say(of_ads: Totals) -> np.ndarray:
    return of_ads.conversions / (of_ads.conversions + HALF_SAY_CONVERSIONS)


def _likeliest(terms: Terms, estimates: np.ndarray, of_ads: Totals) -> np.ndarray:
    """Fit a gamma regression, which aims at the mean and minds cheap and dear ads alike."""
    say, matrix = _say(of_ads), np.stack(terms)
    means = of_ads.value / of_ads.conversions

    def loss_and_gradient(tried: np.ndarray) -> tuple[float, np.ndarray]:
        logarithms = estimates + tried @ matrix
        ratios = means * np.exp(-logarithms)
        loss = say @ (ratios + logarithms) + PENALTY * tried @ tried
        return loss, matrix @ (say * (1 - ratios)) + 2 * PENALTY * tried

    bounds = [(0, 1.2), (0, 1), (0, 1.2)]
    return minimize(loss_and_gradient, np.zeros(len(terms)), jac=True, bounds=bounds).x


def _prior_scale(of_ads: Totals, priors: np.ndarray) -> float:
    """Return that regression's intercept. One ad's part in it is limited as one order's is."""
    say = _say(of_ads)
    ratios = of_ads.value / of_ads.conversions / priors
    limited = np.minimum(say * ratios, _limit(say.sum()))
    # One made-up ad that meets its prior keeps the scale above zero.
    return float((limited.sum() + 1) / (say.sum() + 1))


def _prior_conversions(of_ads: Totals, priors: np.ndarray, rows: int) -> float:
    """Return the variance of values within an ad, over that of the ads around their priors.

    Both are those of the limited values, or a few large orders would discredit every ad's own.
    """
    conversions = of_ads.conversions
    limited = of_ads.limited_value(priors)
    of_row, dearest = of_ads.dearest_row()
    kept = dearest - (of_ads.value - limited)
    squares = of_ads.squares - (dearest**2 - kept**2) / np.maximum(of_row, TINY)
    value = limited / priors
    scatter = squares / priors**2 - value**2 / conversions
    within = scatter.sum() / max(rows - len(priors), 1)
    misses = (value - conversions) ** 2 / conversions
    between = (misses.sum() - len(priors) * within) / conversions.sum()
    return float(np.clip(within / between if between > 0 else np.inf, *PRIOR_CONVERSIONS_RANGE))


def _loading(of_ads: Totals, priors: np.ndarray, prior_conversions: float) -> float:
    """Return the loading with which the ads' conversions are worth as much as without the limit."""
    conversions = of_ads.conversions
    lost = (of_ads.value - of_ads.limited_value(priors)) / (conversions + prior_conversions)
    borne = _credible(of_ads, priors, prior_conversions) * _share_of_loading(conversions)
    return float(min(conversions @ lost / (conversions @ borne), MOST_LOADING))
