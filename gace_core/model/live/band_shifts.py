"""Fits the small and lasting misses of the bands, which only weeks of results can show."""

import numpy as np
from scipy.special import expit, logit

from gace_core.model.live.cells import RATE_MARGIN, REAL, TRIALS, Cells
from gace_core.model.live.slices import BANDED, EDGES, SCORE

# The newest day and those before it tell.
BAND_DAYS = 90
# These are the prior deviations of a band of age or of impressions, and of a day.
BAND_DEVIATION, DAY_DEVIATION = 0.15, 0.1
# This is that of what a band of the score adds to the one below it. Low scores have a slope of
# their own, since they have too few results to move that of the high ones.
SLOPE_DEVIATION = 0.03
NEWTON_STEPS, LONGEST_STEP = 6, 1.0


def band_shifts(cells: Cells) -> dict[str, list[float]]:
    """Return a shift for each band, from a logistic ridge regression on `Cells.by_bands`.

    Each day has a term of its own, so that a good or a bad day is laid to no band.
    """
    trials, real = cells.sums[:, TRIALS].clip(min=RATE_MARGIN), cells.sums[:, REAL]
    rates, weights = cells.rates, 1 / cells.dispersion
    bands = dict(zip(BANDED, cells.places.T.astype(int), strict=True))
    days, day = np.unique(cells.day, return_inverse=True)
    bases = {name: _basis(name, bands[name], trials * rates) for name in BANDED}
    columns = [basis[bands[name]] for name, basis in bases.items()]
    design = np.column_stack([*columns, DAY_DEVIATION * np.eye(len(days))[day]])
    terms = np.zeros(design.shape[1])
    for _ in range(NEWTON_STEPS):
        chances = expit(logit(rates) + design @ terms)
        gradient = (weights * (real - trials * chances)) @ design - terms
        curvature = (design.T * (weights * trials * chances * (1 - chances))) @ design
        step = np.linalg.solve(curvature + np.eye(len(terms)), gradient)
        terms += step / max(1, abs(design @ step).max() / LONGEST_STEP)
        if abs(step).max() < 1e-4:
            break
    of_columns = np.split(terms, np.cumsum([basis.shape[1] for basis in bases.values()]))
    return {
        name: (basis @ own_terms).round(5).tolist()
        for (name, basis), own_terms in zip(bases.items(), of_columns, strict=False)
    }


def _basis(column: str, bands: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return [bands, terms]: what one prior deviation of each term adds to a band's logit."""
    numbers = np.arange(len(EDGES[column]) + 1)
    if column != SCORE:
        return BAND_DEVIATION * np.eye(len(numbers))
    # Nothing is carried beyond the scores that it has been seen on.
    above = numbers.clip(bands.min(), bands.max()) - np.average(bands, weights=expected)
    below = above.clip(max=0)
    return SLOPE_DEVIATION * np.column_stack([below, above - below])
