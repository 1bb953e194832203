"""Forecasts a rate of each ad for the next week, from its results and those of its group."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gace_core.advice.groups import total_of_own_group
from gace_core.advice.posterior import (
    AGES,
    DAYS,
    OWN_BASIS,
    STEP_DAYS,
    STEPS,
    TREND,
    Coefficient,
    Panel,
    Posterior,
    Spreads,
    Terms,
)
from gace_core.advice.variances import OWN_PARTS, Variances
from gace_core.storage.formats import WEEK_DAYS

DRAWS = 1000
# A range holds the true value in nine cases of ten.
RANGE_DEVIATIONS = float(ndtri(0.95))
# The mean of the next week's days lies so many weeks ahead. It has drifted as far as so many steps.
WEEKS_AHEAD = (WEEK_DAYS + 1) / 2 / WEEK_DAYS
STEPS_AHEAD = np.square(np.arange(1, WEEK_DAYS + 1) / WEEK_DAYS).sum() / STEP_DAYS
# An ad's past, against which it may have worn out, is this oldest share of its days.
PAST_SHARE = 1 / 3
# An ad is wearing out if it has very likely lost this share, and mostly unlike its group.
WORN_SHARE = 0.15
# These are the hits that an ad's and a page's usual rate are worth, where the two are told apart.
AD_PRIOR_HITS = 5
PAGE_PRIOR_HITS = 1
PAGE_ROUNDS = 20
ACCOUNT_LEVEL_DEVIATION = 1.0
SPENDING = "spending"


class Covariate(NamedTuple):
    values: np.ndarray
    """[ads, 1] if they last, or [ads, DAYS] if they are 0 next week."""
    coefficient: Coefficient


class Rates(NamedTuple):
    """The logarithm of each ad's rate, as a normal distribution, and what else bears on it."""

    centre: np.ndarray
    deviation: np.ndarray
    draws: np.ndarray
    """[ads, DRAWS]. Within one draw, ads share what is uncertain about their group and account."""
    change: np.ndarray
    """What the logarithm has gained since the ad's past."""
    change_deviation: np.ndarray
    own_change: np.ndarray
    """The part of that which its group does not share."""
    saturation: np.ndarray
    """The logarithm loses so much for each unit that the budget's logarithm gains."""
    saturation_deviation: np.ndarray
    dispersion: np.ndarray
    """The variance that counting gives to hits, over their mean."""
    page_factor: np.ndarray
    """The rate on the ad's own pages, over that on its group's, for which all else holds."""

    @property
    def expected(self) -> np.ndarray:
        return np.exp(self.centre + self.deviation**2 / 2)

    @property
    def is_wearing_out(self) -> np.ndarray:
        surely_lost = -np.expm1(self.change + RANGE_DEVIATIONS * self.change_deviation)
        return (surely_lost > WORN_SHARE) & (self.own_change < self.change / 2)

    def range(self, widening: np.ndarray | float = 1) -> tuple[np.ndarray, np.ndarray]:
        reach = RANGE_DEVIATIONS * widening * self.deviation
        return np.exp(self.centre - reach), np.exp(self.centre + reach)

    def take(self, ads: np.ndarray) -> "Rates":
        return Rates(*(column[ads] for column in self))

    def where(self, is_kept: np.ndarray, other: "Rates") -> "Rates":
        pairs = zip(self, other, strict=True)
        return Rates(*(np.where(is_kept, kept.T, other.T).T for kept, other in pairs))

    def times(self, per_hit: "Rates") -> "Rates":
        """Return the rate of what this one's hits go on to bring."""
        return Rates(
            centre=self.centre + per_hit.centre,
            deviation=np.hypot(self.deviation, per_hit.deviation),
            draws=self.draws + per_hit.draws,
            change=self.change + per_hit.change,
            change_deviation=np.hypot(self.change_deviation, per_hit.change_deviation),
            own_change=self.own_change + per_hit.own_change,
            saturation=self.saturation + per_hit.saturation,
            saturation_deviation=np.hypot(self.saturation_deviation, per_hit.saturation_deviation),
            dispersion=self.dispersion * per_hit.expected + per_hit.dispersion,
            page_factor=self.page_factor * per_hit.page_factor,
        )

    def scaled(self, factor: float) -> "Rates":
        moved = self.moved(self.centre + np.log(factor))
        return moved._replace(dispersion=self.dispersion * factor)

    def moved(self, centre: np.ndarray) -> "Rates":
        return self._replace(centre=centre, draws=self.draws + (centre - self.centre)[:, None])

    def widened(self, factor: float) -> "Rates":
        """The expected rates stay as they are."""
        draws = self.centre[:, None] + factor * (self.draws - self.centre[:, None])
        wider = self._replace(deviation=factor * self.deviation, draws=draws)
        return wider.moved(self.centre - (wider.deviation**2 - self.deviation**2) / 2)


