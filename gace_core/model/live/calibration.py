"""Corrects the scores of pages whose click rate has moved away from the model's."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.special import logit

AGES = ("new", "old")
# Beyond this share of the real clicks, a report warns.
MOST_MISCALIBRATION = 0.1
# A miss counts from so many standard errors, and from this size on the logarithmic scale.
BEYOND_CHANCE, SMALLEST_MISS = 2.5, 0.05
RATE_MARGIN = 1e-6


def is_recent(cells: pd.DataFrame) -> pd.Series:
    """The newest day, and while that has only begun, the one before."""
    rows = cells.groupby("day")["rows"].sum()
    has_begun = len(rows) > 1 and rows.iloc[-1] < rows.iloc[-2] / 2
    return cells["day"] >= rows.index[-1 - has_begun]


class Calibration(BaseModel, frozen=True):
    shifts: dict[str, tuple[float, float]] = {}
    """What is added to a page's logits, for each of AGES."""

    def on(self, pages: Iterable[str | None]) -> np.ndarray:
        """[pages, AGES]."""
        return np.array(
            [self.shifts.get(page or "", (0, 0)) for page in pages], np.float32
        ).reshape(-1, len(AGES))

    @classmethod
    def of(cls, cells: pd.DataFrame) -> Self:
        """From a few days' sums by `day`, `page_id` and `ads`, over uncorrected scores p.

        They are `rows`, `weight`, `clicks`, `predicted`, `spread`, which sums p (1 − p), and the
        `variance` of the clicks.
        """
        shifts = {}
        for page, own in cells.assign(is_recent=is_recent(cells)).groupby("page_id"):
            whole = _factor(own, 1)
            by_age = [own[own["ads"] == age] for age in AGES]
            found = [
                _shift(part, whole * _factor(part, whole)) if len(part) else _shift(own, whole)
                for part in by_age
            ]
            if any(found):
                shifts[page] = found
        return cls.model_validate({"shifts": shifts})


def _factor(cells: pd.DataFrame, so_far: float) -> float:
    """What predictions need beyond a factor `so_far`. All days tell, unless the last differs."""

    def miss(own: pd.DataFrame) -> tuple[float, float]:
        clicks, predicted = own["clicks"].sum() + 1, so_far * own["predicted"].sum() + 1
        return np.log(clicks / predicted), np.sqrt(
            (own["variance"].sum() + 1) / (clicks * predicted)
        )

    (size, error), (lately, late_error) = miss(cells), miss(cells[cells["is_recent"]])
    if abs(lately - size) > BEYOND_CHANCE * late_error:
        size, error = lately, late_error
    least = max(SMALLEST_MISS, BEYOND_CHANCE * error)
    return float(np.exp(size - least**2 / size)) if abs(size) > least else 1.0


def _shift(cells: pd.DataFrame, factor: float) -> float:
    """Scores that lie far apart move less than their mean would."""
    weight, predicted, spread = cells[["weight", "predicted", "spread"]].sum()
    if factor == 1 or not spread:
        return 0
    rate, wanted = (np.array([1, factor]) * predicted / weight).clip(RATE_MARGIN, 1 - RATE_MARGIN)
    return round(float((logit(wanted) - logit(rate)) * weight * rate * (1 - rate) / spread), 4)
