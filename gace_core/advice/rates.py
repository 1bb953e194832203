"""Estimates each ad's true rate from its results and those of its group.

A cell is one ad's results on one page and day. The logarithm of its rate is the sum of the group's
level, effects of the page and the day within that group, the ad's prior and the ad's own effect.
So an ad gets no credit for having run on good days. The posterior is taken as normal at its mode.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

DRAWS = 2000
# Pages and days may differ widely, so that ads are compared mostly where they ran side by side.
PAGE_VARIANCE, DAY_VARIANCE = 1.0, 0.5
# The smaller pages of a group share one effect.
MOST_PAGES = 30
# How far the levels of groups vary until the account has told, and what that guess is worth.
USUAL_LEVEL_VARIANCE, PRIOR_GROUPS = 0.25, 3
# The variance of ads' effects that training found is worth so many well-measured ads.
PRIOR_ADS = 10
# Recent results may weaken the priors, but the drafts keep their order.
SLOPE_VARIANCE, LEAST_SLOPE = 0.1, 0.1
SAMPLED_GROUPS, ROUNDS, NEWTON_STEPS = 200, 4, 50
# A range holds the true value in nine cases of ten.
RANGE_DEVIATIONS = float(ndtri(0.95))


class Rates(NamedTuple):
    """The logarithm of each ad's rate, as a normal distribution."""

    centre: np.ndarray
    deviation: np.ndarray
    draws: np.ndarray
    """[ads, DRAWS]. Within one draw, a group's ads share what is uncertain about the group."""

    @property
    def expected(self) -> np.ndarray:
        return np.exp(self.centre + self.deviation**2 / 2)

    def range(self, widening: np.ndarray | float = 1) -> tuple[np.ndarray, np.ndarray]:
        reach = RANGE_DEVIATIONS * widening * self.deviation
        return np.exp(self.centre - reach), np.exp(self.centre + reach)

    def times(self, other: "Rates") -> "Rates":
        deviation = np.hypot(self.deviation, other.deviation)
        return Rates(self.centre + other.centre, deviation, self.draws + other.draws)


@dataclass(frozen=True)
class Account:
    """The level and the variances that all groups have in common."""

    level: float
    level_variance: float
    ad_variance: float
    slope: float = 1
    """The share of a difference between two priors that the results bear out."""
    noise: float = 0
    """The variance of a cell's rate around its ad's, which more impressions do not reduce."""


@dataclass(frozen=True)
class Group:
    rows: np.ndarray
    """The places of its ads among all ads."""
    prior: np.ndarray
    ad: np.ndarray
    """This and the next three have one entry for each cell."""
    trials: np.ndarray
    hits: np.ndarray
    shared: np.ndarray
    """[cells, effects]: which of the group's effects each cell has. The first is its level."""
    variances: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, priors: np.ndarray, cells: np.ndarray) -> Self:
        """`cells` has the columns ad, page, day, trials and hits."""
        ad, page, day, trials, hits = cells.T
        columns, variances = [np.ones((len(cells), 1))], [0.0]
        for labels, most, variance in [
            (page, MOST_PAGES, PAGE_VARIANCE),
            (day, None, DAY_VARIANCE),
        ]:
            distinct, codes = np.unique(labels, return_inverse=True)
            if len(distinct) > 1:
                largest = np.argsort(-np.bincount(codes, trials), kind="stable")[:most]
                columns.append(codes[:, None] == largest)
                variances += [variance] * len(largest)
        shared = np.hstack(columns)
        return cls(
            rows, priors[rows], rows.searchsorted(ad), trials, hits, shared, np.array(variances)
        )


class Posterior:
    """One group's posterior, by Newton's method. Each step eliminates the ads' effects."""

    def __init__(self, group: Group, account: Account) -> None:
        self.group, self.account, ads = group, account, len(group.rows)
        variances = np.r_[account.level_variance, group.variances[1:]]
        self.shared, self.own = np.zeros(len(variances)), np.zeros(ads)
        self.prior = account.slope * group.prior
        for _ in range(NEWTON_STEPS):
            effects = group.shared @ self.shared + (self.prior + self.own)[group.ad]
            self.expected = group.trials * np.exp(account.level + effects)
            damping = 1 + account.noise * self.expected
            weights, errors = self.expected / damping, (group.hits - self.expected) / damping
            weighted, crossed = group.shared * weights[:, None], np.zeros((ads, len(variances)))
            np.add.at(crossed, group.ad, weighted)
            self.precision = crossed[:, 0] + 1 / account.ad_variance
            self.loadings = crossed / self.precision[:, None]
            self.covariance = np.linalg.inv(
                group.shared.T @ weighted + np.diag(1 / variances) - crossed.T @ self.loadings
            )
            of_ads = np.bincount(group.ad, errors, ads) - self.own / account.ad_variance
            of_shared = group.shared.T @ errors - self.shared / variances
            shared_step = self.covariance @ (of_shared - self.loadings.T @ of_ads)
            own_step = of_ads / self.precision - self.loadings @ shared_step
            largest = max(abs(shared_step).max(), abs(own_step).max())
            self.shared += shared_step / max(1, largest)
            self.own += own_step / max(1, largest)
            if largest < 1e-3:
                break

    @property
    def measured_ads(self) -> float:
        """Return how many ads' effects the results have settled, as a sum of shares."""
        through_group = ((self.loadings @ self.covariance) * self.loadings).sum(axis=1)
        return float((1 - (1 / self.precision + through_group) / self.account.ad_variance).sum())

    @property
    def slope_evidence(self) -> tuple[float, float]:
        """Return the likelihood's gradient and curvature in the slope, from within the group."""
        variance = self.account.ad_variance
        settled = 1 - 1 / (self.precision * variance)
        prior = self.group.prior - np.average(self.group.prior, weights=settled + 1e-9)
        return prior @ self.own / variance, np.square(prior) @ settled / variance

    def rates(self, is_wanted: np.ndarray, random: np.random.Generator) -> Rates:
        """Return them for the group's usual mix of pages and days."""
        group, mix, usual = self.group, np.ones(1), self.shared[0]
        if len(group.trials):
            shares = group.trials / group.trials.sum()
            mix, usual = shares @ group.shared, np.log(shares @ np.exp(group.shared @ self.shared))
        centre = (self.account.level + usual + self.prior + self.own)[is_wanted]
        loadings = (mix - self.loadings[is_wanted]) @ np.linalg.cholesky(self.covariance)
        alone = self.precision[is_wanted] ** -0.5
        draws = loadings @ random.standard_normal((len(mix), DRAWS))
        draws += centre[:, None] + alone[:, None] * random.standard_normal((len(centre), DRAWS))
        return Rates(centre, np.sqrt(np.square(loadings).sum(axis=1) + alone**2), draws)


