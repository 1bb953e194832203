"""Decides which impression each row of an arriving file is, and what a rewrite takes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gace_core.errors import InputError
from gace_core.ingest.evidence import (
    CONTAINED,
    DECISIVE_ROWS,
    Alignment,
    Containment,
    pairs_of,
    repeated_stretch,
    twins,
)

# A day with fewer rows cannot show that a rewrite covers it with other rows.
FEWEST_ROWS_OF_A_PERIOD = 20
SETTLE = (
    "If the equal rows are the same impressions, set `impressions.overlap: always`; if they are "
    "different ones, `never`. Nothing was changed."
)


@dataclass(frozen=True)
class Source:
    """One content of a file."""

    checksum: str
    path: str
    open_line: int | None = None
    export: str | None = None
    """Equal for the parts of one export, which never overlap."""
    former: frozenset[str] = frozenset()
    """The checksums that its path has had."""
    main_days: frozenset[int] = frozenset()
    """The days that it is about, unlike those of which it has stragglers."""
    last: int = 0
    """The time of its newest row."""
    is_appended: bool = False
    """Its rows come after those of its own checksum, and so repeat none of those."""
    is_delta: bool = False
    """Its table's log tells what it has removed, so no comparison takes a row back."""


@dataclass
class Deliveries:
    """Each row of each source. Those of one impression have one number in `impression`."""

    source: np.ndarray
    line: np.ndarray
    identity: np.ndarray
    time: np.ndarray
    day: np.ndarray
    click: np.ndarray
    impression: np.ndarray


