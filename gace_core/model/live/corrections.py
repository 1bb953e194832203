"""The slices whose results have moved away from the model's, and what that adds to a logit."""

from collections.abc import Sequence
from datetime import date
from functools import cached_property

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, logit

from gace_core.model.live.slices import (
    AGE,
    BANDED,
    IMPRESSIONS,
    SCORE,
    columns_with,
    slice_in_words,
)

# This bounds the correction of the odds, of one slice and of all together.
MOST_SHIFT = float(np.log(10))
EPOCH = date(1970, 1, 1).toordinal()


class Miss(BaseModel, frozen=True):
    """A slice's real results beside those of its served scores, from a day on."""

    since: date
    real: float
    predicted: float


class Change(BaseModel, frozen=True):
    """A slice that was off for some days, which are counted from 1970."""

    column: str
    low: int
    high: int
    value: str = ""
    """The page or the attribute's value, of which `low` and `high` are the hash."""
    first_day: int = 0
    last_day: int = 0
    shift: float
    is_served: bool = True
    """Whether it is the slice's forecast, and not a part of its past."""
    miss: Miss | None = None
    """It is set if the served scores have been so far off that an operator should hear of it."""

    def __str__(self) -> str:
        return slice_in_words(self.column, self.low, self.high, self.value)


class Corrections(BaseModel, frozen=True):
    attributes: list[str] = []
    bands: dict[str, list[float]] = {}
    """For each of the BANDED columns, the lasting shift of each band."""
    changes: list[Change] = []
    remembered: list[Change] = []
    """The days of recent changes, of which the statistics hold a part even after their end."""

    @cached_property
    def served(self) -> list[Change]:
        return [change for change in self.changes if change.is_served]

    def as_served(self) -> "Corrections":
        changes = [change.model_copy(update={"miss": None}) for change in self.served]
        return Corrections(attributes=self.attributes, bands=self.bands, changes=changes)

    @property
    def is_empty(self) -> bool:
        return not (self.bands or self.served)

    @cached_property
    def _served_slices(self) -> "_Slices":
        return _Slices(self.served, self.attributes)

    def terms(self, places: np.ndarray) -> np.ndarray:
        """Return [rows, served]: what each change adds to the logits, before the sum is bounded."""
        return self._served_slices.terms(places)

    def shifts(self, places: np.ndarray) -> np.ndarray:
        of_changes = self.terms(places).sum(axis=1) if self.served else 0
        return (self.of_bands(places) + of_changes).clip(-MOST_SHIFT, MOST_SHIFT)

    @cached_property
    def _band_tables(self) -> dict[str, np.ndarray]:
        return {name: np.array(shifts, np.float32) for name, shifts in self.bands.items()}

    def of_bands(self, places: np.ndarray, columns: Sequence[str] = BANDED) -> np.ndarray:
        shifts = np.zeros(len(places), np.float32)
        for name in columns if self.bands else ():
            shifts += self._band_tables[name][places[:, BANDED.index(name)].view(np.int64)]
        return shifts

    def shifts_in_hindsight(self, places: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Return what would have corrected past rows, apart from what depends on their scores.

        A warm start inherits the corrections. With these in its offsets, it learns none of them.
        """
        changes = [change for change in self.changes if change.column != SCORE]
        first, last = (
            np.array([getattr(c, n) for c in changes]) for n in ("first_day", "last_day")
        )
        is_during = (first <= days[:, None]) & (days[:, None] <= last)
        terms = _Slices(changes, self.attributes).terms(places) * is_during
        of_bands = self.of_bands(places, [AGE, IMPRESSIONS])
        return (of_bands + terms.sum(axis=1)).clip(-MOST_SHIFT, MOST_SHIFT)


class _Slices:
    def __init__(self, changes: Sequence[Change], attributes: Sequence[str]) -> None:
        self.columns = np.array([columns_with(attributes).index(c.column) for c in changes], int)
        self.lows = np.array([change.low for change in changes], np.uint64)
        self.highs = np.array([change.high for change in changes], np.uint64)
        self.shifts = np.array([change.shift for change in changes], np.float32)

    def terms(self, places: np.ndarray) -> np.ndarray:
        numbers = places[:, self.columns]
        return ((self.lows <= numbers) & (numbers <= self.highs)) * self.shifts


def shifted(chances: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Add to the logits. A chance without a shift stays the same to the last digit."""
    return np.where(shifts == 0, chances, expit(logit(chances) + shifts))
