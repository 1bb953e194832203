"""How much a slot's position multiplies the chance of a click, apart from the ad that is in it."""

from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.optimize import minimize

# Lower slots than this share one effect.
MOST_POSITIONS = 100
# Better ads stand higher, so an ad's rate is hardly shrunk. Its slot would else get the credit.
AD_PRIOR_CLICKS = 0.1
# The logarithm of the effect changes by about this much from the top slot to the second.
FIRST_STEP = 1.0


class PositionEffect(BaseModel, frozen=True):
    top: int
    """The log's number for the top slot."""
    exposures: list[float]
    """For each slot from the top on, its clicks over those of the top slot."""
    mean: float
    """The exposure of a row whose position is missing."""

    def of(self, position: float) -> float:
        return self.exposures[min(max(round(position) - self.top, 0), len(self.exposures) - 1)]

    @classmethod
    def fit(
        cls,
        placement: np.ndarray,
        position: np.ndarray,
        expected: np.ndarray,
        clicks: np.ndarray,
    ) -> Self:
        """Fit clicks = `expected` × the slot's exposure × a factor of the ad on its page.

        `placement` numbers the pairs of ad and page from 0. Their factors are integrated out, so
        the evidence is how one ad fares in different slots.
        """
        top = int(position.min())
        slot = np.minimum(position - top, MOST_POSITIONS - 1).astype(int)
        of_slot, of_placement = np.bincount(slot, clicks), np.bincount(placement, clicks)
        stiffness = (np.arange(1, len(of_slot)) / FIRST_STEP) ** 2

        def negative_log_likelihood(logs: np.ndarray) -> tuple[float, np.ndarray]:
            exposed, steps = expected * np.exp(logs)[slot], np.diff(logs)
            seen = np.bincount(placement, exposed) + AD_PRIOR_CLICKS
            hits = of_placement + AD_PRIOR_CLICKS
            loss = hits @ np.log(seen) - of_slot @ logs + stiffness @ steps**2 / 2
            gradient = np.bincount(slot, exposed * (hits / seen)[placement]) - of_slot
            return loss, gradient - np.diff(np.r_[0, stiffness * steps, 0])

        start, limits = np.zeros(len(of_slot)), [(-20, 20)] * len(of_slot)
        logs = minimize(negative_log_likelihood, start, jac=True, bounds=limits, tol=1e-12).x
        exposures = np.exp(logs - logs[0]).round(4).clip(min=1e-4)
        mean = np.average(exposures[slot], weights=expected) if expected.any() else 1
        return cls(top=top, exposures=exposures.tolist(), mean=round(float(mean), 4))