@dataclass
class Matcher:
    rows: Deliveries
    sources: Sequence[Source]
    """The stored ones, then those that arrive."""
    overlap: str
    has_ids: bool
    """Rows with one identity are one impression, so that nothing is left to guess."""
    stored: int = 0
    """How many of the sources are stored ones."""
    superseded: set[str] = field(default_factory=set)
    """The checksums that a later content of their path repeats."""
    revisited: set[str] = field(default_factory=set)
    """The arriving checksums that have rows of their path's former contents."""
    cut_lines: int = 0

    def __post_init__(self) -> None:
        rows = self.rows
        self.is_kept = np.ones(len(rows.source), bool)
        order = np.lexsort((rows.identity, rows.line, rows.source))
        bounds = np.searchsorted(rows.source[order], np.arange(1, len(self.sources)))
        self._of_source: Mapping[int, np.ndarray] = dict(enumerate(np.split(order, bounds)))
        within = twins(rows.source.astype(np.int64) << 32 | rows.identity)
        self._twin_rate = (within + 0.5) / (len(order) + 1)
        self._contested = np.flatnonzero(np.bincount(rows.identity)[rows.identity] > 1)
        self._is_paired = np.zeros(len(order), bool)
        self._is_claimed = np.zeros(len(order), bool)

    def receive(self, number: int) -> None:
        """Match a source with all before it, changing `rows.impression` and `is_kept`."""
        source, peers = self.sources[number], self._peers(number)
        self._is_claimed[:] = False
        if not source.is_appended:
            for copy in (peer for peer in peers if self.sources[peer].checksum == source.checksum):
                self._pair_equal(self._kept(number), self._kept(copy))
                self.is_kept[self._kept(copy)] = False
        # Rows that have expired in a table may be appended to it again. Ids need no comparison.
        if not (source.is_appended and self.has_ids):
            for peer in range(number):
                if self.sources[peer].checksum in source.former - {source.checksum}:
                    self._rewrite(number, peer)
        others = [
            peer
            for peer in peers
            if self.sources[peer].checksum not in {*source.former, source.checksum}
            and not (peer >= self.stored and source.export == (self.sources[peer].export or ""))
        ]
        self._join_others(number, others)

    def drop_cut_lines(self, completions: Mapping[int, np.ndarray]) -> None:
        """Drop an overlapping source's last line if it is the start of a row that it lacks."""
        rows = self.rows
        is_shared = np.bincount(rows.impression)[rows.impression] > 1
        for row, whole in completions.items():
            source_rows = self._of_source[rows.source[row]]
            others = whole[
                self.is_kept[whole] & ~np.isin(rows.impression[whole], rows.impression[source_rows])
            ]
            if self.is_kept[row] and len(others) and is_shared[source_rows].any():
                self.is_kept[row] = False
                self.cut_lines += 1

    def _peers(self, number: int) -> list[int]:
        """The earlier sources that have a row equal to one of this."""
        rows = self.rows
        has = np.isin(
            rows.identity[self._contested], rows.identity[self._kept(number)], kind="table"
        )
        peers = np.unique(rows.source[self._contested[has]])
        return peers[peers < number].tolist()

    def _kept(self, number: int) -> np.ndarray:
        source_rows = self._of_source[number]
        return source_rows[self.is_kept[source_rows]]

    def _rewrite(self, number: int, former: int) -> None:
        """Replace and correct the rows of a path's former content that its new content repeats."""
        if not len(self._kept(former)) or not len(self._kept(number)):
            return
        aligned = self._align(number, former, is_own_path=True)
        new = self._kept(number)
        old = self._kept(former)
        rows = self.rows
        if aligned is not True:
            if not self.sources[number].is_appended:
                self.is_kept[old[self._covered_by_other_rows(number, former)]] = False
            containment = self._containment(new, old)
            is_mostly = 2 * containment.matched >= max(len(new), len(old)) and containment.share > 0
            if not (self.has_ids or containment.is_beyond_chance or is_mostly):
                is_unclear = aligned is None or self._overlap(new, old) is not False
                if not (is_unclear and self._settled(number, former)):
                    return
            self._pair_equal(new, old := self._kept(former))
        is_repeated = self._is_claimed[rows.impression[old]]
        if repeated := int(is_repeated.sum()):
            self.revisited.add(self.sources[number].checksum)
        if self.sources[number].is_delta:
            self.is_kept[old[is_repeated]] = False
            return
        # A few rows that come again are no rewrite of their period.
        if not repeated or (aligned is not True and 2 * repeated < len(self._in_time_of(old, new))):
            return
        self.superseded.add(self.sources[former].checksum)
        self.is_kept[old[is_repeated]] = False
        if aligned is not True and repeated >= min(FEWEST_ROWS_OF_A_PERIOD, len(old) / 2):
            self._take_back(old[np.isin(rows.day[old], rows.day[new])], self._unpaired(new))

    def _take_back(self, old: np.ndarray, added: np.ndarray) -> None:
        """A file corrects nothing in a beginning or an end that it lost, by time or by lines."""
        rows = self.rows
        is_repeated = self._is_claimed[rows.impression[old]]
        by_time = np.argsort(rows.time[old], kind="stable")
        is_covered = np.zeros(len(old), bool)
        is_covered[by_time] = repeated_stretch(is_repeated[by_time])
        if rows.line[old].any():
            is_covered &= repeated_stretch(is_repeated)
            # Wherever it is, a row with a new one of its time on its line has been corrected.
            here, there = pairs_of(rows.line[old], rows.line[added])
            is_covered[here[rows.time[old[here]] == rows.time[added[there]]]] = True
        self.is_kept[old[is_covered & ~is_repeated]] = False

    def _covered_by_other_rows(self, number: int, former: int) -> np.ndarray:
        """Which former rows a rewrite replaces with other rows for the same time, if it may."""
        new = self._kept(number)
        old = self._kept(former)
        rows = self.rows
        is_replaced = np.zeros(len(old), bool)
        for day in self.sources[number].main_days.intersection(np.unique(rows.day[old]).tolist()):
            before, now = old[rows.day[old] == day], new[rows.day[new] == day]
            times = rows.time[before]
            within = now[(rows.time[now] > times.min()) & (rows.time[now] < times.max())]
            if not FEWEST_ROWS_OF_A_PERIOD <= len(before) <= 2 * len(within):
                continue
            if self._containment(now, before).share >= 0.5 or self.overlap == "never":
                continue
            source = self.sources[number]
            if self.overlap == "auto":
                raise InputError(
                    f"{source.path} has been rewritten with other rows for the same time on "
                    f"{np.datetime64(day, 'D')}. If they replace its former content "
                    f"({self.sources[former].checksum}), set `impressions.overlap: always`; if "
                    "both are true, `never`. Nothing was changed."
                )
            is_replaced |= rows.day[old] == day
        return is_replaced

    def _join_others(self, number: int, peers: list[int]) -> None:
        """One by one, and then with all together, since an export may be cut into other parts."""
        if self.overlap == "never" and not self.has_ids:
            return
        undecided, unclear = [], []
        for peer in peers:
            aligned = self._align(number, peer, is_own_path=False)
            if aligned is True:
                continue
            new, old = self._kept(number), self._kept(peer)
            if not (len(new) and len(old)):
                continue
            verdict = self.has_ids or self.overlap == "always" or self._overlap(new, old)
            if verdict:
                self._pair_equal(new, old)
            else:
                undecided.append(peer)
                if verdict is None or aligned is None:
                    unclear.append(peer)
        if len(undecided) > 1:
            old = self._unclaimed(np.concatenate(list(map(self._kept, undecided))))
            verdict = self._containment(self._unpaired(self._kept(number)), old).overlaps
            if verdict:
                self._pair_equal(self._kept(number), old)
            unclear += undecided * (verdict is None)
        for peer in unclear:
            new, old = self._unpaired(self._kept(number)), self._unclaimed(self._kept(peer))
            if np.isin(self.rows.identity[new], self.rows.identity[old]).any():
                self._settled(number, peer)

    def _settled(self, number: int, peer: int) -> bool:
        """Whether equal rows that could be either count as the same impressions."""
        if self.overlap != "auto":
            return self.overlap == "always"
        containment = self._containment(self._kept(number), self._kept(peer))
        source, other = self.sources[number], self.sources[peer]
        name = (
            f"the former content of {other.path}" if other.checksum in source.former else other.path
        )
        raise InputError(
            f"{source.path} and {name} have {containment.matched:,} of {containment.rows:,} "
            "rows in common in the time that they share, which does not tell whether they "
            f"overlap. {SETTLE}"
        )

    def _align(self, number: int, peer: int, is_own_path: bool) -> bool | None:
        """Pairs the rows of two cuts of one sequence. None if they only may be such."""
        new = self._kept(number)
        old = self._kept(peer)
        rows = self.rows
        if not (rows.line[new].any() and rows.line[old].any()):  # A table has no order.
            return False
        is_open = [
            int(rows.line[source_rows[-1]] == self.sources[at].open_line)
            for at, source_rows in ((number, new), (peer, old))
        ]
        first, second = rows.identity[new], rows.identity[old]
        whole = Alignment.of(first, second)
        trusted = Alignment.of(first[: len(new) - is_open[0]], second[: len(old) - is_open[1]])
        alignment = trusted if len(trusted or ()) > len(whole or ()) else whole
        if alignment is None:
            return False
        on_same_lines = (
            rows.line[new[alignment.first.start]] == rows.line[old[alignment.second.start]]
        )
        # Any two files have a first line, but only one path's contents are expected to share it.
        is_decisive = self.has_ids or (is_own_path if alignment.shares_start else on_same_lines)
        if not (is_decisive or alignment.is_beyond_chance(first, self._twin_rate)):
            return None
        self._pair(new[alignment.first], old[alignment.second])
        if not (alignment is whole or alignment.shares_start or len(alignment) >= DECISIVE_ROWS):
            return True
        # A last line without a line break may be cut, so the other file's row for it counts.
        here, there = (
            part.stop - (alignment is whole) for part in (alignment.first, alignment.second)
        )
        if is_open[1] and there == len(old) - 1 and here < len(new):
            self.is_kept[old[there]] = False
        elif is_open[0] and here == len(new) - 1 and there < len(old):
            self.is_kept[new[here]] = self._is_claimed[rows.impression[old[there]]] = False
            self.cut_lines += alignment is not whole
        return True

    def _overlap(self, new: np.ndarray, old: np.ndarray) -> bool | None:
        """Tell whether two sets of rows overlap, or return None if that is unclear.

        With rounded times, a file's first and last moment also hold rows that it never had.
        """
        verdict, rows = self._containment(new, old).overlaps, self.rows
        for compared, other in () if verdict else ((new, old), (old, new)):
            span, times = rows.time[other], rows.time[compared]
            inside = compared[(times > span.min()) & (times < span.max())]
            around = rows.identity[self._in_time_of(other, inside)]
            containment = Containment.of(rows.identity[inside], around, self._twin_rate)
            if containment.rows == len(inside) and containment.share >= CONTAINED:
                return containment.overlaps
        return verdict

    def _containment(self, new: np.ndarray, old: np.ndarray) -> Containment:
        first, second = self._in_time_of(new, old), self._in_time_of(old, new)
        return Containment.of(
            self.rows.identity[first], self.rows.identity[second], self._twin_rate
        )

    def _in_time_of(self, chosen: np.ndarray, other: np.ndarray) -> np.ndarray:
        if not len(other):
            return other
        times, span = self.rows.time[chosen], self.rows.time[other]
        return chosen[(times >= span.min()) & (times <= span.max())]

    def _unpaired(self, new: np.ndarray) -> np.ndarray:
        return new[~self._is_paired[new]]

    def _unclaimed(self, old: np.ndarray) -> np.ndarray:
        """One row for each of their impressions that the arriving source does not have yet."""
        old = old[np.unique(self.rows.impression[old], return_index=True)[1]]
        return old[~self._is_claimed[self.rows.impression[old]]]

    def _pair_equal(self, new: np.ndarray, old: np.ndarray) -> None:
        """Clicks come first on both sides, so that a click is paired with a click."""
        new, old = (
            side[np.argsort(-self.rows.click[side], kind="stable")]
            for side in (self._unpaired(new), self._unclaimed(old))
        )
        here, there = pairs_of(self.rows.identity[new], self.rows.identity[old])
        self._pair(new[here], old[there])

    def _pair(self, new: np.ndarray, old: np.ndarray) -> None:
        impressions = self.rows.impression[old]
        is_free = ~self._is_paired[new] & ~self._is_claimed[impressions]
        self.rows.impression[new[is_free]] = impressions[is_free]
        self._is_paired[new[is_free]] = self._is_claimed[impressions[is_free]] = True
