"""A fixed-width vector from an ad's attributes, such that shared values raise the dot product."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from gace_core.model.arrays import unit_length

WIDTH = 128
# A number lies between two knots, one standard deviation apart, and blends their vectors.
OUTERMOST_KNOT = 4


def standardize(numbers: np.ndarray, scaler: tuple[float, float]) -> np.ndarray:
    """Standard scores of sign(x) ln(1 + |x|): the logarithm tames prices such as 99,999,999."""
    mean, deviation = scaler
    scores = (np.sign(numbers) * np.log1p(np.abs(numbers)) - mean) / deviation
    return scores.clip(-OUTERMOST_KNOT, OUTERMOST_KNOT)


def attribute_vectors(
    ads: pd.DataFrame, categorical: Sequence[str], scalers: Mapping[str, tuple[float, float]]
) -> np.ndarray:
    """[ads, WIDTH] of unit length; zero for an ad whose attributes are all missing."""
    total = np.zeros((len(ads), WIDTH))
    for name in categorical:
        codes, values = pd.factorize(ads[name])
        total[codes >= 0] += _directions(name, values)[codes[codes >= 0]]
    knots = np.arange(-OUTERMOST_KNOT, OUTERMOST_KNOT + 1)
    for name, scaler in scalers.items():
        scores = standardize(ads[name].to_numpy(float), scaler)
        nearness = np.nan_to_num(1 - np.abs(scores[:, None] - knots)).clip(min=0)
        total += unit_length(nearness @ _directions(name, knots))
    return unit_length(total)


def booking_vectors(page_lists: Sequence[Sequence[str]]) -> np.ndarray:
    """[ads, WIDTH] of unit length, such that shared pages raise the dot product."""
    pages = pd.Series(page_lists, dtype=object).explode().dropna()
    codes, values = pd.factorize(pages)
    total = np.zeros((len(page_lists), WIDTH))
    np.add.at(total, pages.index.to_numpy(), _directions("page_id", values)[codes])
    return unit_length(total).astype(np.float32)


def _directions(column: str, values: np.ndarray | pd.Index) -> np.ndarray:
    """One pseudo-random unit vector per value, from a hash so that no release changes it."""
    noise = b"".join(
        hashlib.shake_128(f"{column}\0{value}".encode()).digest(2 * WIDTH) for value in values
    )
    return unit_length(np.frombuffer(noise, "<i2").reshape(-1, WIDTH).astype(float))
