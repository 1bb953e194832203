"""Works out the corrections that each refresh would have made, for a backtest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gace_core.model.live.band_shifts import BAND_DAYS
from gace_core.model.live.cells import Cells
from gace_core.model.live.comparison import DAYS, compared, is_due, pause_for
from gace_core.model.live.corrections import Corrections
from gace_core.model.measures import Scored


@dataclass(frozen=True)
class Timeline:
    """Holds each row's day, the cutoff that it was served with, and when it came to count."""

    day: np.ndarray
    cutoff: np.ndarray
    counted_from: np.ndarray
    settled_from: np.ndarray
    """From this cutoff on, its label no longer changes."""


def replayed_shifts(
    timeline: Timeline,
    places: np.ndarray,
    known_at: Callable[[np.ndarray, int], Scored],
    attributes: Sequence[str],
    span: int,
) -> np.ndarray:
    """`known_at` gives some of the rows with the labels that they had at a cutoff."""
    shifts, corrections = np.zeros(len(places)), Corrections(attributes=list(attributes))
    by_day, by_cutoff = (
        pd.Series(key).groupby(key).indices for key in (timeline.day, timeline.cutoff)
    )
    days = {day: _Day.of(int(day), rows, timeline) for day, rows in sorted(by_day.items())}
    last = 0
    for cutoff in np.union1d(timeline.cutoff, timeline.counted_from).tolist():
        if cutoff > timeline.cutoff.max():
            break
        begun = [day for day in days.values() if day.counted_from[0] <= cutoff]
        recent = [day for day in begun if day.number > begun[-1].number - BAND_DAYS]
        compared_from = begun[-1].number - DAYS + 1 if begun else 0
        changed = [day for day in recent if day.is_open(last, compared_from)]
        rows, before = (sum(day.known(at) for day in changed) for at in (cutoff, last))
        if changed and is_due(cutoff, last, pause_for(span), rows, rows - before):
            for day in changed:
                members = day.rows[: day.known(cutoff)]
                scored = known_at(members, cutoff)
                day.cells = Cells.of_day(day.number, scored, places[members], scored.score)[0]
                day.by_bands = day.cells.by_bands()
            cells = [day.cells for day in recent if day.cells and day.number >= compared_from]
            by_bands = [day.by_bands for day in recent if day.by_bands]
            corrections = compared(
                Cells.joined(cells), by_bands, attributes, (), corrections.remembered
            )
            last = cutoff
        if cutoff in by_cutoff:
            shifts[by_cutoff[cutoff]] = corrections.shifts(places[by_cutoff[cutoff]])
    return shifts


@dataclass
class _Day:
    number: int
    rows: np.ndarray
    """In the order in which they came to count."""
    counted_from: np.ndarray
    settled_from: int
    cells: Cells | None = None
    by_bands: Cells | None = None

    @classmethod
    def of(cls, number: int, rows: np.ndarray, timeline: Timeline) -> "_Day":
        rows = rows[np.argsort(timeline.counted_from[rows], kind="stable")]
        return cls(number, rows, timeline.counted_from[rows], timeline.settled_from[rows].max())

    def is_open(self, cutoff: int, compared_from: int) -> bool:
        """Tell whether a comparison after this cutoff reads the day again."""
        return self.settled_from > cutoff and (self.number >= compared_from or not self.cells)

    def known(self, cutoff: int) -> int:
        return int(self.counted_from.searchsorted(cutoff, "right"))