def by_day(cells: pd.DataFrame, amounts: pd.Series | np.ndarray, ads: int) -> np.ndarray:
    """Return [ads, DAYS]: the sums by the cells' `ad` and `age`."""
    places = cells["ad"].to_numpy() * DAYS + cells["age"].to_numpy().clip(max=DAYS - 1)
    return np.bincount(places, np.nan_to_num(amounts), ads * DAYS).reshape(ads, DAYS)


def fit_rates(
    group: np.ndarray,
    cells: pd.DataFrame,
    covariates: Mapping[str, Covariate],
    variances: Variances,
    random: np.random.Generator,
) -> Rates:
    """`group` gives each ad's as a number, in rising order from 0.

    `cells` has `ad`, which is a place in that, and `age`, `trials`, `hits` and `page`. Rates allow
    for the pages that are told apart there.
    """
    cells, ads = cells[cells["trials"] > 0], len(group)
    trials = by_day(cells, cells["trials"] * _page_factors(group, cells), ads)
    hits = by_day(cells, cells["hits"].clip(lower=0), ads)
    usual = np.log((hits.sum() + 0.5) / (trials.sum() or 1))
    level = Covariate(np.ones((ads, 1)), Coefficient(usual, ACCOUNT_LEVEL_DEVIATION))
    covariates = {"level": level, **covariates}
    on_days = [np.broadcast_to(one.values, hits.shape) for one in covariates.values()]
    coefficients = [one.coefficient for one in covariates.values()]
    panel = Panel(group, hits, trials, np.stack(on_days, axis=2), coefficients)
    posterior, spreads = variances.fitted(panel)

    ahead = [one.values[:, 0] * (one.values.shape[1] == 1) for one in covariates.values()]
    centre, deviation, draws = _next_week(
        posterior, spreads, variances, np.column_stack(ahead), random
    )
    change, change_deviation, own_change = _changes(posterior)
    is_spending = np.array([name == SPENDING for name in covariates])
    doubt = np.sqrt(is_spending @ posterior.coefficient_covariance.diagonal())
    plain_trials = np.bincount(cells["ad"], cells["trials"], ads)
    return Rates(
        centre=centre,
        deviation=deviation,
        draws=draws,
        change=change,
        change_deviation=change_deviation,
        own_change=own_change,
        saturation=np.full(ads, -posterior.coefficients @ is_spending),
        saturation_deviation=np.full(ads, doubt),
        dispersion=np.full(ads, spreads.dispersion),
        page_factor=np.divide(trials.sum(1), plain_trials, np.ones(ads), where=plain_trials > 0),
    )


def _page_factors(group: np.ndarray, cells: pd.DataFrame) -> np.ndarray:
    """Return the rate of each cell's page over that of its group, for one and the same ad."""
    if cells["page"].nunique() < 2:
        return np.ones(len(cells))
    ad, hits, trials = (cells[name].to_numpy() for name in ("ad", "hits", "trials"))
    page = cells.groupby([group[ad], cells["page"]]).ngroup().to_numpy()
    group_trials = total_of_own_group(group[ad], trials)
    due = trials * total_of_own_group(group[ad], hits) / group_trials
    page_hits = total_of_own_group(page, hits) + PAGE_PRIOR_HITS
    ad_hits = total_of_own_group(ad, hits) + AD_PRIOR_HITS
    of_ad = np.ones(len(cells))
    for _ in range(PAGE_ROUNDS):
        of_page = page_hits / (total_of_own_group(page, due * of_ad) + PAGE_PRIOR_HITS)
        of_ad = ad_hits / (total_of_own_group(ad, due * of_page) + AD_PRIOR_HITS)
    return of_page * group_trials / total_of_own_group(group[ad], trials * of_page)


