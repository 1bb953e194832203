"""Turns bids of different kinds into one measure: what an impression is expected to earn."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from gace_core.config.inputs import BID_COLUMNS, BID_KINDS
from gace_core.errors import InputError
from gace_core.model.arrays import to_numpy
from gace_core.model.labels import CLICK, CONVERSION, Label

Bid = Mapping[str, float]
KINDS = {kind: number for number, kind in enumerate(BID_KINDS)}
# In place of a list, this asks for the bids that the catalogue has.
CATALOGUE = "catalogue"
NAME_THEM = "name the bids as ads.columns.cpc, cpa or cpm, and run `gace refresh`"


class Bids(NamedTuple):
    """Each ad has an amount in one of these, and 0 in the others."""

    per_click: np.ndarray
    per_conversion: np.ndarray
    per_thousand: np.ndarray

    @classmethod
    def of(cls, bids: Sequence[Bid] | str, ads: int) -> Self:
        if not isinstance(bids, Sequence | np.ndarray) or isinstance(bids, str) or len(bids) != ads:
            raise InputError(
                f"bids: give {CATALOGUE!r}, or a list with one bid for each of the {ads} ads"
            )
        kinds, amounts = _read_together(bids) or _read_in_turn(bids)
        by_kind = np.zeros((len(KINDS), ads))
        by_kind[np.array(kinds, int), np.arange(ads)] = amounts
        return cls(*by_kind)

    @classmethod
    def stored_in(cls, content: pa.Table) -> Self:
        """Take the BID_COLUMNS of exported ads. An ad without a bid gets zeros."""
        return cls(*(to_numpy(content[name].fill_null(0.0)) for name in BID_COLUMNS))

    def take(self, ads: np.ndarray) -> Self:
        return type(self)(*(amounts[ads] for amounts in self))

    def values(self, scores: Mapping[Label, np.ndarray]) -> np.ndarray:
        """The scores are clicks for each impression, and any conversions for each click."""
        per_click = self.per_click + self.per_conversion * scores.get(CONVERSION, 0)
        return scores[CLICK] * per_click + self.per_thousand / 1000


def _read_together(bids: Sequence[Any]) -> tuple[list[int], np.ndarray] | None:
    """Read bids of the usual form without a loop in Python. Return None if any has another."""
    if set(map(type, bids)) != {dict} or set(map(len, bids)) != {1}:
        return None
    kinds = list(chain.from_iterable(bids))
    given = list(chain.from_iterable(map(dict.values, bids)))
    if not (set(kinds) <= KINDS.keys() and set(map(type, given)) == {float}):
        return None
    amounts = np.array(given)
    if not 0 <= amounts.min() <= amounts.max() < math.inf:
        return None
    return list(map(KINDS.__getitem__, kinds)), amounts


def _read_in_turn(bids: Sequence[Bid]) -> tuple[list[int], np.ndarray]:
    kinds, amounts = [], []
    for place, bid in enumerate(bids):
        try:
            ((kind, amount),) = bid.items()
            kinds.append(KINDS[kind.lower()])
        except (AttributeError, KeyError, ValueError):
            raise InputError(
                f"bids[{place}]: {str(bid)[:60]} must have one of the keys {list(KINDS)}"
            ) from None
        is_number = type(amount) in (float, int) or (
            isinstance(amount, Real) and type(amount) is not bool
        )
        if not (is_number and 0 <= amount < math.inf):
            raise InputError(f"bids[{place}]: {amount!r:.60} is no amount from 0 up")
        amounts.append(amount)
    return kinds, np.array(amounts, float)
