"""Tells from a report's own columns that a row covers more than a day."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gace_core.readers.platforms import letters_of
from gace_core.readers.times import local_days
from gace_core.readers.values import mask

# A period's two columns have one name but for these words, as `date_start` and `date_stop` do.
START_AND_END = (
    ("start", "end"),
    ("start", "stop"),
    ("starts", "ends"),
    ("begin", "end"),
    ("from", "to"),
    ("starting", "ending"),
    ("since", "until"),
    ("start", "ende"),
    ("beginn", "ende"),
    ("von", "bis"),
    ("début", "fin"),
    ("inicio", "fin"),
    ("inizio", "fine"),
)
# Unlike `End date`, which may be a campaign's, these can only be the end of a row's own period.
ENDS_OF_REPORTS = ("reportingends", "datestop", "periodend", "weekending")
LONGER_THAN_A_DAY = re.compile(
    r"(segments)?(year|iso|calendar|kalender)?(week|month|quarter|year|woche|monat|semaine|mois"
    r"|semana|mes)(of|starts?|starting|beginning|commencing|ending)?(date)?"
)
# As in Meta's `2025-03-03 - 2025-03-09`.
TWO_DATES = r"(?i)\d{4}.*(\pZ(-|to|bis)\pZ|[–—~]).*\d{4}"
# The day on which the clocks go back has so many microseconds.
LONGEST_DAY = 25 * 3600 * 10**6


def end_column(time: str, header: Iterable[str]) -> str | None:
    """Return the column that holds the end of the period that begins in the column `time`."""
    by_letters = {letters_of(name): name for name in header}
    twins = [twin for twin in _ends_of(letters_of(time)) if twin in by_letters]
    # An end that has a start of its own may be that of the whole download.
    taken = {twin for name in by_letters for twin in _ends_of(name)}
    alone = [name for name in ENDS_OF_REPORTS if name in by_letters and name not in taken]
    return next((by_letters[name] for name in [*twins, *alone]), None)


def _ends_of(start: str) -> list[str]:
    return [start.replace(first, last) for first, last in START_AND_END if first in start]


def names_a_longer_period(time: str) -> bool:
    return bool(LONGER_THAN_A_DAY.fullmatch(letters_of(time)))


def covers_several_days(starts: pa.Array, ends: pa.Array, end_name: str, zone: str) -> np.ndarray:
    """Tell the rows whose period is longer than a day.

    An end is the period's last day. It is the moment after the period if it has a time of day, if
    its name says so, or if the next row starts with it.
    """
    first, last = (local_days(times, zone).cast(pa.int32()) for times in (starts, ends))
    days = pc.subtract(last, first)
    microseconds = pc.subtract(ends.cast(pa.int64()), starts.cast(pa.int64()))
    moment_before = pc.subtract(ends.cast(pa.int64()), 1).cast(ends.type)
    has_time_of_day = pc.equal(local_days(moment_before, zone).cast(pa.int32()), last)
    starts_the_next = mask(pc.equal(days, 1)) & mask(pc.is_in(last, first.drop_null()))
    is_exclusive = mask(has_time_of_day) | ("time" in letters_of(end_name)) | starts_the_next.any()
    return np.where(
        is_exclusive, mask(pc.greater(microseconds, LONGEST_DAY)), mask(pc.greater(days, 0))
    )
