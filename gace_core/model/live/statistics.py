"""Live statistics: which keys a row has, what it adds to their sums, and what a model reads."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from types import MappingProxyType
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from gace_core.model.arrays import distinct_values, to_numpy
from gace_core.model.features.tags import tag_matrix
from gace_core.model.live.clock import DAY, HOUR, SECOND
from gace_core.model.live.creatives import CREATIVE
from gace_core.model.live.sums import COUNTS, NOT_SEEN, PART_SHIFT, Layer, Sums, decayed, looked_up

USER = "user_id"
AD = "ad_id"
PAGE = "page_id"
# The keys of users, which are many and personal, are stored apart from the others.
SIDES = ("shared", "users")
NO_KEY = np.uint64(0)
TAGS_PER_AD = 3
MOST_ATTRIBUTES = 6
ODD = np.uint64(0x9E3779B97F4A7C15)
MIXING_SHIFT, USER_SHIFT = np.uint64(29), np.uint64(64) - PART_SHIFT
PART_BITS = ~np.uint64(0) << PART_SHIFT
# The wait since the cutoff, the ad's age, and whether it has been shown.
TIMES, AGE_CLOCK = 3, 1
# An ad is as old as its oldest copy.
AGED_KEYS = ((AD,), (CREATIVE,))
# This comes before the name of a column whose hashes the rows bring along.
HASHES_OF = "_hashes_of_"

Hashes = dict[str, np.ndarray]
Stores = Mapping[str, Sequence[Layer | Sums]]
NO_STORES: Stores = MappingProxyType({})


def half_lives_for(span: int) -> list[float]:
    """Return the half-lives in seconds for a span in microseconds. One more sum never decays."""
    lives = [min(span / 540, HOUR / 2), min(span / 60, 6 * HOUR), min(span / 5, 3 * DAY)]
    if span > 90 * DAY:
        lives.append(30 * DAY)
    return [max(1, round(life / SECOND)) for life in lives]


def hashed(ids: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(np.asarray(ids, object), categorize=False)


def hashes_of(column: pa.Array | pa.ChunkedArray, separators: str | None = None) -> np.ndarray:
    """Return [rows, values], with several values only for tags. A missing one has NO_KEY."""
    cells, at = distinct_values(column)
    if separators:
        return tag_matrix(cells, separators, TAGS_PER_AD, hashed, NO_KEY)[at]
    return np.where(cells.astype(bool), hashed(cells), NO_KEY)[:, None][at]


class LiveStatistics(BaseModel, frozen=True):
    """Frozen with a model, so that a row adds the same to the sums whenever it is counted."""

    half_lives: list[float]
    page_rates: dict[str, float]
    capped_page_rates: dict[str, float] | None = None
    """The rates without repeats. With them, the sums that users share leave repeats out too."""
    click_rate: float
    attributes: dict[str, str | None]
    """The ads' fields that are keys, each to its separators if it holds tags."""
    has_users: bool
    period: int
    """From a row's time to the last microsecond that it covers; 0 unless it is a total."""
    longest_wait: int
    span: int
    """Of the training rows. A longer wait or age than training has seen counts as that long."""

    reads_pages: bool = True
    """Whether the model reads a page's own sums, as only those from before format 5 do.

    A page's expected clicks are its mean over the training rows, so there a surplus is always
    followed by a shortfall, and a model learns to answer good days with lower scores. The sums also
    move with the page's mix of ads. The corrections follow a page's rate without either fault.
    """

    remembers_ads: bool = False
    """Whether an ad's recent effects are shrunk to its effect over all time, as from format 5 on.

    Shrunk to zero, they fade while an ad pauses, and it returns with the score of an average one.
    """

    pools_copies: bool = False
    """Whether each shared key of an ad is also kept for its creative."""

    huge_ads: dict[str, float] = {}
    """The ads that dwarf the others in training, each to the share that its rows count in the loss
    and towards its attributes. In full, one would pass for the verdict on its advertiser."""

    stored_counts: ClassVar[int] = COUNTS

    @cached_property
    def lives(self) -> np.ndarray:
        return np.array([*self.half_lives, np.inf]) * SECOND

    @property
    def base_logit(self) -> float:
        """Return the logit of the usual rate, from which a model's scores start."""
        return round(math.log(self.click_rate / (1 - self.click_rate)), 6)

    @cached_property
    def width(self) -> int:
        """Return how many sums are stored for a key."""
        return len(self.lives) * self.stored_counts

    @cached_property
    def keys(self) -> dict[str, list[tuple[str, ...]]]:
        """Return the columns that make each key, by side. The ad's key comes first."""
        of_ads = [(AD,), *((name,) for name in self.attributes)]
        pages = [(PAGE,)] if len(self.page_rates) > 1 else []
        of_users = [(USER, *other) for other in [(), *pages, *of_ads]]
        shared = [*of_ads, (PAGE,), *((AD, *page) for page in pages)]
        if self.pools_copies:
            shared += [(CREATIVE, *other) for other in [(), *pages]]
        return dict(zip(SIDES, (shared, of_users * self.has_users), strict=True))

    @cached_property
    def columns(self) -> set[str]:
        return {USER, AD, PAGE, *self.described_by}

    @cached_property
    def described_by(self) -> list[str]:
        """Return the keys' columns that come from an ad's description."""
        return [*self.attributes, *[CREATIVE] * self.pools_copies]

    @cached_property
    def keyed_sides(self) -> list[str]:
        return [side for side, keys in self.keys.items() if keys]

    @cached_property
    def sides(self) -> list[str]:
        """Return the kinds of sum that rows add to. Each is stored apart."""
        return self.keyed_sides

    @property
    def reads_content(self) -> bool:
        """Tell whether rows need their ad's `prior`."""
        return False

    def plain(self) -> "LiveStatistics":
        """Return the statistics that every embedding gets."""
        return self

    def lives_of(self, side: str) -> np.ndarray:
        return self.lives

    def keys_per_row(self, side: str) -> int:
        return len(self.keys[side])

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return sum(map(len, self.keys.values())), len(self.lives), COUNTS

    def hashes(self, rows: pa.RecordBatch | pa.Table, names: Iterable[str] | None = None) -> Hashes:
        """Return `hashes_of` those of the keys' columns that the rows have, or of `names`."""
        by_column, present = {}, set(rows.schema.names)
        for name in present.intersection(self.columns if names is None else names):
            if HASHES_OF + name in present:
                by_column[name] = to_numpy(rows[HASHES_OF + name])
            else:
                by_column[name] = hashes_of(rows[name], self.attributes.get(name))
        return by_column

    def with_hashes(self, rows: pa.Table) -> pa.Table:
        """Add the hashes as columns, for rows whose keys are needed several times."""
        for name, hashes in self.hashes(rows).items():
            column = pa.FixedSizeListArray.from_arrays(hashes.ravel(), hashes.shape[1])
            rows = rows.append_column(HASHES_OF + name, column)
        return rows

    def known(self, rows: pa.RecordBatch | pa.Table) -> np.ndarray:
        return times_of(rows) + self.period

    def in_time(self, rows: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """Return rows that add up to the given ones, and when each became known."""
        return with_late_clicks_apart(rows, self.period)

    def sums_of(
        self, rows: pa.RecordBatch | pa.Table, side: str, at: np.ndarray, stores: Stores = NO_STORES
    ) -> Sums:
        """Return the sums that the rows add, each from its cutoff in `at` on."""
        values = decayed(self._added(rows, side), at - self.known(rows), self.lives)
        first = np.where(self._weights(rows, side) > 0, times_of(rows), NOT_SEEN)
        hashes = self.hashes(rows, (name for key in self.keys[side] for name in key))
        parts = [_for_each(keys_for(hashes, key), len(rows)) for key in self.keys[side]]
        keys = np.hstack(parts)
        row, column = np.nonzero(keys)
        if self.huge_ads and self.attributes:
            # The keys of attributes read a second set of rows, in which the huge ads count less.
            of_attribute = [key[-1] in self.attributes for key in self.keys[side]]
            row += len(rows) * np.repeat(of_attribute, [part.shape[1] for part in parts])[column]
            values = np.vstack([values, values * self.shares_of(rows)[:, None]])
            at, first = np.tile(at, 2), np.tile(first, 2)
        return Sums.of_rows(keys[keys != NO_KEY], row, at, first, values)

    def shares_of(self, rows: pa.RecordBatch | pa.Table) -> np.ndarray:
        """Return how far each row speaks for other ads: 1, unless its ad is huge."""
        ads, ad = distinct_values(rows[AD])
        return np.array([self.huge_ads.get(name, 1) for name in ads], np.float32)[ad]

    def _added(self, rows: pa.RecordBatch | pa.Table, side: str) -> np.ndarray:
        """Return [rows, width]: what each row adds to its keys' sums, before it decays."""
        capped_rates = self.capped_page_rates if side == SIDES[0] else None
        rates = self._usual_rates(rows, capped_rates or self.page_rates)
        rates = np.where(np.isnan(given := to_numpy(rows["baseline_score"])), rates, given)
        shown, clicks, exposure = (to_numpy(rows[n]) for n in ("impressions", "click", "exposure"))
        counts = np.column_stack([shown, clicks, shown * np.minimum(rates * exposure, 1)])
        return np.tile(self._weights(rows, side)[:, None] * counts, len(self.lives))

    def _weights(self, rows: pa.RecordBatch | pa.Table, side: str) -> np.ndarray:
        weight, is_capped = to_numpy(rows["weight"]), self.capped_page_rates and side == SIDES[0]
        return weight * (to_numpy(rows["repeat"]) == 0) if is_capped else weight

    def _usual_rates(self, rows: pa.RecordBatch | pa.Table, rates: dict[str, float]) -> np.ndarray:
        pages, page = distinct_values(rows[PAGE])
        return np.array([rates.get(name, self.click_rate) for name in pages])[page]

    def read(
        self, stores: Stores, hashes: Hashes, cutoffs: np.ndarray, times: np.ndarray
    ) -> dict[str, np.ndarray]:
        """A model's inputs `sums` and `times`. A hash or a cutoff may be one that stands for all.

        With one cutoff, a key that all rows share is looked up once.
        """
        sums = np.empty((len(times), self.shape[0], self.width), np.float32)
        first, place = np.full(len(times), NOT_SEEN), 0
        for side in self.keyed_sides:
            parts = [keys_for(hashes, columns) for columns in self.keys[side]]
            asked_at = cutoffs
            if len(cutoffs) != 1:
                parts = [_for_each(part, len(times)) for part in parts]
                asked_at = np.concatenate([cutoffs.repeat(part.shape[1]) for part in parts])
            keys = np.concatenate(parts, axis=None)
            firsts = np.full(len(keys), NOT_SEEN) if side == SIDES[0] else None
            values = looked_up(stores[side], keys, asked_at, self.lives, self.width, firsts)
            start = 0
            for columns, part in zip(self.keys[side], parts, strict=True):
                of_key = slice(start, start + part.size)
                sums[:, place] = _pooled(values[of_key], part.shape[1])
                if firsts is not None and columns in AGED_KEYS:
                    np.minimum(first, firsts[of_key], out=first)
                start += part.size
                place += 1
        return self._as_inputs(sums) | {"times": self.clocks(first, cutoffs, times)}

    def clocks(self, first: np.ndarray, cutoffs: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return [rows, TIMES], given the time of each ad's first impression."""
        wait, is_shown = self.waits(cutoffs, times), first != NOT_SEEN
        age = np.minimum(np.maximum(cutoffs - first + wait, 0), self.span) * is_shown
        clocks = np.empty((len(first), TIMES), np.float32)
        for place, column in enumerate([wait / SECOND, age / SECOND, is_shown]):
            clocks[:, place] = column
        return clocks

    def _as_inputs(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        """Turn [rows, keys, width] into what a model reads."""
        return {"sums": self._as_counts(sums).reshape(len(sums), math.prod(self.shape))}

    def waits(self, cutoffs: np.ndarray, times: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(times - cutoffs, 0), self.longest_wait)

    def ad_counts(self, sums: np.ndarray) -> np.ndarray:
        """Return each ad's COUNTS so far, from a model's input."""
        return sums[:, (self.shape[1] - 1) * COUNTS : self.shape[1] * COUNTS]

    def of_ads(
        self, stores: Sequence[Layer | Sums], ads: pa.RecordBatch | pa.Table, cutoffs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each ad's impressions as of its cutoff, and the time from which its age counts."""
        hashes, first = self.hashes(ads, self.columns & {AD, CREATIVE}), np.full(len(ads), NOT_SEEN)
        counts = {
            name: self.counts_so_far(stores, keys_for(hashes, (name,))[:, 0], cutoffs, first)
            for name in hashes
        }
        return counts[AD][:, 0], first

    def counts_so_far(
        self,
        stores: Sequence[Layer | Sums],
        keys: np.ndarray,
        cutoffs: np.ndarray,
        first: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return [keys, COUNTS] that never decay. The arguments are those of `looked_up`."""
        sums = looked_up(stores, keys, cutoffs, self.lives, self.width, first)
        return self._as_counts(sums[:, None])[:, 0, -COUNTS:]

    def _as_counts(self, sums: np.ndarray) -> np.ndarray:
        """Turn [rows, keys, width] into the COUNTS for each half-life that a model reads."""
        return np.maximum(sums, 0)


def times_of(rows: pa.RecordBatch | pa.Table) -> np.ndarray:
    return to_numpy(rows["time"].cast(pa.int64()))


def with_late_clicks_apart(rows: pa.Table, period: int) -> tuple[pa.Table, np.ndarray]:
    """Return the rows and when each became known. A late click is a row of its own, at the end."""
    known = times_of(rows) + period
    if rows["clicked_at"].null_count == len(rows):
        return rows, known
    is_late = to_numpy(rows["clicked_at"].is_valid())
    both, late = pa.concat_tables([rows, rows.filter(is_late)]), np.ones(is_late.sum(), int)
    counts = {
        "impressions": np.r_[to_numpy(rows["impressions"]), 0 * late],
        "click": np.r_[to_numpy(rows["click"]) * ~is_late, late],
    }
    for name, column in counts.items():
        both = both.set_column(both.schema.get_field_index(name), name, [column])
    return both, np.r_[known, clicks_known(rows, period)[is_late]]


def clicks_known(rows: pa.Table, period: int) -> np.ndarray:
    late = to_numpy(rows["clicked_at"].cast(pa.int64()).fill_null(0))
    return np.maximum(times_of(rows) + period, late)


def keys_for(hashes: Hashes, columns: tuple[str, ...]) -> np.ndarray:
    """Return [rows, values], or one row if that is all that the columns' hashes have.

    All keys of a user share their top bits, and so a part of each layer.
    """
    if not hashes.keys() >= set(columns):
        return np.zeros((1, 1), np.uint64)
    key = _salt(columns)
    for name in columns:
        key = key ^ hashes[name]
        key *= ODD
        key ^= key >> MIXING_SHIFT
    if columns[0] == USER:
        key >>= USER_SHIFT
        key |= hashes[USER] & PART_BITS
    for name in columns:
        if np.count_nonzero(hashes[name]) < hashes[name].size:
            key *= hashes[name] != NO_KEY
    return key


def _for_each(keys: np.ndarray, rows: int) -> np.ndarray:
    return keys if len(keys) == rows else keys.repeat(rows, axis=0)


def _pooled(sums: np.ndarray, keys_per_row: int) -> np.ndarray:
    """An ad's tags pool their sums."""
    if keys_per_row == 1:
        return sums
    return sums.reshape(-1, keys_per_row, sums.shape[1]).sum(axis=1)


@cache
def _salt(columns: tuple[str, ...]) -> np.ndarray:
    return hashed(np.array([" ".join(columns)]))
