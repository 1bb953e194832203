"""Sums a day's scored rows into cells, whose rows lie in the same slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gace_core.model.live.slices import (
    AGE,
    BANDED,
    IMPRESSION_EDGES,
    IMPRESSIONS,
    SCORE,
    columns_with,
    slice_in_words,
)
from gace_core.model.live.statistics import AD, NO_KEY, ODD, PAGE
from gace_core.model.measures import NO_GROUP, Band, Scored, standard_error

# `expected` is by the uncorrected scores, and `served` by the corrected ones. `variance` is that of
# the real results. The last two are plain counts, while in the others a large ad weighs less.
SUMS = ("trials", "real", "expected", "served", "variance", "all_real", "all_served")
TRIALS, REAL, EXPECTED, SERVED, VARIANCE, ALL_REAL, ALL_SERVED = range(len(SUMS))
# On the logarithmic scale, an ad's and a user's rate on one day vary so much around their scores.
AD_VARIANCE, USER_VARIANCE = 0.02, 0.1
# An unshown ad's rate varies so much around its score. Its clicks then narrow that down.
UNSHOWN_VARIANCE = 0.3
# Of a day's ads, and of its values of an attribute, so many of the largest are slices.
MOST_VALUES = 1000
# Towards its bands, an ad's day counts as at most so many standard deviations off.
MOST_DEVIATIONS = 2
# Beyond so many, its own uncertainty included, it is an outlier.
OUTLIER_DEVIATIONS = 3
RATE_MARGIN = 1e-6
# With so many expected results, half of a page's miss on a day is laid to the page.
PAGE_PRIOR = 20


@dataclass(frozen=True)
class Cells:
    day: np.ndarray
    places: np.ndarray
    """[cells, columns], as from `places_of`."""
    sums: np.ndarray
    """[cells, SUMS]"""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    @classmethod
    def of_day(
        cls, day: int, rows: Scored, places: np.ndarray, served: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Return the cells of rows with uncorrected scores, and one row of each."""
        sums = _row_sums(rows, served)
        places = places.copy()
        for column in places.T[columns_with([]).index(AD) :]:
            _keep_largest(column, sums[:, EXPECTED])
        return cls(np.full(len(sums), day), places, sums)._merged()

    @property
    def rates(self) -> np.ndarray:
        """Return the expected ones, far enough from 0 and 1 to have a logit."""
        rates = self.sums[:, EXPECTED] / self.sums[:, TRIALS].clip(min=RATE_MARGIN)
        return rates.clip(RATE_MARGIN, 1 - RATE_MARGIN)

    @property
    def dispersion(self) -> np.ndarray:
        """Return the variance of the results over that of coin tosses.

        It must not come from the `rates`, or an ad that is never clicked would seem to be known a
        thousand times better than its rows tell.
        """
        tosses = self.sums[:, EXPECTED] * (1 - self.rates)
        variance = self.sums[:, VARIANCE]
        return np.divide(
            variance, tosses, np.ones(len(tosses)), where=(tosses > 0) & (variance > 0)
        )

    def _merged(self) -> tuple[Self, np.ndarray]:
        """Add up those of one day's cells that have the same places."""
        cell, distinct = pd.factorize(self.places @ np.cumprod(np.full(self.places.shape[1], ODD)))
        members = np.empty(len(distinct), int)
        members[cell] = np.arange(len(cell))
        totals = np.column_stack([np.bincount(cell, column) for column in self.sums.T])
        return type(self)(self.day[members], self.places[members], totals), members

    def by_bands(self) -> Self:
        """Return one day's cells with the BANDED columns alone. No page or ad moves those far."""
        ads, sums = self.places[:, columns_with([]).index(AD)], self.sums.copy()
        pages = self.places[:, columns_with([]).index(PAGE)]
        real, expected = (_totals(pages, sums[:, at]) + PAGE_PRIOR for at in (REAL, EXPECTED))
        sums[:, [EXPECTED, VARIANCE]] *= (real / expected)[:, None]
        real, expected, variance = (_totals(ads, sums[:, at]) for at in (REAL, EXPECTED, VARIANCE))
        limit = np.where(ads == NO_KEY, np.inf, MOST_DEVIATIONS * np.sqrt(variance) + 1)
        excess = real - real.clip(expected - limit, expected + limit)
        sums[:, REAL] -= excess * sums[:, EXPECTED] / expected.clip(min=np.finfo(float).tiny)
        sums[:, : VARIANCE + 1] *= self._say_in_bands(ads)[:, None]
        return type(self)(self.day, self.places[:, : len(BANDED)], sums)._merged()[0]

    def _say_in_bands(self, ads: np.ndarray) -> np.ndarray:
        """A young ad's clicks tell mostly of that ad, and little of the next one in its band."""
        bands = self.places[:, BANDED.index(IMPRESSIONS)]
        clicks_so_far = np.r_[0, IMPRESSION_EDGES][bands.astype(int)] * self.rates
        # The last band has no end, so its ads are taken to be known.
        variance = (bands < len(IMPRESSION_EDGES)) / (1 / UNSHOWN_VARIANCE + clicks_so_far)
        real, expected = (
            _totals(ads * ODD + bands, self.sums[:, at] / self.dispersion.clip(min=1))
            for at in (REAL, EXPECTED)
        )
        say = 1 / (1 + variance * expected)
        # The further an outlier lies, the less it says.
        squared_deviations = np.square(real - expected) * say / (expected + 1)
        say /= np.maximum(squared_deviations / OUTLIER_DEVIATIONS**2, 1)
        return np.where(ads == NO_KEY, 1, say)

    def bands(self) -> list[Band]:
        """Return how the served scores have fared in each band."""
        real, served = self.sums[:, ALL_REAL], self.sums[:, ALL_SERVED]
        ads, bands = self.places[:, columns_with([]).index(AD)], []
        for name in (IMPRESSIONS, AGE, SCORE):
            numbers = self.places[:, BANDED.index(name)]
            # The unshown ads are the first band of both.
            for band in np.unique(numbers[numbers > 0] if name == AGE else numbers).tolist():
                is_in = numbers == band
                error = standard_error(
                    real[is_in], served[is_in], served[is_in].sum(), [ads[is_in]]
                )
                words = slice_in_words(name, band, band, "")
                bands.append(
                    Band(
                        name=words,
                        real=real[is_in].sum(),
                        predicted=served[is_in].sum(),
                        error=error,
                    )
                )
        return bands


