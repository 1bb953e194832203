"""A fixed-width vector from an ad's attributes, such that shared values raise the dot product."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from gace_core.model.arrays import unit_length
from gace_core.model.features.tags import tags_in

WIDTH = 128
# A number lies between two knots, one standard deviation apart, and blends their vectors.
OUTERMOST_KNOT = 4


def standardize(numbers: np.ndarray, scaler: tuple[float, float]) -> np.ndarray:
    """Standard scores of sign(x) ln(1 + |x|): the logarithm tames prices such as 99,999,999."""
    mean, deviation = scaler
    scores = (np.sign(numbers) * np.log1p(np.abs(numbers)) - mean) / deviation
    return scores.clip(-OUTERMOST_KNOT, OUTERMOST_KNOT)


def attribute_vectors(
    ads: pd.DataFrame,
    categorical: Sequence[str],
    scalers: Mapping[str, tuple[float, float]],
    tags: Mapping[str, str] | None = None,
) -> np.ndarray:
    """[ads, WIDTH] of unit length; zero for an ad whose attributes are all missing.

    `tags` gives each column of tags its separators. Its tags together count as one attribute.
    """
    total = np.zeros((len(ads), WIDTH))
    for name in categorical:
        codes, values = pd.factorize(ads[name])
        total[codes >= 0] += _directions(name, values)[codes[codes >= 0]]
    for name, separators in sorted((tags or {}).items()):
        listed = tags_in(ads[name].to_numpy(), separators)
        total += _summed_directions(name, listed["row"].to_numpy(), listed["tag"], len(ads))
    knots = np.arange(-OUTERMOST_KNOT, OUTERMOST_KNOT + 1)
    for name, scaler in scalers.items():
        scores = standardize(ads[name].to_numpy(float), scaler)
        nearness = np.nan_to_num(1 - np.abs(scores[:, None] - knots)).clip(min=0)
        total += unit_length(nearness @ _directions(name, knots))
    return unit_length(total)


def booking_vectors(page_lists: Sequence[Sequence[str]]) -> np.ndarray:
    """[ads, WIDTH] of unit length, such that shared pages raise the dot product."""
    pages = pd.Series(page_lists, dtype=object).explode().dropna()
    summed = _summed_directions("page_id", pages.index.to_numpy(), pages, len(page_lists))
    return summed.astype(np.float32)


def _summed_directions(column: str, rows: np.ndarray, values: pd.Series, size: int) -> np.ndarray:
    codes, distinct = pd.factorize(values)
    members = csr_array((np.ones(len(rows)), (rows, codes)), (size, len(distinct)))
    return unit_length(members @ _directions(column, distinct))


def _directions(column: str, values: np.ndarray | pd.Index) -> np.ndarray:
    """One pseudo-random unit vector per value, from a hash so that no release changes it."""
    noise = b"".join(
        hashlib.shake_128(f"{column}\0{value}".encode()).digest(2 * WIDTH) for value in values
    )
    return unit_length(np.frombuffer(noise, "<i2").reshape(-1, WIDTH).astype(float))
