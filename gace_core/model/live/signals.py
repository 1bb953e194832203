"""Live statistics with behavioural edges: who clicks an ad, and what content a user clicks.

Each signal is the product of two vectors. One of them is a sum over the log's rows, so it follows
refreshes and late rows as all other sums do.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from gace_core.model.arrays import to_numpy
from gace_core.model.live import viewers
from gace_core.model.live.clock import NOT_KNOWN
from gace_core.model.live.statistics import (
    AD,
    NO_KEY,
    NO_STORES,
    ODD,
    SIDES,
    USER,
    Hashes,
    LiveStatistics,
    Stores,
)
from gace_core.model.live.sums import NOT_SEEN, Layer, Sums, decayed, looked_up

# Each user's numbers, which stay as they are from one fit to the next.
VIEWERS = "viewers"
# For each ad, (click − expected) × the numbers of the users who saw it.
AUDIENCE = "audience"
# For each user, the content of the ads that they clicked, and that were expected to be clicked.
TASTE = "taste"
# The same for all users together, as it has been lately.
FASHION = "fashion"
# The first numbers of a user say most, so each of these bands of them gives a signal of its own.
BANDS = (0, 1, 2, 4, 8)
SIGNALS = (
    *(f"audience_{band}" for band in range(1, len(BANDS) + 1)),
    "audience_recent",
    "viewer_strength",
    TASTE,
    FASHION,
)
# In clicks: the evidence at which each kind of signal has half of its full size.
HALF_SIZE = {AUDIENCE: 3, TASTE: 10, FASHION: 20}
NO_DECAY = np.array([np.inf])


class SignalStatistics(LiveStatistics, frozen=True):
    fits: list[int]
    """When the users' numbers were fitted. A row reads the last fit at or before its cutoff."""
    content_mean: list[float]
    """Of the last numbers of the ads' priors, which are their content. Empty if they have none."""
    has_fashion: bool = True
    """Only versions from before format 5 read it, since it has never predicted a click."""

    @cached_property
    def sides(self) -> list[str]:
        of_content = [TASTE, FASHION] if self.has_fashion else [TASTE]
        return [*self.keyed_sides, AUDIENCE, *(of_content if self.content_mean else [])]

    @property
    def reads_content(self) -> bool:
        return bool(self.content_mean)

    def plain(self) -> LiveStatistics:
        return LiveStatistics(**{name: getattr(self, name) for name in LiveStatistics.model_fields})

    def since_training(self) -> Self:
        """Return the statistics with the last fit alone, which all later rows read."""
        return self.model_copy(update={"fits": self.fits[-1:]})

    def lives_of(self, side: str) -> np.ndarray:
        by_side = {AUDIENCE: self._audience_lives, TASTE: NO_DECAY, FASHION: self.lives[-2:-1]}
        return by_side.get(side, self.lives)

    def keys_per_row(self, side: str) -> int:
        return super().keys_per_row(side) if side in SIDES else 1

    def counts_of(self, rows: pa.RecordBatch | pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's clicks and expected clicks. A user's repeats have none."""
        added = self._added(rows, SIDES[0])
        return added[:, 1], added[:, 2]

    def viewer_numbers(self, rows: pa.Table, factors_folder: str) -> Sums:
        """Return the numbers of each fit for the users whose rows are all given."""
        rows, known = self.in_time(rows)
        hashes, by_fit = self.hashes(rows, [USER, AD]), []
        clicks, expected = self.counts_of(rows)
        counts = ((clicks != 0) | (expected != 0)) & (hashes[USER][:, 0] != NO_KEY)
        for fit in self.fits:
            earlier = np.flatnonzero((known < fit) & counts)
            of_ads = factors_of(factors_folder, fit)
            ads, no_time = hashes[AD][earlier, 0], np.zeros(len(earlier), int)
            row_factors = looked_up([of_ads], ads, no_time, NO_DECAY, viewers.NUMBERS + 1)
            added = viewers.added_by_rows(row_factors, clicks[earlier], expected[earlier])
            by_fit.append(_summed(of_fit(hashes[USER][earlier, 0], fit), no_time, added))
        sums = Sums.added(by_fit)
        numbers = viewers.numbers_of(sums.values).astype(np.float32)
        return replace(sums, values=numbers).take(numbers.any(axis=1))

    def sums_of(
        self, rows: pa.RecordBatch | pa.Table, side: str, at: np.ndarray, stores: Stores = NO_STORES
    ) -> Sums:
        if side in SIDES:
            return super().sums_of(rows, side, at)
        keyed_by = {AUDIENCE: [USER, AD], TASTE: [USER], FASHION: []}[side]
        hashes, (clicks, expected) = self.hashes(rows, keyed_by), self.counts_of(rows)
        known, lives = self.known(rows), self.lives_of(side)
        if side == AUDIENCE:
            return Sums.added(list(self._audiences(hashes, clicks, expected, known, at, stores)))
        content = self.content_of(to_numpy(rows["prior"]))
        content = np.column_stack([content, np.ones(len(content))])
        added = np.hstack([content * clicks[:, None], content * expected[:, None]])
        keys = hashes[USER][:, 0] if side == TASTE else np.full(len(rows), ODD)
        sums = _summed(keys, at, decayed(added, at - known, lives))
        return sums.take(sums.key != NO_KEY)

    def _audiences(
        self,
        hashes: Hashes,
        clicks: np.ndarray,
        expected: np.ndarray,
        known: np.ndarray,
        at: np.ndarray,
        stores: Stores,
    ) -> Iterator[Sums]:
        """A fit counts all rows anew, until the next fit takes over."""
        lives = self.lives_of(AUDIENCE)
        for fit, replaced in pairwise([*self.fits, NOT_KNOWN]):
            rows = np.flatnonzero(at < replaced)
            counted_from = np.maximum(at[rows], fit)
            numbers = self._numbers(stores, hashes[USER][rows, 0], fit)
            added = np.column_stack([numbers * (clicks - expected)[rows, None], expected[rows]])
            added = decayed(np.tile(added, len(lives)), counted_from - known[rows], lives)
            yield _summed(of_fit(hashes[AD][rows, 0], fit), counted_from, added)

    def read(
        self, stores: Stores, hashes: Hashes, cutoffs: np.ndarray, times: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Read the sums and the SIGNALS. `hashes` must also hold the ads' `prior`."""
        signals = np.zeros((len(times), len(SIGNALS)), np.float32)
        if len(times):
            users = hashes[USER][:, 0] if USER in hashes else np.zeros(len(cutoffs), np.uint64)
            numbers = self.numbers_at(stores, users, cutoffs[: len(users)])
            products = self.audiences_at(stores, hashes[AD][:, 0], cutoffs) * numbers[:, None]
            signals[:, : len(BANDS)] = np.add.reduceat(products[:, 1], BANDS, axis=1)
            signals[:, len(BANDS)] = products[:, 0, : BANDS[-1]].sum(axis=1)
            signals[:, -3] = np.square(numbers).sum(axis=1)
            if self.reads_content:
                content = self.content_of(hashes["prior"])
                signals[:, -2] = _products(self.liked(stores, TASTE, users, cutoffs), content)
            if self.reads_content and self.has_fashion:
                everyone = np.full(len(cutoffs), ODD)
                signals[:, -1] = _products(self.liked(stores, FASHION, everyone, cutoffs), content)
        return super().read(stores, hashes, cutoffs, times) | {"signals": signals}

    def numbers_at(self, stores: Stores, users: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
        """Return [users, NUMBERS], from the last fit at or before each cutoff."""
        return self._numbers(stores, users, self._fits_at(cutoffs))

    def audiences_at(self, stores: Stores, ads: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
        """Return [ads, 2, NUMBERS]: who has clicked each ad lately, and who has ever."""
        keys, width = of_fit(ads, self._fits_at(cutoffs)), viewers.NUMBERS + 1
        sums = looked_up(stores[AUDIENCE], keys, cutoffs, self._audience_lives, 2 * width)
        sums = sums.reshape(-1, 2, width)
        return sums[..., :-1] / (np.maximum(sums[..., -1:], 0) + HALF_SIZE[AUDIENCE])

    def liked(self, stores: Stores, side: str, keys: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
        """Return the content that was clicked more than all that each key's rows showed."""
        width = len(self.content_mean) + 1
        sums = looked_up(stores[side], keys, cutoffs[: len(keys)], self.lives_of(side), 2 * width)
        clicked, expected = sums[:, :width], sums[:, width:]
        clicks, due = np.maximum(clicked[:, -1:], 0), np.maximum(expected[:, -1:], 0)
        return (clicked - (clicks + 2) / (due + 2) * expected)[:, :-1] / (clicks + HALF_SIZE[side])

    def _fits_at(self, cutoffs: np.ndarray) -> np.ndarray:
        return np.array([0, *self.fits])[np.array(self.fits, int).searchsorted(cutoffs, "right")]

    def _numbers(self, stores: Stores, users: np.ndarray, fits: np.ndarray | int) -> np.ndarray:
        keys = of_fit(users, fits)
        return looked_up(stores[VIEWERS], keys, np.zeros(1, int), NO_DECAY, viewers.NUMBERS)

    def content_of(self, priors: np.ndarray) -> np.ndarray:
        """A prior of zeros stands for an ad that has none, and so has no content."""
        content = priors.reshape(len(priors), -1 if len(priors) else len(self.content_mean))
        content = content[:, -len(self.content_mean) :]
        centred = content - self._mean
        lengths = np.sqrt(_products(centred, centred))
        lengths[(lengths == 0) | (_products(content, content) == 0)] = np.inf
        return centred / lengths[:, None]

    @cached_property
    def _audience_lives(self) -> np.ndarray:
        return self.lives[[1, -1]]

    @cached_property
    def _mean(self) -> np.ndarray:
        return np.array(self.content_mean, np.float32)


def factors_of(folder: str, fit: int) -> Layer:
    return Layer(f"{folder}/{fit}", 1, is_of_one_refresh=True)


def of_fit(hashes: np.ndarray, fits: np.ndarray | int) -> np.ndarray:
    return (hashes ^ np.asarray(fits).astype(np.uint64)) * ODD


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the dot product of each pair of rows. One row may stand for all."""
    return np.einsum("ij,ij->i", left, right)


def _summed(keys: np.ndarray, at: np.ndarray, values: np.ndarray) -> Sums:
    return Sums.of_rows(keys, np.arange(len(keys)), at, np.full(len(keys), NOT_SEEN), values)
