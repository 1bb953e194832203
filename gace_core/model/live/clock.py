"""Which rows a score may use. Times are microseconds since 1970.

A row counts at a cutoff if it was known before that cutoff.
"""

import time
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gace_core.config import Config
from gace_core.config.sections import seconds_in

SECOND = 10**6
HOUR, DAY = 3600 * SECOND, 86_400 * SECOND
NOT_KNOWN = np.iinfo(np.int64).max
# A log that spans fewer refreshes is trained on a grid of GRID_STEPS steps.
FEWEST_REFRESHES, GRID_STEPS = 4, 24
# These training rows get older statistics, so that the model copes when refreshes stop.
STALE_SHARE = 0.2
LONGEST_LAG = 7 * DAY


def now() -> int:
    return time.time_ns() // 1000


@dataclass(frozen=True)
class Schedule:
    """Refreshes fall on multiples of `every` from midnight, or with None never."""

    every: int | None
    delay: int
    zone: str

    @classmethod
    def of(cls, config: Config) -> Self:
        every = seconds_in(config.refresh.every) * SECOND if config.refresh.is_live else None
        return cls(every, seconds_in(config.refresh.delay) * SECOND, config.timezone)

    def cutoff(self, times: np.ndarray) -> np.ndarray:
        """Return the cutoff of the last refresh at or before each time."""
        if self.every is None:
            return np.zeros_like(times)
        return self._refreshes(times, self.every)[0] - self.delay

    def next_cutoff(self, known: np.ndarray) -> np.ndarray:
        """The first at which each row counts."""
        if self.every is None:
            return np.full_like(known, NOT_KNOWN)
        return self._refreshes(known + self.delay, self.every)[1] - self.delay

    def _refreshes(self, times: np.ndarray, every: int) -> tuple[np.ndarray, np.ndarray]:
        """The last at or before each time, and the next."""
        clock = pc.local_timestamp(pa.array(times, pa.timestamp("us", self.zone)))
        days, day = np.unique(clock.cast(pa.int64()).to_numpy() // DAY, return_inverse=True)
        dawn, dusk = (self._midnights(days + later)[day] for later in (0, 1))
        if every == DAY:  # Also on a day of 25 hours.
            return dawn, dusk
        last = dawn + (times - dawn) // every * every
        return last, np.minimum(last + every, dusk)

    def _midnights(self, days: np.ndarray) -> np.ndarray:
        clock = pa.array(days * DAY, pa.timestamp("us"))
        zoned = pc.assume_timezone(clock, self.zone, ambiguous="earliest", nonexistent="latest")
        return zoned.cast(pa.int64()).to_numpy()


@dataclass(frozen=True)
class Replay:
    """Rows from `deployed` on get the cutoff that production would have had. Earlier ones train."""

    schedule: Schedule
    deployed: int
    span: int = 0
    """Of the training rows."""

    @property
    def is_short(self) -> bool:
        return self.span < FEWEST_REFRESHES * (self.schedule.every or NOT_KNOWN)

    @property
    def grid(self) -> Schedule:
        """Return the schedule of the training rows' cutoffs."""
        finer = replace(self.schedule, every=min(max(1, self.span // GRID_STEPS), DAY))
        return finer if self.is_short else self.schedule

    @property
    def longest_wait(self) -> int:
        """Return the longest time from a training row's cutoff to the row."""
        return self._longest_lag + (self.grid.every or 0) + self.schedule.delay

    @property
    def _longest_lag(self) -> int:
        return min(self.span // 2, LONGEST_LAG)

    def cutoffs(self, times: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's, and whether it is a stale one. `draws` lie evenly in [0, 1)."""
        is_later = times >= self.deployed
        is_stale = (draws < STALE_SHARE) & ~is_later & (not self.is_short)
        shares = draws if self.is_short else is_stale * (draws / STALE_SHARE) ** 2
        earlier = self.grid.cutoff(times - (shares * self._longest_lag).astype(np.int64))
        later = self.schedule.cutoff(times).clip(min=self.deployed)
        return np.where(is_later, later, earlier), is_stale

    def counted_from(self, known: np.ndarray) -> np.ndarray:
        """The first of all those cutoffs at which each row counts."""
        earlier = self.grid.next_cutoff(known).clip(max=self.deployed)
        return np.where(known < self.deployed, earlier, self.schedule.next_cutoff(known))