def fit_rates(
    ads: pd.DataFrame,
    cells: pd.DataFrame,
    priors: np.ndarray,
    ad_variance: float,
    random: np.random.Generator,
) -> Rates:
    """Return the rates of the ads that are `is_compared`. Other ads tell of their `group`.

    `cells` has `ad`, which is a place in `ads`, and `page_id`, `day`, `trials` and `hits`.
    """
    cells = cells[cells["trials"] > 0]
    labels = [cells["ad"], *(pd.factorize(cells[name])[0] for name in ("page_id", "day"))]
    numbers = np.column_stack([*labels, cells["trials"], cells["hits"]]).astype(float)
    cells_of = cells.groupby(ads["group"].to_numpy()[cells["ad"]]).indices
    groups = [
        Group.of(rows, priors, numbers[cells_of.get(name, [])])
        for name, rows in ads.groupby("group").indices.items()
    ]
    account = _account([group for group in groups if len(group.ad)], ad_variance)
    is_wanted = ads["is_compared"].to_numpy()
    places, count = is_wanted.cumsum() - 1, is_wanted.sum()
    rates = Rates(np.empty(count), np.empty(count), np.empty((count, DRAWS), np.float32))
    for group in (group for group in groups if is_wanted[group.rows].any()):
        wanted = is_wanted[group.rows]
        for whole, part in zip(rates, Posterior(group, account).rates(wanted, random), strict=True):
            whole[places[group.rows[wanted]]] = part
    return rates


def _account(groups: list[Group], ad_variance: float) -> Account:
    """Fit what the groups share. A sample of them is enough for the variances within a group."""
    account = Account(*_levels(groups, ad_variance, 1), ad_variance)
    sample = groups[:: 1 + len(groups) // SAMPLED_GROUPS]
    for _ in range(ROUNDS):
        fits = [Posterior(group, account) for group in sample]
        squares = sum(np.square(fit.own).sum() for fit in fits) + PRIOR_ADS * ad_variance
        measured = sum(fit.measured_ads for fit in fits) + PRIOR_ADS
        gradient, curvature = np.sum([(0, 0), *(fit.slope_evidence for fit in fits)], axis=0)
        step = (gradient + (1 - account.slope) / SLOPE_VARIANCE) / (curvature + 1 / SLOPE_VARIANCE)
        slope, variance = float(np.clip(account.slope + step, LEAST_SLOPE, 1)), squares / measured
        account = Account(*_levels(groups, variance, slope), variance, slope, _noise(fits))
    return account


def _levels(groups: list[Group], ad_variance: float, slope: float) -> tuple[float, float]:
    """Return the mean of the groups' levels, and the variance of a further group's around it."""
    hits = np.array([group.hits.sum() for group in groups])
    trials = np.array([group.trials @ np.exp(slope * group.prior[group.ad]) for group in groups])
    sizes = np.array([len(np.unique(group.ad)) for group in groups])
    usual = (hits.sum() + 0.5) / (trials.sum() or 1)
    if not groups:
        return float(np.log(usual)), USUAL_LEVEL_VARIANCE
    levels = np.log((hits + 0.5) / (trials + 0.5 / usual)) - ad_variance / 2 * (1 - 1 / sizes)
    errors, variance = 1 / (hits + 0.5) + ad_variance / sizes, USUAL_LEVEL_VARIANCE
    for _ in range(10):
        shares = variance / (variance + errors)
        mean = np.average(levels, weights=shares)
        squares = np.square(shares * (levels - mean)).sum() + PRIOR_GROUPS * USUAL_LEVEL_VARIANCE
        variance = squares / (shares.sum() + PRIOR_GROUPS)
    return float(mean), float(variance * (1 + 1 / max(shares.sum(), 0.25)))


def _noise(fits: list[Posterior]) -> float:
    """Return how much more the cells vary than counting alone explains."""
    excess = size = 0.0
    for fit in fits:
        group = fit.group
        spare = len(group.ad) - len(np.unique(group.ad)) - len(group.variances) + 1
        if spare > 0:
            excess += (np.square(group.hits - fit.expected) / fit.expected).sum() - spare
            size += fit.expected.sum() * spare / len(group.ad)
    return max(0, excess / size) if size else 0
