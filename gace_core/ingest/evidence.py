"""Whether the equal rows of two files are one impression delivered twice, or two impressions.

A file is given as arrays in the order of its lines. Equal rows have one `identity`.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import bdtrc

# What chance gives less often than this is no coincidence.
COINCIDENCE = 1e-3
# Of the rows that chance would not match: from this share on files overlap, up to this they do not.
CONTAINED, SCATTERED = 0.9, 0.2
# So many different rows in one order, or with equal counts, are no coincidence in any log.
DECISIVE_ROWS = 5
MOST_OFFSETS = 1000


def pairs_of(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions in each, of the n-th row of an identity here and its n-th row there."""

    def numbered(identities: np.ndarray) -> np.ndarray:
        order = np.argsort(identities, kind="stable")
        ordered, occurrence = identities[order], np.empty(len(order), np.int64)
        occurrence[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        return identities.astype(np.int64) << 32 | occurrence

    _, here, there = np.intersect1d(numbered(first), numbered(second), True, True)
    return here, there


def twins(identities: np.ndarray) -> int:
    """The rows that have an equal one beside them."""
    counts = np.unique(identities, return_counts=True)[1]
    return int(counts[counts > 1].sum())


@dataclass(frozen=True)
class Containment:
    """How much of the smaller of two sets of rows the larger one holds."""

    rows: int
    matched: int
    chance: float
    """That a row has its equal in the larger set if the two are unrelated."""
    is_identical: bool

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray, twin_rate: float) -> Self:
        smaller, larger = sorted([first, second], key=len)
        matched = len(pairs_of(smaller, larger)[0])
        # Good and Turing's estimate: a further row repeats one as often as a present row does.
        chance = max(twin_rate, twins(larger) / (len(larger) + 1))
        is_identical = matched == len(larger) and len(np.unique(larger)) >= DECISIVE_ROWS
        return cls(len(smaller), matched, chance, is_identical)

    @property
    def share(self) -> float:
        """Return the matched share of the distinctive rows, which chance would not match."""
        return (self.matched / max(self.rows, 1) - self.chance) / (1 - self.chance)

    @property
    def is_beyond_chance(self) -> bool:
        as_many_by_chance = float(bdtrc(self.matched - 1, self.rows, self.chance))
        return self.is_identical or as_many_by_chance < COINCIDENCE

    @property
    def overlaps(self) -> bool | None:
        """None where it cannot be told."""
        if self.share >= CONTAINED:
            return self.is_beyond_chance or None
        return None if self.share > SCATTERED and self.is_beyond_chance else False


@dataclass(frozen=True)
class Alignment:
    """Two files are cuts of one sequence of rows, and these positions in each are the same rows."""

    first: slice
    second: slice

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray) -> Self | None:
        """The longest, in which one file starts within the other and they agree until one ends."""
        alignments = []
        if len(first) and len(second):
            starts = [(at, 0) for at in np.flatnonzero(first == second[0])[:MOST_OFFSETS]]
            starts += [(0, at) for at in np.flatnonzero(second == first[0])[:MOST_OFFSETS]]
            for here, there in starts:
                length = min(len(first) - here, len(second) - there)
                stretch, other = first[here : here + length], second[there : there + length]
                if stretch[-1] == other[-1] and np.array_equal(stretch, other):
                    alignments.append(cls(slice(here, here + length), slice(there, there + length)))
        return max(alignments, key=len, default=None)

    def __len__(self) -> int:
        return self.first.stop - self.first.start

    @property
    def shares_start(self) -> bool:
        return self.first.start == self.second.start == 0

    def is_beyond_chance(self, first: np.ndarray, twin_rate: float) -> bool:
        distinct = len(np.unique(first[self.first]))
        return distinct >= DECISIVE_ROWS or twin_rate**distinct < COINCIDENCE


def repeated_stretch(is_repeated: np.ndarray) -> np.ndarray:
    """Which of a file's former rows, in some order, lie in the stretch that its rewrite repeats.

    That is the stretch in which repeated rows outnumber the others by most, so that neither a
    straggler nor a lost beginning or end belongs to it.
    """
    lead = np.r_[0, np.where(is_repeated, 1, -1).cumsum()]
    gain = lead - np.minimum.accumulate(lead)
    stop = len(gain) - 1 - int(gain[::-1].argmax())
    start = int(lead[: stop + 1].argmin())
    inside = np.zeros(len(is_repeated), bool)
    if stop == start or is_repeated[start:stop].sum() < 0.8 * is_repeated.sum():
        return inside
    # A correction that drops rows throughout drops a few at either end too.
    dropped = 1 - is_repeated[start:stop].mean()
    if dropped ** (~is_repeated[:start]).sum() >= COINCIDENCE:
        start = 0
    if dropped ** (~is_repeated[stop:]).sum() >= COINCIDENCE:
        stop = len(inside)
    inside[start:stop] = True
    return inside
