"""Turns bids of different kinds into one measure: what an impression is expected to earn."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from gace_core.errors import InputError

Bid = Mapping[str, float]
KINDS = {"cpc": 0, "cpa": 1, "cpm": 2}


class Bids(NamedTuple):
    """Each ad has an amount in one of these, and 0 in the others."""

    per_click: np.ndarray
    per_conversion: np.ndarray
    per_thousand: np.ndarray

    @classmethod
    def of(cls, bids: Sequence[Bid], ads: int) -> Self:
        if not isinstance(bids, Sequence | np.ndarray) or isinstance(bids, str) or len(bids) != ads:
            raise InputError(f"bids: give a list with one bid for each of the {ads} ads")
        kinds, amounts = [], []
        for place, bid in enumerate(bids):
            try:
                ((kind, amount),) = bid.items()
                kinds.append(KINDS[kind.lower()])
            except (AttributeError, KeyError, ValueError):
                raise InputError(
                    f"bids[{place}]: {str(bid)[:60]} must have one of the keys {list(KINDS)}"
                ) from None
            is_number = type(amount) is float or (
                isinstance(amount, Real) and type(amount) is not bool
            )
            if not (is_number and 0 <= amount < math.inf):
                raise InputError(f"bids[{place}]: {amount!r:.60} is no amount from 0 up")
            amounts.append(amount)
        by_kind = np.zeros((len(KINDS), ads))
        by_kind[kinds, range(ads)] = amounts
        return cls(*by_kind)

    def values(self, clicks: np.ndarray, conversions: np.ndarray | float = 0) -> np.ndarray:
        """`clicks` are for each impression, and `conversions` for each click."""
        return (
            clicks * (self.per_click + self.per_conversion * conversions) + self.per_thousand / 1000
        )