def _next_week(
    posterior: Posterior,
    spreads: Spreads,
    variances: Variances,
    covariates: np.ndarray,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the centres of the next week's rates, their deviations, and draws."""
    group, of_ads = posterior.panel.group, OWN_BASIS[0].copy()
    of_ads[TREND] += WEEKS_AHEAD
    of_groups = np.pad(of_ads, (0, DAYS))

    def forecast(terms: Terms) -> np.ndarray:
        return of_ads @ terms.of_ads + (of_groups @ terms.of_groups)[group]

    centre = forecast(Terms(posterior.of_ads[..., None], posterior.of_groups[..., None]))[:, 0]
    centre += covariates @ posterior.coefficients
    alone, shared = posterior.uncertainty_of(np.tile(of_ads, (len(group), 1)), of_groups)
    own_drift = STEPS_AHEAD * spreads.of_ads[:, STEPS].mean(axis=1) + spreads.noise / WEEK_DAYS
    group_drift = STEPS_AHEAD * variances.values["group_step"] + variances.values["day"] / WEEK_DAYS
    shared = np.column_stack([shared, np.full(len(group), np.sqrt(group_drift))])

    draws = random.standard_normal((len(group), DRAWS), np.float32)
    alone = np.sqrt(alone**2 + own_drift)
    draws *= alone[:, None]
    for ads in posterior.panel.members:
        # A small group needs no more random numbers than it has ads.
        sources = shared[ads]
        if len(sources) < sources.shape[1]:
            sources = np.transpose(np.linalg.qr(sources.T, "r"))
        draws[ads] += sources @ random.standard_normal((sources.shape[1], DRAWS), np.float32)

    root = np.linalg.cholesky(posterior.coefficient_covariance)
    by_coefficient = (covariates - forecast(posterior.offsetting)) @ root
    # If ads differ less than it seems, then all their differences are smaller together.
    pulls = np.zeros((*posterior.of_ads.shape, len(OWN_PARTS)))
    for at, part in enumerate(OWN_PARTS.values()):
        pulls[:, part, at] = (posterior.of_ads / spreads.of_ads)[:, part]
    unpulled = np.zeros((*posterior.of_groups.shape, len(OWN_PARTS)))
    by_variance = forecast(posterior.solve(Terms(pulls, unpulled)))
    errors = random.normal(
        0, [variances.doubts[name] for name in OWN_PARTS], (DRAWS, len(OWN_PARTS))
    ).clip(-1, 1)
    draws += by_coefficient @ random.standard_normal((len(root), DRAWS))
    draws += by_variance @ errors.T + centre[:, None]
    sources = np.column_stack([alone, shared, by_coefficient, by_variance * errors.std(axis=0)])
    return centre, np.linalg.norm(sources, axis=1), draws


def _changes(posterior: Posterior) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the figures of `Rates` on what has changed. An ad younger than a week has no past."""
    panel = posterior.panel
    oldest = (AGES * (panel.trials > 0)).max(axis=1, keepdims=True)
    past = panel.trials * ((1 - PAST_SHARE) * oldest <= AGES) * (oldest >= WEEK_DAYS)
    shares = past / past.sum(axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
    of_ads = shares @ (OWN_BASIS[0] - OWN_BASIS)
    of_groups = np.pad(of_ads, ((0, 0), (0, DAYS)))
    alone, shared = posterior.uncertainty_of(of_ads, of_groups)
    own_change = (of_ads * posterior.of_ads).sum(axis=1)
    change = own_change + (of_groups * posterior.of_groups[panel.group]).sum(axis=1)
    return change, np.hypot(alone, np.linalg.norm(shared, axis=1)), own_change
