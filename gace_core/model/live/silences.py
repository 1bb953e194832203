"""Finds the stretches in which some ads had clicks, while their conversions were not tracked."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gace_core.model.live.past_outages import clearest_stretches

# In a silence, at most this share of the expected conversions comes.
SILENT_SHARE = 0.1
# The time before a silence must have had so many conversions, and so many hours.
FEWEST_EARLIER, FEWEST_HOURS = 20, 48
# A silence needs this much evidence, or with many conversions their logarithm and `RARITY`. About
# 14 missing conversions give it.
LEAST_EVIDENCE, RARITY = 11.5, 3.5
# A silence has ended once so many conversions have come.
FEWEST_AFTER = 5
# With so many expected conversions, the other ads tell half of how quiet an hour was.
HALF_KNOWN = 10
# The clicks from before there was a pixel have brought at most this share of the usual conversions.
MOST_KEPT_SHARE = 0.5


class Silence(NamedTuple):
    hours: slice
    came: float
    expected: float
    is_ongoing: bool


def silences(
    expected: np.ndarray, came: np.ndarray, all_expected: np.ndarray, all_came: np.ndarray
) -> Iterator[Silence]:
    """The arrays are by the hour: first for these ads, and then for the whole log."""
    others = (all_came - came + HALF_KNOWN) / (all_expected - expected + HALF_KNOWN)
    expected = expected * others.clip(max=1)
    earlier, earlier_expected = came.cumsum() - came, expected.cumsum() - expected
    # The rate so far is taken at its lower end, since chance may have raised it.
    rate = (earlier - np.sqrt(earlier.clip(min=0))) / earlier_expected.clip(min=1e-9)
    has_past = (earlier >= FEWEST_EARLIER) & ((earlier_expected > 0).cumsum() >= FEWEST_HOURS)
    due = np.where(has_past, rate * expected, 0)
    evidence = (1 - SILENT_SHARE) * due + math.log(SILENT_SHARE) * came
    least = max(LEAST_EVIDENCE, RARITY + math.log(all_came.sum() + 1))
    for stretch in clearest_stretches(evidence, least):
        # Between two daily reports nothing is due, so a silence begins with the later one.
        hours = slice(stretch.start + int(np.argmax(due[stretch] > 0)), stretch.stop)
        before = slice(hours.start)
        usual = expected * earlier[hours.start] / earlier_expected[hours.start]
        is_clear = evidence[hours].sum() >= least * _dispersion(came[before], usual[before])
        if is_clear and came[hours].sum() <= SILENT_SHARE * usual[hours].sum():
            is_ongoing = came[hours.stop :].sum() < FEWEST_AFTER
            yield Silence(hours, came[hours].sum(), usual[hours].sum(), bool(is_ongoing))


def silences_at_start(
    arrivals: Sequence[np.ndarray], expected: np.ndarray, brought: np.ndarray
) -> Iterator[Silence]:
    """Yield the hours before some ads had a pixel. Read backwards, they are a silence that goes on.

    `arrivals` are the arguments of `silences`, and the others count by the hour of the click.
    """
    for silence in silences(*(counts[::-1] for counts in arrivals)):
        end = len(arrivals[0]) - silence.hours.start
        # Ads whose conversions are only slow begin in silence too, but lose none.
        usual = expected[:end].sum() * brought[end:].sum() / max(expected[end:].sum(), 1e-9)
        if silence.is_ongoing and brought[:end].sum() < MOST_KEPT_SHARE * usual:
            hours = slice(int(np.argmax(expected > 0)), end)
            yield silence._replace(hours=hours, is_ongoing=False)


def _dispersion(came: np.ndarray, expected: np.ndarray) -> float:
    """Return how much more than chance the hours vary, as where orders are stamped in batches."""
    ratio = np.square(came - expected).sum() / expected.sum()
    # So many conversions leave the ratio that uncertain.
    return max(1.0, ratio - 3 * math.sqrt(1 / expected.sum() + 2 / np.count_nonzero(expected)))
