"""How late conversions come. A lag is the time from an impression, in microseconds."""

from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.optimize import minimize

from gace_core.model.live.usual_delays import Latest, Pairs, chances_of_delays, maturities

# The window is cut into so many bins, each a quarter longer than the one before it.
BINS = 40
# The window is so many times as long as the lag from which the bins grow.
SPREAD = 10_000
# So many made-up conversions come at once. They keep one late conversion among few from telling.
PROMPT_CONVERSIONS = 1.0
# Each bin is fitted to the newest clicks that have lived through it, up to so many conversions.
TELLING_CONVERSIONS = 200
# The usual delay that fits an account's reports best counts as so many of their conversions.
USUAL_CONVERSIONS = 100
# In windows: the half-lives whose weighted sum stands for the delays.
HALF_LIVES = (1 / 2000, 1 / 300, 1 / 50, 1 / 12, 1 / 5, 1 / 2.5)
# This keeps the weights small, so that they do not magnify the rounding of the sums.
WEIGHT_PENALTY = 1e-2


def place_of(lags: np.ndarray, window: int) -> np.ndarray:
    """Return where lags lie among the bins, from 0 to BINS."""
    return BINS * np.log1p(np.clip(lags / window, 0, 1) * SPREAD) / np.log1p(SPREAD)


def place_in_sql(lag: str, window: int) -> str:
    share = f"least(greatest(({lag}) / {window}, 0), 1)"
    return f"({BINS} * (log1p({share} * {SPREAD}) / log1p({SPREAD})))"


class Delay(BaseModel, frozen=True):
    window: int
    log_shares: list[float] = [0.0] * (BINS + 1)
    """At each edge of the bins, the logarithm of F. By default no conversion comes late."""
    doubts: list[float] = [0.0] * (BINS + 1)
    """The standard deviations of those, as far as they rest on what is usual."""

    def maturity(self, lags: np.ndarray) -> np.ndarray:
        """Return F: the share of the window's conversions that come within each lag."""
        return np.exp(np.interp(place_of(lags, self.window), range(BINS + 1), self.log_shares))

    def arrivals(self, due: np.ndarray, step: int) -> np.ndarray:
        """Spread the conversions that each step's clicks bring over the steps when they come."""
        # This import takes a third of a second, which only a log with conversions need pay.
        from scipy.signal import fftconvolve

        lags = (np.arange(self.window // step + 2) + 0.5) * step
        return fftconvolve(due, np.diff(self.maturity(lags), prepend=0))[: len(due)]

    def maturity_in_sql(self, lag: str) -> str:
        return f"exp({self.at_lag_in_sql(self.log_shares, lag)})"

    def at_lag_in_sql(self, at_edges: list[float], lag: str) -> str:
        if not any(at_edges):
            return "0D"
        place = place_in_sql(lag, self.window)
        values = f"array({', '.join(f'{value!r}D' for value in [*at_edges, 0.0])})"
        low, high = (f"get({values}, int({place}) + {step})" for step in (0, 1))
        return f"{low} + ({high} - {low}) * ({place} % 1)"

    def missing_trials(self, half_life: float) -> np.ndarray:
        """Return w such that Σ wₖ 2^(−t/hₖ) ≈ (F(t) − 1) 2^(−t/half_life), over the HALF_LIVES."""
        lags = np.r_[np.geomspace(1 / SPREAD, 1, 50), np.linspace(0, 4, 400)] * self.window
        wanted = (self.maturity(lags) - 1) * np.exp2(-lags / half_life)
        basis = np.exp2(-lags[:, None] / (np.array(HALF_LIVES) * self.window))
        penalty = WEIGHT_PENALTY * np.eye(len(HALF_LIVES))
        return np.linalg.solve(basis.T @ basis + penalty, basis.T @ wanted)

    @classmethod
    def fit(cls, window: int, places: np.ndarray, conversions: np.ndarray) -> Self:
        """Fit F to [pairs, 2]: the conversions of one set of clicks at two lags, and those lags.

        Their ratio is that of F, whatever the clicks' conversion rate. So young clicks, whose late
        conversions are still hidden, tell only of the lags that they have lived through.
        """
        edges = np.arange(BINS)
        covered = (places[:, 1:] - edges).clip(0, 1) - (places[:, :1] - edges).clip(0, 1)
        is_telling = covered.any(axis=1)
        covered, (early, whole) = covered[is_telling], conversions[is_telling].T
        added = (whole - early).clip(min=0)

        def negative_log_likelihood(growth: np.ndarray) -> tuple[float, np.ndarray]:
            between = covered @ growth
            loss = early @ between - added @ np.log(-np.expm1(-between))
            gradient = (early - added / np.expm1(between)) @ covered
            return loss + PROMPT_CONVERSIONS * growth.sum(), gradient + PROMPT_CONVERSIONS

        start, limits = np.full(BINS, 0.05), [(1e-8, 5)] * BINS
        growth = minimize(negative_log_likelihood, start, jac=True, bounds=limits, tol=1e-13).x
        log_shares = -np.r_[growth[::-1].cumsum()[::-1], 0]
        return cls(window=window, log_shares=(log_shares.round(4) + 0.0).tolist())

    @classmethod
    def of_events(
        cls,
        window: int,
        days: np.ndarray,
        arrived: np.ndarray,
        watched: np.ndarray,
        conversions: np.ndarray,
    ) -> Self:
        """Fit F to conversions by their click's day, their bin, and the last edge it has passed."""
        edges, counts = np.arange(1, BINS + 1), np.zeros((BINS, 2))
        for edge in edges:
            whole = conversions * ((arrived <= edge) & (watched >= edge))
            whole *= _is_newest(days, whole)
            counts[edge - 1] = whole @ (arrived < edge), whole.sum()
        return cls.fit(window, np.column_stack([edges - 1, edges]), counts)

    @classmethod
    def of_reports(cls, window: int, days: np.ndarray, pairs: Pairs, latest: Latest) -> Self:
        """Start from the usual delays, and follow the pairs of reports on these days."""
        bins, is_kept = np.ceil(place_of(pairs.lags[:, 1], window)), np.zeros(len(days), bool)
        for of_bin in (bins == one for one in np.unique(bins)):
            is_kept[of_bin] = _is_newest(days[of_bin], pairs.conversions[of_bin, 1])
        pairs = Pairs(pairs.lags[is_kept], pairs.conversions[is_kept])
        edges, chances = np.arange(BINS + 1), chances_of_delays(window, pairs, latest)
        lags = window * np.expm1(edges / BINS * np.log1p(SPREAD)) / SPREAD
        logs = np.log(maturities(lags, window))
        usual = USUAL_CONVERSIONS * np.exp(chances @ logs)
        doubts = np.sqrt(chances @ np.square(logs - chances @ logs))
        places = np.r_[place_of(pairs.lags, window), np.column_stack([edges[:-1], edges[1:]])]
        conversions = np.r_[pairs.conversions, np.column_stack([usual[:-1], usual[1:]])]
        fitted = cls.fit(window, places, conversions)
        return fitted.model_copy(update={"doubts": doubts.round(4).tolist()})


def _is_newest(days: np.ndarray, conversions: np.ndarray) -> np.ndarray:
    """Select the newest days that have enough conversions, since delays may change."""
    distinct, day = np.unique(-days, return_inverse=True)
    by_day = np.bincount(day, conversions, len(distinct))
    return (by_day.cumsum() - by_day < TELLING_CONVERSIONS)[day]
