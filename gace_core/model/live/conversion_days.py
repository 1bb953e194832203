"""Lays conversions that a report books on their own day to the days of the clicks before them.

A *series* is the rows of one ad in one place. A *step* is the report's day or hour.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from gace_core.model.live.usual_delays import LOG_PRIORS, MEAN_DAYS, PROMPT_SHARES


class Lags(NamedTuple):
    shares: np.ndarray
    """The share of a click's conversions that comes so many steps after it."""
    ran_before: bool
    """Whether the ads of the log's first step were running before it."""


@dataclass(frozen=True)
class Series:
    """The rows are sorted by series and step. The log's first step is 0."""

    series: np.ndarray
    step: np.ndarray
    clicks: np.ndarray
    conversions: np.ndarray

    @cached_property
    def _codes(self) -> np.ndarray:
        return self.series.astype(np.int64) << 32 | self.step

    def _at(self, column: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return what each row's series has in a column at other steps, or 0."""
        wanted = self._codes + (steps - self.step)
        places = self._codes.searchsorted(wanted).clip(max=len(wanted) - 1)
        return np.where(self._codes[places] == wanted, column[places], 0)

    def earlier_clicks(self, window: int, ran_before: bool) -> np.ndarray:
        """Return [rows, lags]. Before the log, an ad is taken to have run as at its first step."""
        steps = (self.step - lag for lag in range(window + 1))
        return np.column_stack(
            [self._at(self.clicks, at.clip(min=0)) * (ran_before | (at >= 0)) for at in steps]
        )

    def per_click(self, lags: Lags, results: np.ndarray) -> np.ndarray:
        """Return [rows, lags]: the results that each of a row's clicks has brought by each lag."""
        due = self.earlier_clicks(len(lags.shares) - 1, lags.ran_before) @ lags.shares
        rates = np.divide(results, due, np.zeros(len(due)), where=due > 0)
        later = [share * self._at(rates, self.step + lag) for lag, share in enumerate(lags.shares)]
        return np.cumsum(later, axis=0).T

    def likeliest_lags(self, window: int, steps_a_day: float) -> Lags:
        """Conversions follow a series' clicks as those begin, end and vary. That shows the lags."""
        earlier = {ran: self.earlier_clicks(window, ran) for ran in (True, False)}
        conversions = self.conversions * earlier[False].any(axis=1)
        days, totals = np.arange(window + 1) / steps_a_day, np.bincount(self.series, conversions)

        def weighed(ran_before: bool, delay: int) -> tuple[float, Lags]:
            prompt, mean = PROMPT_SHARES[delay], MEAN_DAYS[delay]
            soon, later = days < 1, np.exp(-days / mean) * (days >= 1)
            shares = prompt * soon / soon.sum() + (1 - prompt) * later / max(later.sum(), 1e-9)
            due = earlier[ran_before] @ (shares := shares / shares.sum())
            fit = xlogy(conversions, due).sum() - xlogy(totals, np.bincount(self.series, due)).sum()
            return round(fit + LOG_PRIORS[delay], 6), Lags(shares, ran_before)

        # With no late conversion at all, one on a day without clicks would be impossible.
        delays = np.flatnonzero(PROMPT_SHARES < 1)
        trials = (weighed(*one) for one in product(earlier, delays))
        return max(trials, key=lambda trial: trial[0])[1]