def _row_sums(rows: Scored, served: np.ndarray) -> np.ndarray:
    """Return [rows, SUMS]. However large one ad or one user is, its word has a limited weight."""
    expected = rows.impressions * rows.chance
    of_ad = _totals(rows.ad, expected * rows.thinning)
    of_user = (_totals(rows.user, expected) - expected) * (rows.user != NO_GROUP)
    # Both are the variance of the group's results over that of coin tosses.
    ad_factor = 1 + AD_VARIANCE * of_ad
    user_factor = 1 + USER_VARIANCE * of_user * (1 - rows.chance)
    weight = rows.weight / ad_factor
    variance = rows.variance * user_factor / ad_factor
    trials = rows.impressions * np.maximum(rows.exposure, rows.chance)
    as_served = rows.impressions * np.minimum(served * rows.exposure, 1)
    weighted = (weight * counts for counts in (trials, rows.click, expected, as_served))
    return np.column_stack([*weighted, variance, rows.clicks, rows.weight * as_served])


def _totals(keys: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return for each row the sum over the rows with its key."""
    group, _ = pd.factorize(keys)
    return np.bincount(group, amounts)[group]


def _keep_largest(hashes: np.ndarray, expected: np.ndarray) -> None:
    value, distinct = pd.factorize(hashes)
    if len(distinct) > MOST_VALUES:
        sizes = np.bincount(value, expected)
        hashes[sizes[value] <= np.sort(sizes)[-MOST_VALUES - 1]] = NO_KEY
