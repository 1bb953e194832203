"""How much a slot's position multiplies the chance of a click, apart from the ad that is in it."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.optimize import minimize, minimize_scalar

# Lower slots than this share one effect.
MOST_POSITIONS = 100
# Better ads stand higher, so an ad's rate is hardly shrunk. Its slot would else get the credit.
AD_PRIOR_CLICKS = 0.1
# The logarithm of the effect changes by about this much from the top slot to the second.
FIRST_STEP = 1.0
# A page's own effect differs from the shared one by about this share of that.
PAGE_SHARE = 0.5
# It is kept if it explains the page's clicks better by this logarithm, for so many pages at most.
LEAST_GAIN, MOST_PAGES = 3.0, 50


class PositionEffect(BaseModel, frozen=True):
    top: int
    """The log's number for the top slot."""
    exposures: list[float]
    """For each slot from the top on, its clicks over those of the top slot."""
    mean: float
    """The exposure of a row whose position is missing."""
    pages: dict[str, "PositionEffect"] = {}
    """Those whose slots clearly differ from the others'."""

    def of(self, position: float, page: str) -> float:
        exposures = self.pages.get(page, self).exposures
        return exposures[min(max(round(position) - self.top, 0), len(exposures) - 1)]

    def slots_of(self, positions: np.ndarray) -> np.ndarray:
        """Return each position's place in `exposures`."""
        return (positions.round().astype(int) - self.top).clip(0, len(self.exposures) - 1)

    @classmethod
    def fit(cls, cells: pd.DataFrame) -> Self:
        """Fit clicks = `expected` × the slot's exposure × a factor of the ad on its page.

        The cells have `ad`, `page`, `position`, `expected` and `clicks`. The factors are integrated
        out, so the evidence is how one ad fares in different slots.
        """
        top = int(cells["position"].min())
        cells = cells.assign(
            slot=(cells["position"] - top).clip(upper=MOST_POSITIONS - 1).astype(int)
        )
        shared, _ = _fitted_logs(cells, np.zeros(cells["slot"].max() + 1), FIRST_STEP)
        largest = cells.groupby("page")["clicks"].sum().nlargest(MOST_PAGES).index
        pages = {}
        for page, of_page in cells[cells["page"].isin(largest)].groupby("page"):
            logs, gain = _fitted_logs(of_page, shared, PAGE_SHARE * FIRST_STEP)
            if gain >= LEAST_GAIN + np.log(len(largest)):
                pages[page] = cls._from_logs(top, logs, of_page)
        return cls._from_logs(top, shared, cells).model_copy(update={"pages": pages})

    @classmethod
    def _from_logs(cls, top: int, logs: np.ndarray, cells: pd.DataFrame) -> Self:
        exposures, expected = np.exp(logs - logs[0]).round(4).clip(min=1e-4), cells["expected"]
        mean = np.average(exposures[cells["slot"]], weights=expected) if expected.any() else 1
        return cls(top=top, exposures=exposures.tolist(), mean=round(float(mean), 4))


def _fitted_logs(cells: pd.DataFrame, prior: np.ndarray, step: float) -> tuple[np.ndarray, float]:
    """Return the exposures' logarithms, and how much better than `prior` they explain clicks."""
    placement = cells.groupby(["ad", "page"]).ngroup().to_numpy()
    slot, expected, clicks = (cells[name].to_numpy() for name in ("slot", "expected", "clicks"))
    of_slot, of_placement = np.bincount(slot, clicks, len(prior)), np.bincount(placement, clicks)
    stiffness = (np.arange(1, len(prior)) / step) ** 2

    def negative_log_likelihood(logs: np.ndarray) -> tuple[float, np.ndarray]:
        exposed, steps = expected * np.exp(logs)[slot], np.diff(logs - prior)
        seen = np.bincount(placement, exposed) + AD_PRIOR_CLICKS
        hits = of_placement + AD_PRIOR_CLICKS
        loss = hits @ np.log(seen) - of_slot @ logs + stiffness @ steps**2 / 2
        gradient = np.bincount(slot, exposed * (hits / seen)[placement], len(prior)) - of_slot
        return loss, gradient - np.diff(np.r_[0, stiffness * steps, 0])

    limits = [(-20, 20)] * len(prior)
    best = minimize(negative_log_likelihood, prior, jac=True, bounds=limits, tol=1e-12)
    # The level of all slots together is no part of the effect.
    level = minimize_scalar(lambda level: negative_log_likelihood(prior + level)[0], bounds=(-5, 5))
    return best.x, level.fun - best.fun
