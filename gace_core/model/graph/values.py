"""The graph of ads without text: two are alike if they share values, and rare values say more.

An ad is compared only with some ads that share its rarest values, so the search takes linear time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import safetensors.numpy

from gace_core import storage
from gace_core.model.features.attributes import standardize
from gace_core.model.features.tags import tag_matrix
from gace_core.model.graph.index import save_arrays
from gace_core.model.graph.similarity import NO_EDGE, pack, tiles
from gace_core.model.live.statistics import ODD, hashed

VALUES_FILE = "values.safetensors"
NO_VALUE = 0
TAGS_PER_CELL = 4
# In standard deviations: numbers share a value if they fall into the same bin of either width.
BIN_WIDTHS = (1, 0.25)
# An ad is compared with so many times as many ads as it gets edges.
CANDIDATES_PER_EDGE = 6
ADS_AT_ONCE = 512


def value_hashes(
    ads: pd.DataFrame,
    categorical: Sequence[str],
    scalers: Mapping[str, tuple[float, float]],
    tags: Mapping[str, str],
) -> np.ndarray:
    """Return [ads, values], with NO_VALUE where one is missing.

    The first stands for all of an ad's categories together, and finds the ads most like it.
    """

    def of_column(name: str, cells: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(cells)
        names = np.array([f"{name}\0{value}" for value in distinct], object)
        return np.r_[hashed(names), np.uint64(NO_VALUE)][codes]

    columns = [of_column(name, ads[name]) for name in categorical]
    together = np.zeros(len(ads), np.uint64)
    for column in columns if len(columns) > 1 else ():
        together = (together ^ column) * ODD
    for name, separators in sorted(tags.items()):
        cells, nothing = ads[name].to_numpy(), np.uint64(NO_VALUE)
        columns += list(
            tag_matrix(
                cells,
                separators,
                TAGS_PER_CELL,
                lambda distinct_tags, name=name: of_column(name, pd.Series(distinct_tags)),  # type: ignore[misc]
                nothing,
            ).T
        )
    for name, scaler in scalers.items():
        scores = pd.Series(standardize(ads[name].to_numpy(float), scaler))
        columns += [of_column(f"{name} {width}", scores // width + 0.0) for width in BIN_WIDTHS]
    return np.column_stack([together, *columns]).view(np.int64)


@dataclass(frozen=True)
class ValueIndex:
    """The ads with history by their values. A value's code is its place in `hashes`, from 1."""

    hashes: np.ndarray
    rarity: np.ndarray
    """By code: ln(1 + ads / those that have the value). Code 0 stands for any unknown value."""
    starts: np.ndarray
    members: np.ndarray
    """From `starts[code]` on, some ads that have the value."""
    codes: np.ndarray  # [ads, values]
    lengths: np.ndarray
    page: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, page: np.ndarray, k: int) -> Self:
        """Index the ads with history, which must come in the order of their indices."""
        hashes, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        codes = np.where(values == NO_VALUE, 0, 1 + codes.reshape(values.shape)).astype(np.int32)
        rarity = np.r_[0, np.log1p(len(values) / counts)].astype(np.float32)
        # Each value lists its own sample of ads, so that no few ads become everyone's neighbours.
        ads, places = np.nonzero(codes)
        draws = ((ads.astype(np.uint64) + values[ads, places].view(np.uint64)) * ODD) >> np.uint64(
            32
        )
        order = np.argsort(codes[ads, places].astype(np.uint64) << np.uint64(32) | draws)
        ads, listed = ads[order], codes[ads, places][order]
        sizes = np.bincount(listed, minlength=len(rarity))
        is_kept = np.arange(len(ads)) - (sizes.cumsum() - sizes)[listed] < CANDIDATES_PER_EDGE * k
        starts = np.r_[0, sizes.clip(max=CANDIDATES_PER_EDGE * k).cumsum()]
        lengths = np.sqrt(rarity[codes[:, 1:]].sum(axis=1))
        return cls(hashes, rarity, starts, ads[is_kept].astype(np.int32), codes, lengths, page)

    def save(self, folder: str) -> None:
        save_arrays(f"{folder}/{VALUES_FILE}", vars(self))

    @classmethod
    def stored_in(cls, folder: str) -> Self | None:
        if not storage.exists(path := f"{folder}/{VALUES_FILE}"):
            return None
        return cls(**safetensors.numpy.load(storage.read_bytes(path)))

    def search(self, index: np.ndarray, values: np.ndarray, page: np.ndarray, k: int) -> np.ndarray:
        """Return packed edges [ads, k], heaviest first. α is the cosine of the ads' rarities."""
        edges = np.full((len(index), k), NO_EDGE)
        for rows in tiles(0, len(index), ADS_AT_ONCE) if len(self.members) else ():
            at = self.hashes.searchsorted(values[rows]).clip(max=len(self.hashes) - 1)
            is_known = (self.hashes[at] == values[rows]) & (values[rows] != NO_VALUE)
            codes = np.where(is_known, 1 + at, 0).astype(np.int32)
            others = self._candidates(codes, CANDIDATES_PER_EDGE * k)
            theirs, shared = self.codes[others, 1:], np.zeros(others.shape, np.float32)
            for code in codes[:, 1:].T:
                shared += (theirs == code[:, None, None]).any(axis=2) * self.rarity[code][:, None]
            lengths = np.sqrt(self.rarity[codes[:, 1:]].sum(axis=1))[:, None] * self.lengths[others]
            beta = np.einsum("ap,acp->ac", page[rows], self.page[others], dtype=float)
            others[others == index[rows, None]] = -1
            keys = pack(shared / lengths.clip(min=1e-9) * beta, others)
            edges[rows] = np.sort(keys, axis=1)[:, : -k - 1 : -1]
        return edges

    def _candidates(self, codes: np.ndarray, most: int) -> np.ndarray:
        """Return [ads, most] distinct ads from the lists of the rarest values, padded with -1."""
        rarest_first = np.argsort(-self.rarity[codes], axis=1, kind="stable")
        codes = np.take_along_axis(codes, rarest_first, axis=1)
        ends = (self.starts[codes + 1] - self.starts[codes]).cumsum(axis=1).clip(max=most)
        taken = np.diff(ends, axis=1, prepend=0).ravel()
        firsts = (self.starts[codes].ravel() - (taken.cumsum() - taken)).repeat(taken)
        others = np.full((len(codes), most), -1)
        others[np.arange(most) < ends[:, -1:]] = self.members[firsts + np.arange(len(firsts))]
        others.sort(axis=1)
        others[:, 1:][others[:, 1:] == others[:, :-1]] = -1
        return others
